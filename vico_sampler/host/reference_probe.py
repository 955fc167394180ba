"""Nothing declares whether an unknown model reads references, so it is asked: once with them, and once without."""

from dataclasses import replace

import node_helpers
import torch
from comfy.model_patcher import ModelPatcher

from ..settings import Scale
from .loading import Loaded
from .models.architectures import SD3, find_architecture
from .models.prompts import Conditioning, Prompt
from .velocity import ModelSide

WITHOUT_REFERENCE = " without its reference"


def probe_conditionings(model: ModelPatcher, prompt: Prompt) -> dict[str, Conditioning]:
    """What the host must prepare beside `prompt`, for `check_reads_references`."""
    carries_references = any(extras.get("reference_latents") for _, extras in prompt.caption)
    if not carries_references or find_architecture(model) not in (None, SD3):
        return {}
    bare = node_helpers.conditioning_set_values(prompt.caption, {"reference_latents": None})
    return {prompt.name + WITHOUT_REFERENCE: bare}


def check_reads_references(loaded: Loaded, prompt: Prompt) -> None:
    if prompt.name + WITHOUT_REFERENCE not in loaded.conds:
        return
    unguided = Prompt(prompt.name, prompt.caption, Scale(1.0))
    bare = replace(unguided, name=prompt.name + WITHOUT_REFERENCE)
    z, t = loaded.run.latent.flatten(1, -3), float(loaded.run.sigmas[0])
    if torch.equal(ModelSide(loaded, unguided).predict(z, t, 0).v, ModelSide(loaded, bare).predict(z, t, 0).v):
        raise ValueError(
            f"{prompt.name} carries a reference, but model does not read references. "
            "Remove the ReferenceLatent node, or load an editing model such as FLUX.1 Kontext."
        )
