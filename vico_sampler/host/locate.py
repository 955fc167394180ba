"""Where concepts lie in a picture, from one pass of the model."""

from typing import Any

import comfy.sample
import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from .checks import check_latent, check_prediction, check_text_width
from .concept_stream import ConceptStream
from .concepts import Concepts
from .conditioning import Conditioning
from .patches import prepare_model
from .prepared import check_time_ranges
from .velocity import SideVelocity

NOISE_LEVEL = 0.6


def locate_concepts(
    model: ModelPatcher,
    latent: Tensor,
    conditioning: Conditioning,
    concepts: Concepts,
    noise_level: float = NOISE_LEVEL,
    blocks: slice | None = None,
) -> Tensor:
    """Each concept's share of each token, [batch, concepts, rows, columns]."""
    guider = comfy.samplers.CFGGuider(prepare_model(model))
    check_latent(model, latent)
    for rows, _ in conditioning:
        check_text_width(model, rows, "conditioning")
    guider.inner_set_conds({"conditioning": conditioning})
    stream = ConceptStream(model, concepts, latent.shape[-2:], blocks)
    maps: list[Tensor] = []

    class OnePass(comfy.samplers.Sampler):
        def sample(
            self, guider: Any, sigmas: Tensor, extra: dict[str, Any], _: Any, noise: Tensor, z1: Tensor, *args: Any
        ) -> Tensor:
            check_time_ranges(guider.conds, [noise_level])
            velocity = SideVelocity(
                guider.inner_model, extra["model_options"], guider.conds["conditioning"], stream=stream, shares=maps
            )
            check_prediction(velocity(z1.lerp(noise, noise_level).flatten(1, -3), noise_level))
            return z1

    guider.sample(comfy.sample.prepare_noise(latent, 0), latent, OnePass(), torch.tensor([noise_level, 0.0]), seed=0)
    return maps[0].cpu()
