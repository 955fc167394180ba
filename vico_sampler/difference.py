"""The edit's velocity: the target's less the source's."""

import torch
from torch import Tensor

from .sides import Prediction
from .subjects import surely_subjects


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
    return plain.lerp(v, surely_subjects(offset - t * plain))
