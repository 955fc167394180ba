"""Where concepts lie in a picture, from one pass of the model."""

import comfy.sample
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..settings import Scale
from .checks import check_concepts, check_latent, check_prediction, check_text_width
from .hooks.concept_stream import ConceptStream
from .loading import Loaded, Run, prepare_model, with_model_loaded
from .models.concepts import Concepts
from .models.prompts import Conditioning, Prompt
from .velocity import ModelSide

NOISE_LEVEL = 0.6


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
