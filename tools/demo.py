"""Edits through a real ComfyUI server, each saved as source | reference | mask | result."""

import json
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from . import pictures, weights
from .client import Client, Workflow
from .environment import ROOT
from .server import serve

CASE_SEED = 0
STUDIO_PAIR = "old-shadow"
STUDIO_MEGAPIXELS = 0.25
MINIATURE = "the miniature, a 12M-parameter test model that knows only these scenes"
STUDIO = "sd-vae-ft-mse and an ideal editor that knows the answer, in place of a model: it shows the pack's own work"


class Example(NamedTuple):
    made_with: str
    workflow: Workflow
    source: Image.Image
    reference: Image.Image
    side: int  # of a picture on the sheet
    out: Path


def demo(options: Namespace) -> None:
    own = [options.image, options.reference, options.prompt]
    if not all(own) and (any(own) or options.model != "miniature"):
        raise ValueError("Give --image, --reference and --prompt together. --model kontext and --model qwen need them.")
    sys.path.append(str(ROOT / "tests"))
    files = {} if options.model == "miniature" else weights.fetch(options.model)
    if all(own):
        examples = [_own_example(options)]
    else:
        files["vae"] = [weights.studio_vae()]
        examples = [_miniature_example(options.out), _studio_example(options.out, files["vae"][0])]
    print("Starting ComfyUI...", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        paths = Path(scratch, "paths.yaml")
        paths.write_text(json.dumps({"vicoedit": {kind: _folders(found) for kind, found in files.items()}}))  # is YAML
        flags = ["--extra-model-paths-config", str(paths)]
        with serve(Path(scratch), *flags, with_test_models=options.model == "miniature") as server:
            for example in examples:
                _run(server, example)


def _folders(files: Iterable[Path]) -> str:
    return "\n".join({str(path.parent) for path in files})


def _run(server: Client, example: Example) -> None:
    print(f"Editing with {example.made_with}.", flush=True)
    for node, picture in (("source", example.source), ("reference", example.reference)):
        example.workflow[node]["inputs"]["image"] = server.upload(picture, f"{node}.png")
    started = time.monotonic()
    outputs = server.run(example.workflow)
    print(f"{outputs['edit']['text'][0]}\nTook {time.monotonic() - started:.0f} s.")
    mask, result = (server.image(outputs[name]) for name in ("save_mask", "save"))
    columns = {"source": [example.source], "reference": [example.reference], "mask": [mask], "result": [result]}
    example.out.parent.mkdir(parents=True, exist_ok=True)
    pictures.sheet(columns, example.side, f"Made with {example.made_with}.").save(example.out)
    print(f"Saved {example.out}")


def _own_example(options: Namespace) -> Example:
    source, reference = (pictures.to_image(pictures.read(path)) for path in (options.image, options.reference))
    workflow = load_workflow(options.model, prompt=options.prompt, source_prompt="", keep="", change="")
    made_with, side = (MINIATURE, 192) if options.model == "miniature" else (options.model, 768)
    return Example(made_with, workflow, source, reference, side, options.out)


def _miniature_example(out: Path) -> Example:
    from miniature.cases import make_cases

    case = make_cases(1, CASE_SEED)
    source, reference = (pictures.to_image(x.movedim(1, -1)) for x in (case.source, case.reference))
    words = {"keep": ", ".join(case.keep[0]), "change": ", ".join(case.change[0])}
    workflow = load_workflow("miniature", prompt=case.target_prompts[0], source_prompt=case.source_prompts[0], **words)
    return Example(MINIATURE, workflow, source, reference, 192, out)


def _studio_example(out: Path, vae: Path) -> Example:
    from studio.photographs import load_pair

    source, reference, _, outline = (
        pictures.to_image(x.expand(1, 3, -1, -1).movedim(1, -1)) for x in load_pair(STUDIO_PAIR)
    )
    reference.putalpha(outline.convert("L"))
    workflow = load_workflow("kontext", change="product", detail=False, megapixels=STUDIO_MEGAPIXELS, clip=["model", 1])
    del workflow["clip"]
    workflow["vae"]["inputs"]["vae_name"] = vae.name
    workflow["model"] = {"class_type": "VicoStudioEditor", "inputs": {"vae": ["vae", 0], "pair": STUDIO_PAIR}}
    reference = reference.crop(outline.getbbox())
    return Example(STUDIO, workflow, source, reference, 480, out.with_stem(f"{out.stem}-studio"))


def load_workflow(model: str, **widgets: Any) -> Workflow:
    """The documented API workflow, which is for Kontext, with its loaders changed for `model`."""
    workflow = json.loads((ROOT / "docs" / "catalogue.json").read_text(encoding="utf-8"))
    edit = workflow["edit"]["inputs"]
    edit |= widgets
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
