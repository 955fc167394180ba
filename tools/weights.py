"""The released model files, as the templates list them."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from .environment import ROOT, find_host

TEMPLATES = {"kontext": "kontext_replace", "qwen": "qwen_replace"}
FAMILIES = {"miniature": "flux1-kontext", "kontext": "flux1-kontext", "qwen": "qwen-image-edit"}


def model_files(model: str) -> list[dict[str, Any]]:
    template = json.loads((ROOT / "workflows" / f"{TEMPLATES[model]}.json").read_text(encoding="utf-8"))
    return [file for node in template["nodes"] for file in node["properties"].get("models", [])]


def fetch(model: str) -> dict[str, list[Path]]:
    """The model's files by kind: from the host's `models` folder, or else through huggingface_hub's cache."""
    from huggingface_hub import hf_hub_download

    files: dict[str, list[Path]] = {}
    for file in model_files(model):
        path = find_host() / "models" / file["directory"] / file["name"]
        if not path.exists():
            owner, repository, _, revision, name = urlparse(file["url"]).path.strip("/").split("/", 4)
            path = Path(hf_hub_download(f"{owner}/{repository}", name, revision=revision))
        files.setdefault(file["directory"], []).append(path)
    return files


def studio_vae() -> Path:
    """A released autoencoder with FLUX.1's architecture and 4 channels."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("stabilityai/sd-vae-ft-mse", "diffusion_pytorch_model.safetensors"))
