"""Questions that a single call of the model answers: where concepts lie, and whether it reads references."""

from dataclasses import replace

import comfy.sample
import node_helpers
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...method.presets import Scale
from ..models.architectures import SD3, find_architecture
from ..models.checks import check_concepts, check_latent, check_prediction, check_text_width
from ..models.concepts import Concepts
from ..models.prompts import Prompt
from ..models.vision import Conditioning
from .hooks.concept_stream import ConceptStream
from .loading import Loaded, Run, prepare_model, with_model_loaded
from .velocity import ModelSide

NOISE_LEVEL = 0.6
WITHOUT_REFERENCE = " without its reference"


def locate_concepts(
    model: ModelPatcher,
    latent: Tensor,
    conditioning: Conditioning,
    concepts: Concepts,
    noise_level: float = NOISE_LEVEL,
    blocks: range | None = None,
) -> Tensor:
    """Each concept's share of each token, [batch, concepts, rows, columns]."""
    model = prepare_model(model)
    check_latent(model, latent)
    check_concepts(model, concepts.rows, blocks)
    for rows, _ in conditioning:
        check_text_width(model, rows, "conditioning")
    prompt = Prompt("conditioning", conditioning, Scale(1.0))

    def one_pass(loaded: Loaded) -> tuple[Tensor, Tensor]:
        side = ModelSide(loaded, prompt, stream=ConceptStream(loaded.model, concepts, latent.shape[-2:], blocks))
        noisy = loaded.run.latent.lerp(loaded.run.noise, noise_level)
        v, maps, _ = side.predict(noisy.flatten(1, -3), noise_level, draw=0)
        check_prediction(v)
        assert maps is not None
        return loaded.run.latent, maps.cpu()

    run = Run(latent, comfy.sample.prepare_noise(latent, 0), torch.tensor([noise_level, 0.0]), seed=0)
    _, maps = with_model_loaded(model, prompt.named(), run, one_pass)
    return maps


def probe_conditionings(model: ModelPatcher, prompt: Prompt) -> dict[str, Conditioning]:
    """What the host must prepare beside `prompt`, for `check_reads_references`."""
    carries_references = any(extras.get("reference_latents") for _, extras in prompt.caption)
    if not carries_references or find_architecture(model) not in (None, SD3):
        return {}
    bare = node_helpers.conditioning_set_values(prompt.caption, {"reference_latents": None})
    return {prompt.name + WITHOUT_REFERENCE: bare}


def check_reads_references(loaded: Loaded, prompt: Prompt) -> None:
    """Nothing declares whether an unknown model does, so it is asked: once with them, and once without."""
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
