"""A picture that a model drew again from edge to edge, made to look as if a sampler had held its backdrop."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..method.filters import blur, cells, dilate, erode, fit_linear, hysteresis, magnitude, median, resize
from .align import MOST_TINT
from .change import FAINT, STRONG, WHOLE_PICTURE
from .stitch import Rendered

DEGREE = 4  # of the polynomial that an uneven exposure is fitted with
ROUNDS = 3
NEARLY_ALL = 0.9  # of the backdrop
CAUTION = 0.1  # scales colours down for a fit, whose ridge then keeps it from running wild on a new subject's
SLACK = 1  # pixels by which a redrawn edge may have moved
NEW_MARK = 0.06  # a difference that no such move explains
MARGIN = 2  # cells


def as_rendered(source: Tensor, unedited: Tensor, edited: Tensor) -> Rendered:
    """The edit loses its tint, and `unedited` takes on the drift that is left, so that only the edit parts them."""
    before, after = cells(unedited), cells(edited)
    exposure = _exposure_terms(before)
    terms = torch.cat([before, before.square(), exposure], 1)
    backdrop = _backdrop(terms, after - before)
    if magnitude(blur(after - before, 1))[backdrop].quantile(NEARLY_ALL) > MOST_TINT:
        return Rendered(source, unedited, edited, free=torch.ones(1, 1, 1, 1))
    # Fitted without the exposure, a plain backdrop's unevenness would pass for a change of contrast.
    tint = fit_linear(torch.cat([CAUTION * before, exposure], 1), after - before, backdrop, FAINT)
    edited = edited - tint(F.pad(CAUTION * edited, (0, 0, 0, 0, 0, exposure.shape[1])))
    drift = fit_linear(terms, cells(edited) - before, backdrop, FAINT)(terms)
    unedited = unedited + resize(drift, unedited.shape[-2:])
    return Rendered(source, unedited, edited, _free(unedited, edited))


def _exposure_terms(picture: Tensor) -> Tensor:
    """Of an exposure that varies too slowly across the picture to pass for a shadow."""
    down, across = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in picture.shape[-2:]), indexing="ij")
    place = torch.stack([down**i * across**j for i in range(DEGREE + 1) for j in range(DEGREE + 1 - i) if i + j])
    return place * picture.mean(1, keepdim=True)


def _backdrop(terms: Tensor, difference: Tensor) -> Tensor:
    """Where drift explains the difference."""
    backdrop = magnitude(difference - median(difference)) < STRONG
    for _ in range(ROUNDS):
        error = magnitude(blur(difference - fit_linear(terms, difference, backdrop, FAINT)(terms), 1))
        backdrop = error <= (3 * median(error)).clamp(min=2 * FAINT)
    return backdrop


def _free(before: Tensor, after: Tensor) -> Tensor:
    """Round new marks and broad shades. Every sharp edge differs a little when redrawn, and that is no edit."""
    old, new = blur(before, 1), blur(after, 1)
    marks = cells(torch.maximum(_beyond(old, new), _beyond(new, old)))
    shade = blur(cells(after - before), 1).abs().amax(1, keepdim=True)
    floor = (3 * median(shade)).clamp(FAINT, WHOLE_PICTURE)
    seeds = (marks > NEW_MARK) | (erode(shade, 1) > floor + WHOLE_PICTURE)
    return dilate(hysteresis(seeds, seeds | (shade > floor) | (marks > FAINT)).float(), MARGIN)


def _beyond(picture: Tensor, other: Tensor) -> Tensor:
    """How far each pixel lies outside the range of its neighbours in `other`."""
    outside = torch.maximum(picture - dilate(other, SLACK), erode(other, SLACK) - picture)
    return outside.amax(1, keepdim=True).clamp(min=0)
