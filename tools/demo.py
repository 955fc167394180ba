"""One edit through a real ComfyUI server, saved as source | reference | mask | result."""

import json
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path
from typing import Any

from PIL import Image

from . import pictures, weights
from .environment import ROOT
from .server import Workflow, serve

CASE_SEED = 0


def demo(options: Namespace) -> None:
    own = [options.image, options.reference, options.prompt]
    if not all(own) and (any(own) or options.model != "miniature"):
        raise ValueError("Give --image, --reference and --prompt together. --model kontext and --model qwen need them.")
    if all(own):
        source, reference = (pictures.to_image(pictures.read(path)) for path in own[:2])
        widgets = {"prompt": options.prompt, "source_prompt": "", "keep": "", "change": ""}
    else:
        source, reference, widgets = miniature_example()
    miniature = options.model == "miniature"
    note = "the miniature, a 12M-parameter test model that knows only these scenes" if miniature else options.model
    print(f"Editing with {note}. Starting ComfyUI...", flush=True)

    with tempfile.TemporaryDirectory() as scratch:
        base, flags, workflow = Path(scratch), [], load_workflow(options.model)
        if not miniature:
            folders = {
                kind: "\n".join({str(path.parent) for path in paths})
                for kind, paths in weights.fetch(options.model).items()
            }
            (base / "paths.yaml").write_text(json.dumps({"vicoedit": folders}))  # JSON is YAML
            flags = ["--extra-model-paths-config", str(base / "paths.yaml")]
        with serve(base, *flags, with_miniature=miniature) as server:
            workflow["source"]["inputs"]["image"] = server.upload(source, "source.png")
            workflow["reference"]["inputs"]["image"] = server.upload(reference, "reference.png")
            workflow["edit"]["inputs"] |= widgets
            started = time.monotonic()
            outputs = server.run(workflow)
            print(f"{outputs['edit']['text'][0]} Took {time.monotonic() - started:.0f} s.")
            mask, result = (server.image(outputs[name]) for name in ("save_mask", "save"))
    columns = {"source": [source], "reference": [reference], "mask": [mask], "result": [result]}
    options.out.parent.mkdir(parents=True, exist_ok=True)
    pictures.sheet(columns, 192 if miniature else 768, f"Made with {note}.").save(options.out)
    print(f"Saved {options.out}")


def miniature_example() -> tuple[Image.Image, Image.Image, dict[str, Any]]:
    sys.path.append(str(ROOT / "tests"))
    from miniature.cases import make_cases

    case = make_cases(1, CASE_SEED)
    source, reference = (pictures.to_image(x.movedim(1, -1)) for x in (case.source, case.reference))
    words = {"keep": ", ".join(case.keep[0]), "change": ", ".join(case.change[0])}
    return source, reference, {"prompt": case.target_prompts[0], "source_prompt": case.source_prompts[0], **words}


def load_workflow(model: str) -> Workflow:
    """The documented API workflow, which is for Kontext, with its loaders changed for `model`."""
    workflow = json.loads((ROOT / "docs" / "catalogue.json").read_text(encoding="utf-8"))
    edit = workflow["edit"]["inputs"]
    edit["family"] = weights.FAMILIES[model]
    if model == "miniature":
        del workflow["clip"], workflow["vae"]
        workflow["model"] = {"class_type": "VicoMiniatureLoader", "inputs": {}}
        edit |= {"clip": ["model", 1], "vae": ["model", 2], "megapixels": 192**2 / 2**20}
    elif model == "qwen":
        names = {file["directory"]: file["name"] for file in weights.model_files(model)}
        workflow["model"]["inputs"]["unet_name"] = names["diffusion_models"]
        workflow["vae"]["inputs"]["vae_name"] = names["vae"]
        workflow["clip"] = {
            "class_type": "CLIPLoader",
            "inputs": {"clip_name": names["text_encoders"], "type": "qwen_image"},
        }
    return workflow
