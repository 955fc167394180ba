"""The edit as a ComfyUI guider and sampler, so that the host loads, patches and cleans up as for any other run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import comfy.model_management
import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor
from tqdm import tqdm

from ..sampler import Step
from ..schedule import noise_draws
from .checks import check_latent, check_prediction, check_vae
from .loop import EditLoop, Recipe
from .patches import prepare_model
from .prepared import reference_latents, reference_probes
from .velocity import SharedSource


class EditGuider(comfy.samplers.CFGGuider):
    def __init__(self, model: ModelPatcher, recipe: Recipe) -> None:
        super().__init__(prepare_model(model))
        source, target = recipe.source.for_model(model), recipe.target.for_model(model)
        self.recipe = replace(recipe, source=source, target=target)
        self.inner_set_conds(source.named() | target.named() | reference_probes(model, (source, target)))
        if recipe.guidance:
            check_vae(model, recipe.guidance.vae, "guidance: its vae")

    def sample(
        self, noise: Tensor, latent_image: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        if not isinstance(sampler, EditSampler):
            raise ValueError(
                "sampler must be the SAMPLER output of VicoEdit Guider: a stock sampler cannot run the edit."
            )
        check_latent(self.model_patcher, latent_image)
        counts = {len(latent_image), *map(len, reference_latents(self.original_conds))}
        if counts - {1, max(counts)}:
            raise ValueError("latent and the reference latents hold different numbers of items. Give one, or as many.")
        noise, latent = (x.expand(max(counts), *x.shape[1:]) for x in (noise, latent_image))
        return EditLoop(self, self.recipe, latent, sigmas).sample(noise, latent, sampler, sigmas, *args, **kwargs)


@dataclass
class EditSampler(comfy.samplers.Sampler):
    """Not a KSAMPLER, which would mix noise into the source before handing it over."""

    on_step: Callable[[Step], None] | None = None
    shared: SharedSource | None = None

    def sample(
        self,
        loop: Any,
        sigmas: Tensor,
        extra_args: dict[str, Any],
        callback: Callable[..., None] | None,
        noise: Tensor,
        latent: Tensor,
        denoise_mask: Tensor | None = None,
        disable_pbar: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        if not isinstance(loop, EditLoop):
            raise ValueError("guider must be the GUIDER output of VicoEdit Guider, in SamplerCustomAdvanced.")
        z1, seed, count = latent.flatten(1, -3), extra_args["seed"] or 0, loop.schedule.steps
        # The host's noise is the first draw, unless DisableNoise left it blank.
        draws = chain([noise.flatten(1, -3)] if noise.any() else [], noise_draws(seed, z1.shape))
        on_device = (comfy.model_management.cast_to_device(draw, z1.device, z1.dtype) for draw in draws)
        allowed = (torch.ones_like(latent) if denoise_mask is None else denoise_mask).flatten(1, -3)[:, :1]
        steps = loop.steps(z1, on_device, allowed, extra_args["model_options"], seed, self.shared)
        for i, step in enumerate(tqdm(steps, total=count, disable=disable_pbar)):
            comfy.model_management.throw_exception_if_processing_interrupted()
            last = i == count - 1
            if i == 0 or last:  # looking waits for the GPU, and a NaN never leaves z
                check_prediction(step.z)
            if self.on_step:
                self.on_step(step)
            if callback:
                callback(i, (step.z if last else step.z0_hat).view_as(latent), step.z.view_as(latent), count)
        return step.z.view_as(latent)
