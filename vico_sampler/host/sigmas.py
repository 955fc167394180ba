"""The noise levels of a run, from the model's own table."""

import comfy.samplers
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..schedule import spaced_from


def family_sigmas(model: ModelPatcher, start: float, steps: int) -> Tensor:
    return spaced_from(start, steps, model.get_model_object("model_sampling").sigmas.cpu())


def scheduled_sigmas(model: ModelPatcher, scheduler: str, steps: int, start: int) -> Tensor:
    """The last `start` of a scheduler's steps. Sliced here, since the host's `denoise` rounds wrongly for some."""
    if start > steps:
        raise ValueError(f"start is {start}, but there are only {steps} steps. Set it to about 94% of steps.")
    sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), scheduler, steps)
    return sigmas[-start - 1 :]
