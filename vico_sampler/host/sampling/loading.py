"""The one place where a run enters the host, which loads, patches and cleans up as for any sampler."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import comfy.samplers
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..models.checks import check_model, check_time_ranges
from ..models.vision import Conditioning
from .hooks.attach import ForwardHook, Options
from .hooks.kernels import compiled_blocks, prefer_cudnn
from .hooks.other_patches import without_caches

type Callback = Callable[[int, Tensor, Tensor, int], None]  # the host's: (step, preview, latent, steps)


@dataclass(frozen=True)
class Run:
    """What the host's samplers are given."""

    latent: Tensor
    noise: Tensor
    sigmas: Tensor
    seed: int
    noise_mask: Tensor | None = None
    callback: Callback | None = None


@dataclass(frozen=True)
class Loaded:
    """A run once the host has prepared it: on the model's device, and in the model's own latent space."""

    model: ModelPatcher
    conds: dict[str, list[dict[str, Any]]]  # by the names that they were given under
    options: Options
    run: Run
    compiled: ForwardHook | None  # goes innermost, after all other hooks


def prepare_model(model: ModelPatcher) -> ModelPatcher:
    """A clone that gives exact velocities, on the quickest attention kernel."""
    check_model(model)
    model = without_caches(model)
    prefer_cudnn(model)
    return model


def with_model_loaded[Result](
    model: ModelPatcher,
    conditionings: dict[str, Conditioning],
    run: Run,
    work: Callable[[Loaded], tuple[Tensor, Result]],
    options: Options | None = None,
) -> tuple[Tensor, Result]:
    """`work` returns a latent, which comes back in the VAE's space, and anything else, which comes back as it is."""
    guider, sampler = comfy.samplers.CFGGuider(model), _Sampler(work)
    guider.model_options = options or model.model_options
    guider.inner_set_conds(conditionings)
    latent = guider.sample(run.noise, run.latent, sampler, run.sigmas, callback=run.callback, seed=run.seed)
    return latent, sampler.result


class _Sampler(comfy.samplers.Sampler):
    """Not a KSAMPLER, which would mix noise into the source before handing it over."""

    def __init__(self, work: Callable[[Loaded], tuple[Tensor, Any]]) -> None:
        self.work = work
        self.result: Any = None  # the host hands back the latent alone

    def sample(
        self, guider: Any, sigmas: Tensor, extra: dict[str, Any], callback: Callback | None, noise: Tensor,
        latent: Tensor, *args: Any, **kwargs: Any,
    ) -> Tensor:  # fmt: skip
        check_time_ranges(guider.conds, sigmas[:-1].tolist())
        run = Run(latent, noise, sigmas, extra["seed"], callback=callback)
        model = guider.model_patcher
        latent, self.result = self.work(
            Loaded(model, guider.conds, extra["model_options"], run, compiled_blocks(model))
        )
        return latent
