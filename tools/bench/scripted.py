"""Edits of a chosen size on random weights, which left to themselves would change the whole picture."""

import math
from typing import Any

import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

SPREAD = 0.5


def scripted(model: ModelPatcher, share: float) -> ModelPatcher:
    """The transformer runs, and its answer is replaced: with a reference, a square of that share is to change.

    The pack is told nothing, and finds the square as it finds any edit.
    """

    def answer(executor: WrapperExecutor, x: Tensor, sigma: Tensor, *args: Any, **inputs: Any) -> Tensor:
        executor(x, sigma, *args, **inputs)
        t, mean = float(sigma[0]), torch.zeros_like(x)
        if inputs.get("ref_latents"):
            down, across = (round(side * math.sqrt(share)) for side in x.shape[-2:])
            top, left = (x.shape[-2] - down) // 2, (x.shape[-1] - across) // 2
            mean[..., top : top + down, left : left + across] = 2.0
        # The expected data under a Gaussian round `mean`.
        return mean + (1 - t) * SPREAD**2 / (((1 - t) * SPREAD) ** 2 + t**2) * (x - (1 - t) * mean)

    model = model.clone()
    model.add_wrapper(WrappersMP.APPLY_MODEL, answer)
    return model
