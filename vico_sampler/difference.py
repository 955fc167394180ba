"""The edit's velocity: the target's less the source's."""

import torch
from torch import Tensor

from .filters import blur, magnitude
from .sides import Prediction

SUBJECT = 0.35  # of the largest departure: from here on, a cell is wholly the old subject's or the new one's


def difference(
    sources: list[Prediction], targets: list[Prediction], offset: Tensor, t: float, cells: Tensor | None
) -> Tensor:
    """The mean over the draws, and 0 outside `cells`. `offset` is z - z1.

    If the target also gives its velocity without CFG, guidance acts only on the subjects. Elsewhere the two sides'
    unequal scales would press the backdrop's words on one side harder, and move the horizon.
    """
    computed = 1.0 if cells is None else cells
    pairs = list(zip(sources, targets, strict=True))
    v = computed * torch.stack([tar.v - src.v for src, tar in pairs]).mean(0)
    if targets[0].unguided is None:
        return v
    plain = computed * torch.stack([tar.plain - src.plain for src, tar in pairs]).mean(0)
    return plain.lerp(v, subjects(offset - t * plain))


def subjects(departure: Tensor) -> Tensor:
    """From 0 to 1, [batch, 1, height, width]. Shadows, reflections and drift depart less than subjects do."""
    strength = blur(magnitude(departure), 1)
    return (strength / (SUBJECT * strength.amax((2, 3), keepdim=True)).clamp(min=1e-6)).clamp(max=1).square()
