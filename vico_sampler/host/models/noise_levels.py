"""The noise levels of a run, from the model's own table."""

import math
from itertools import pairwise

import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...method.presets import HIGH_NOISE
from ...method.schedule import falls, spaced_from

SAME_LEVEL = 0.002
# One long step from near pure noise overshoots everywhere, and the mask then takes the whole picture for the edit.
NEAR_NOISE = 0.9
LONGEST_STRIDE = 0.15
LONGEST_UNGUIDED_STRIDE = 0.3  # few-step models are distilled for long ones
HURRIED = 2.5  # times the mean stride: such a spacing was made for diffusion models, and skips the layout
SHORT_STRIDE = 0.03


def family_sigmas(model: ModelPatcher, start: float, steps: int) -> Tensor:
    return spaced_from(start, steps, model.get_model_object("model_sampling").sigmas.cpu())


def simple_levels(model: ModelPatcher, steps: int, pixels: int) -> Tensor:
    return comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), "simple", steps)


def flux2_levels(model: ModelPatcher, steps: int, pixels: int) -> Tensor:
    from comfy_extras.nodes_flux import Flux2Scheduler  # which would bring all the host's nodes to every import

    side = math.isqrt(pixels)
    return Flux2Scheduler.execute(steps, side, side)[0]


def levels_below(sigmas: Tensor, level: float) -> Tensor:
    """With none added, for a model that knows no others. The last step always stays."""
    return sigmas[min(int((sigmas > level).sum()), len(sigmas) - 2) :]


def scheduled_sigmas(model: ModelPatcher, scheduler: str, steps: int, start: int, level: float) -> Tensor:
    """The last `start` of a scheduler's steps or, if that is 0, those from the noise level `level`."""
    if start > steps:
        raise ValueError(f"start is {start}, but there are only {steps} steps. Set it to 0, which follows steps.")
    sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), scheduler, steps)
    if start:
        return sigmas[-start - 1 :]  # the host's `denoise` rounds wrongly for some counts
    return from_level(sigmas, level)


def from_level(sigmas: Tensor, level: float) -> Tensor:
    return torch.cat([sigmas.new_tensor([level]), sigmas[sigmas < level - SAME_LEVEL]])


def check_sigmas(sigmas: list[float], guided: bool) -> None:
    if not falls(sigmas):
        raise ValueError(
            "sigmas must fall from at most 1 towards 0, over one step or more. "
            "Use a scheduler that is connected to the same model, such as BasicScheduler."
        )
    longest = LONGEST_STRIDE if guided else LONGEST_UNGUIDED_STRIDE
    hurried = max(SHORT_STRIDE, HURRIED * sigmas[0] / (len(sigmas) - 1))
    for t, t_next in pairwise(sigmas):
        stride = t - t_next
        if (t > NEAR_NOISE and stride > longest) or (t > HIGH_NOISE and stride > hurried):
            raise ValueError(
                f"steps are too far apart at high noise, from {t:.2f} to {t_next:.2f}, which would ruin the picture. "
                "Raise steps. If there is a scheduler, choose simple or beta, and not karras or exponential."
            )
