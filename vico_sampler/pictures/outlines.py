"""A subject's outline, from concept maps that are only as fine as the model's tokens, or on a blank ground."""

import math

import scipy.ndimage
import torch
from torch import Tensor

from ..method.filters import blur, cells, close, dilate, erode, fill_holes, resize
from .batches import BLANK

LEVELS = 8  # of each channel, in the colour histograms
DOUBT = 0.12  # of the subject's size: how far the rough outline may be out
ROUNDS = 3
SMALL_PART = 0.2  # of the largest
FAINTEST = 0.01  # a mark on the blank ground
GROUND = 1 / 32  # of a reference's side: the blank that stays round its subject, so that the outline can be seen


def refine_outline(picture: Tensor, rough: Tensor) -> Tensor:
    """Near the rough outline, each pixel joins the side where its colour is commoner. Boolean, at `picture`'s size."""
    inside = _main_parts(resize(rough, picture.shape[-2:]) > 0.5).float()
    red, green, blue = (picture * LEVELS).long().clamp(0, LEVELS - 1).unbind(1)
    colours = ((red * LEVELS + green) * LEVELS + blue)[:, None]
    for _ in range(ROUNDS):
        radius = max(1, round(DOUBT * float(inside.sum()) ** 0.5))
        core, reach = erode(inside, radius), dilate(inside, radius)
        if not core.any():
            break
        subject, backdrop = (_frequencies(colours, where)[colours] for where in (core, 1 - reach))
        likely = blur(subject / (subject + backdrop), 1) > 0.5
        inside = _main_parts(fill_holes(close(likely * reach, 1))).float()
    return inside.bool()


def clear_of_blank(reference: Tensor) -> Tensor:
    """One coarse mask for a batch, of all but the blank ground round its subjects. If all is blank, all stays."""
    marks = cells((reference - BLANK).abs().amax((0, 1), keepdim=True).gt(FAINTEST).float()).gt(0).float()
    grown = dilate(marks, math.ceil(GROUND * marks.numel() ** 0.5))
    filled = fill_holes(grown).float()
    return filled if filled.any() else torch.ones_like(filled)


def _frequencies(colours: Tensor, where: Tensor) -> Tensor:
    counts = colours.flatten().bincount(where.flatten(), LEVELS**3)
    return counts / counts.sum().clamp(min=1) + 1e-6


def _main_parts(mask: Tensor) -> Tensor:
    labels = torch.from_numpy(scipy.ndimage.label(mask[0, 0].numpy())[0]).long()
    areas = labels.flatten().bincount(mask.flatten().float())
    return (areas > SMALL_PART * areas.max())[labels][None, None]
