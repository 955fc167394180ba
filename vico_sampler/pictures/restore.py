"""Stitching an edit that was made elsewhere, at any size, once its place on the source is known."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from .align import Placement
from .change import Change, find_change
from .framing import Box, Frame, bounds
from .inputs import MEGAPIXEL, MIN_SIDE
from .redrawn import as_rendered
from .stitch import Rendered, stitch

MOST_MEGAPIXELS = 1.1  # changes are found at the sizes that models work at, which the thresholds suit
SURROUNDINGS = 0.1  # of the change's side, on each side


@dataclass(frozen=True)
class PlacedEdit:
    picture: Tensor
    placement: Placement
    source_size: tuple[int, ...]

    def frame(self, box: Box, most_megapixels: float = math.inf, multiple: int = 1) -> Frame:
        """`box` at the edit's resolution, or at the source's if that is lower."""
        spans = self.placement.within(box, self.source_size).size
        sides = [
            min(own / span, side) for own, span, side in zip(self.picture.shape[-2:], spans, box.size, strict=True)
        ]
        scale = min(1, math.sqrt(most_megapixels * MEGAPIXEL / math.prod(sides)))
        height, width = (max(MIN_SIDE, round(side * scale / multiple) * multiple) for side in sides)
        return Frame(box, (height, width))

    def overview(self, multiple: int) -> Frame:
        return self.frame(self.placement.covered(self.source_size), MOST_MEGAPIXELS, multiple)

    def seen_in(self, frame: Frame) -> Tensor:
        return self.placement.within(frame.box, self.source_size).lay(self.picture, frame.size)


def restore(
    colour: Tensor,
    changed: Tensor,
    edit: PlacedEdit,
    overview: Frame,
    allowed: Tensor | None,
    through_vae: Callable[[Tensor], Tensor],
) -> Change:
    """Write the edit into `colour` and its mask into `changed`. The result is the change in `overview`.

    Only the part round the change is stitched, so a small edit of a large photograph costs little.
    """
    source, tinted = overview.picture(colour, None), edit.seen_in(overview)
    rendered = as_rendered(source, through_vae(source), tinted)
    change = find_change(rendered.unedited, rendered.edited, rendered.free)
    if not change.mask.any():
        return change
    part = overview.to_source(bounds(change.mask).grown(SURROUNDINGS, overview.size), overview.size)
    frame = edit.frame(part)
    place = Placement.of(overview.box, edit.source_size).within(part, edit.source_size)

    # Only corrections are carried over, so both pictures keep any detail that the overview was too small for.
    close_source = frame.picture(colour, None)
    before = close_source + place.lay(change.before - source, frame.size)
    edited = edit.seen_in(frame) + place.lay(rendered.edited - tinted, frame.size)
    mask, new_content = (place.lay(x, frame.size, "bilinear") for x in (change.mask, change.new_content))
    close_up = Rendered(close_source, before, edited, mask)
    stitch(colour, changed, frame, close_up, allowed, restore=True, change=Change(mask, new_content, before))
    return change
