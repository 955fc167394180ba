"""What an edit changed: the cheapest region round the heaviest differences that mere redrawing does not explain."""

from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from ..method.filters import blur, close, dilate, fit_linear, keeps_hue, resize, sides_for, texture
from .cut import cheapest_region
from .drift import MOST_DRIFT, without_drift
from .warp import nudged

SIDE = 320  # of a square with the area at which pictures are compared; the cut's cells are two such pixels
SCALES = (0, 2, 5)  # radii, from a stem or a letter to a shadow on gravel
OPPONENTS = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [0.6, -0.6, 0.0], [0.36, 0.36, -0.72]])  # redrawing keeps a hue
TIGHTEST, LOOSEST = (0.005, 0.1), (0.025, 0.4)  # what redrawing may explain: so much, and such a share of the texture
DECODED = (0.005, 0.25)  # likewise after a sampler, whose held backdrop has no redrawing to learn from
CLEAR, FAINT = 3.0, 2.0  # in multiples of that: a difference that gives a blot weight, and one that continues it
LIGHTEST = 0.04  # of the heaviest blot's weight
SPECK_AND_THING = (10, 400)  # weights below which no blot counts, and above which any does
AREA = 0.3  # an unchanged cell's cost, where an invisible border costs 1
STRONG = 0.06  # a difference that is new content, unless the source's texture shows through it
SAME_HUE = 0.98  # a cosine
PLAIN = 0.004  # texture weaker than this says nothing


class Change(NamedTuple):
    """At the working size. The two masks fall to 0 just outside what they mark."""

    mask: Tensor  # all that changed
    new_content: Tensor  # where the source was replaced, and not merely shaded
    before: Tensor  # these two differ by the edit alone
    after: Tensor


def find_change(
    before: Tensor, after: Tensor, free: Tensor | None = None, allowed: Tensor | None = None, sensitivity: float = 1.0
) -> Change:
    """`free` is 0 where a sampler held the latent, and `allowed` where no edit is wanted. Both have any size."""
    grid = [max(3, side // 2) for side in sides_for(before.shape[-2:], SIDE**2)]
    size = [2 * side for side in grid]
    drawn = torch.ones(1, 1, *grid).bool() if free is None else resize(free, grid) > 0
    held = dilate(drawn.float(), 1) == 0
    if held.float().mean() > 0.1:  # a decoder normalises over the whole picture, so a new subject recolours the rest
        recolouring = fit_linear(resize(before, grid), resize(after - before, grid), held, PLAIN)
        # It is proved for the backdrop's colours alone, so a subject of others keeps the model's.
        known = resize(after, grid)[0, :, held[0, 0]].T[::16]
        near = torch.cdist(resize(after, grid)[0].flatten(1).T, known).amin(1).view_as(held)
        proved = resize((2 - near / 0.04).clamp(0, 1), after.shape[-2:])
        before, after = before + (1 - proved) * recolouring(before), after - proved * recolouring(after)
    undrifted = partial(without_drift, most=MOST_DRIFT if free is None else 2 / 3 * MOST_DRIFT)
    small = undrifted(resize(before, size), resize(after, size), drawn)
    old, new = (F.conv2d(x, OPPONENTS[..., None, None]) for x in small)
    wanted = ~held if allowed is None else ~held & (resize(allowed, grid) > 0)
    surprise = sensitivity * _surprise(old, new, learn=free is None) * wanted
    seam = blur(_difference(old, new, 1) / (0.02 + 0.24 * _busy(old, new, 2)), 1)
    edge = F.pad(torch.zeros(1, 1, grid[0] - 2, grid[1] - 2), (1,) * 4, value=1.0)  # or regions would lean on it
    area = (AREA * (1 - surprise / FAINT).clamp(min=0.02) + edge).where(~_heaviest(surprise, sensitivity), -1e3)
    region = cheapest_region(area.where(~held, 1e3), 1 + seam.square().clamp(max=40))
    before, after = undrifted(before, after, drawn & region.eq(0))  # again, since faint shadows pull at the fit
    mask = resize((3 * blur(region, 1)).clamp(max=1), before.shape[-2:])
    return Change(mask, blur(dilate(_replaced(before, after) * mask.gt(0), 1), 1), before, after)


def _surprise(old: Tensor, new: Tensor, learn: bool) -> Tensor:
    """Each cell's difference over what redrawing did to others as busy, at the scale at which that is most."""
    new = nudged(old, new)
    # Hue is judged apart too, since no texture of light and dark explains a change of it.
    views = [*((old, new, radius) for radius in SCALES), (old[:, 1:], new[:, 1:], SCALES[1])]
    differences, busy = (torch.cat([measure(*view) for view in views]) for measure in (_difference, _busy))
    if not learn:
        return (differences / (DECODED[0] + DECODED[1] * busy)).amax(0, keepdim=True)
    least, usual = (floor + share * busy for floor, share in (TIGHTEST, LOOSEST))
    blatant = (differences > usual).any(0) & (differences[1] > 0.3 * differences[1].quantile(0.998))
    rest = dilate(blatant[None].float(), 3)[0] == 0
    if rest.sum() > 100:
        learnt = [np.interp(x, *_curve(x[rest], y[rest])) for x, y in zip(busy, differences, strict=True)]
        usual = torch.from_numpy(np.stack(learnt)).float().clamp(least, usual)
    return (differences / usual).amax(0, keepdim=True)


def _curve(busy: Tensor, differences: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """What four in five cells differ by at most, from the plainest to the busiest."""
    classes = busy.argsort().tensor_split([int(share * len(busy)) for share in (0.3, 0.6, 0.8, 0.9, 0.96)])
    x, y = np.array([(float(busy[each].median()), float(differences[each].quantile(0.8))) for each in classes]).T
    return x, np.maximum.accumulate(y)


def _difference(old: Tensor, new: Tensor, radius: int) -> Tensor:
    """At the finest scale, without what is broad: an uneven drift would hide a white edge on white."""
    shift = blur(blur(new - old, radius), radius // 2) if radius else new - old - blur(new - old, 3)
    return F.avg_pool2d(shift.square().sum(1, keepdim=True).sqrt(), 2)


def _busy(old: Tensor, new: Tensor, radius: int) -> Tensor:
    """The quieter picture's texture, so that texture which came or went is a difference."""
    energies = (F.avg_pool2d((x - blur(x, radius + 1)).square().sum(1, keepdim=True), 2) for x in (old, new))
    return (torch.minimum(*(blur(each, radius + 1) for each in energies)) / max(1, radius)).sqrt()


def _heaviest(surprise: Tensor, sensitivity: float) -> Tensor:
    """A cell's weight is capped, so that a shadow can count beside its subject."""
    blots = torch.from_numpy(scipy.ndimage.label(surprise[0, 0].gt(FAINT).numpy(), np.ones((3, 3)))[0]).long()
    weights = blots.flatten().bincount(((surprise / CLEAR).clamp(1, 4).square() - 1).flatten())
    least = (LIGHTEST * weights.max()).clamp(*SPECK_AND_THING) / sensitivity
    return close((weights > least)[blots][None, None].float(), 3).bool()


def _replaced(before: Tensor, after: Tensor) -> Tensor:
    """A shadow leaves the hue and the texture under it as they were, and new content does not."""
    strong = blur(after - before, 1).abs().amax(1, keepdim=True).gt(STRONG).float()
    # By sign alone, or a shadow's own edge would outweigh the texture that it falls on.
    agreement = (texture(before) / PLAIN).tanh() * (texture(after) / PLAIN).tanh() * keeps_hue(before, after, SAME_HUE)
    return close(strong * (blur(strong * agreement, 6) <= 0.35 * blur(strong, 6)), 4)
