"""What a finished edit looks like, for the report and for a closer pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import scipy.ndimage
import torch
from torch import Tensor

from ..method.filters import cells, dilate, erode, keeps_hue, opened, resize
from ..method.masks import changed_mask
from ..method.phrases import Phrases
from ..pictures.framing import Frame
from .change import SAME_HUE, STRONG, Change
from .stitch import Rendered

NEXT_TO_NOTHING = 0.002  # of the area that could change
EDGE = 4  # working pixels inside a mask's outline
CUT_OFF = 0.05  # the share of that outline that new content must touch
KEPT_CHANGED = 0.3  # of a kept thing: shadows and reflections cover less
SMALLEST_THING = 0.01  # of the frame


class Findings(NamedTuple):
    changed: float  # these two are shares of the whole picture
    allowed: float
    unchanged: bool
    meets_edge: bool
    kept_changed: list[str]  # the phrases


def examine(change: Change, frame: Frame, size: Sequence[int], allowed: Tensor | None, kept: list[str]) -> Findings:
    """`size` is the whole picture's."""
    area = torch.ones_like(change.mask) if allowed is None else frame.mask(allowed).gt(0.5).float()
    changed = change.mask * area
    outline = area - erode(area, EDGE)
    in_frame = math.prod(frame.box.size) / math.prod(size)
    return Findings(
        changed=in_frame * float(changed.mean()),
        allowed=in_frame * float(area.mean()),
        unchanged=bool(changed.sum() <= NEXT_TO_NOTHING * area.sum()),
        meets_edge=bool((change.new_content * outline).sum() > CUT_OFF * outline.sum()),
        kept_changed=kept,
    )


def kept_but_changed(change: Change, rendered: Rendered, phrases: Phrases | None, tau: float) -> list[str]:
    """The kept phrases whose thing looks different, away from the subject."""
    maps = rendered.maps
    if phrases is None or phrases.neutral_keep:
        return []
    grid = maps[0].shape[-2:]
    subject = torch.stack([changed_mask(side, phrases, tau, grid) for side in maps]).amax(0)
    differs = change.mask * (change.after - change.before).abs().amax(1, keepdim=True).gt(STRONG)
    differs = resize(differs, grid, "area")
    things = maps[0].argmax(1, keepdim=True).where(dilate(subject, 1) == 0, -1)
    return [
        phrase
        for index, phrase in enumerate(phrases.keep)
        if things.eq(index).float().mean() > SMALLEST_THING and differs[things == index].mean() > KEPT_CHANGED
    ]


def new_subject(change: Change, rendered: Rendered, phrases: Phrases | None, tau: float) -> Tensor:
    """Words tell it from its reflection, and from the place that the old one left."""
    content = _without_shadows(change)
    if phrases is None:
        return content
    named = content * changed_mask(rendered.maps[-1], phrases, tau, content.shape[-2:])
    return named if named.any() else content


def _without_shadows(change: Change) -> Tensor:
    """New content in cells. What is only lighter or darker counts only where it is thick."""
    before, new = cells(change.before), cells(change.new_content).gt(0.5).float()
    shade = keeps_hue(before, cells(change.after) - before, SAME_HUE)
    thickest = int(scipy.ndimage.distance_transform_cdt(new[0, 0].numpy()).max())
    return opened(new * ~shade, 1).maximum(opened(new, max(1, 2 * thickest // 3)))
