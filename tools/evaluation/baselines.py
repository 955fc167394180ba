"""What a user could do with stock nodes instead. All use the host's Euler sampler at its templates' settings."""

import comfy.sample
import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from vicoedit.vico_sampler.host.models.prompts import Prompt
from vicoedit.vico_sampler.host.models.vae import decode_picture
from vicoedit.vico_sampler.method.filters import dilate
from vicoedit.vico_sampler.method.presets import Scale

from .cases import Case
from .models import Models

STEPS = 20
NATIVE = (Scale(1.0), Scale(2.5))  # the source's and the target's
IMAGE_TO_IMAGE_STEPS = 16  # denoise 0.8
MASK_MARGIN = 8


def euler(
    model: ModelPatcher, prompt: Prompt, latent: Tensor, noise: Tensor, sigmas: Tensor, mask: Tensor | None = None
) -> Tensor:
    prompt, sampler = prompt.for_model(model), comfy.samplers.sampler_object("euler")
    negative = prompt.negative or prompt.caption
    return comfy.sample.sample_custom(
        model,
        noise,
        prompt.scale.text,
        sampler,
        sigmas,
        prompt.caption,
        negative,
        latent,
        mask,
        disable_pbar=True,
    )


def native_sigmas(model: ModelPatcher) -> Tensor:
    return comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", STEPS)


def resample(models: Models, case: Case, steps: int = STEPS, mask: Tensor | None = None) -> Tensor:
    latent, sigmas = models.vae.encode(case.source), native_sigmas(models.model)[-steps - 1 :]
    latent = euler(
        models.model,
        models.prompts(case, *NATIVE, with_reference=case.task != "remove")[1],
        latent,
        comfy.sample.prepare_noise(latent, case.seed),
        sigmas,
        mask,
    )
    return decode_picture(models.vae, latent).movedim(1, -1)


def image_to_image(models: Models, case: Case) -> Tensor:
    return resample(models, case, IMAGE_TO_IMAGE_STEPS)


def inpainting(models: Models, case: Case) -> Tensor:
    return resample(models, case, STEPS, dilate(case.true_mask().gt(0).float(), MASK_MARGIN))


def inversion(models: Models, case: Case) -> Tensor:
    """Up the ODE under the source's caption, and down again under the target's, with the reference."""
    source, target = models.prompts(case, *NATIVE)
    latent, sigmas = models.vae.encode(case.source), native_sigmas(models.model)[1:]
    inverted = euler(models.model, source, latent, torch.zeros_like(latent), sigmas.flip(0).clamp(min=1e-4))
    return decode_picture(models.vae, euler(models.model, target, inverted, torch.zeros_like(latent), sigmas)).movedim(
        1, -1
    )
