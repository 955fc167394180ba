"""Any model's edit, put back into its full-size source: what the VicoRestore node does."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ..pictures.batches import MEGAPIXEL, MIN_SIDE, item
from ..pictures.framing import Box, Frame, bounds
from ..pictures.job import Job
from .align import Match, Position, align
from .change import Change, find_change
from .findings import CUT_OFF, Findings, examine
from .redrawn import as_rendered
from .stitch import Rendered, stitch

MOST_MEGAPIXELS = 1.1  # changes are found at the sizes that models work at, which the thresholds suit
SURROUNDINGS = 0.1  # of the change's side, on each side


@dataclass(frozen=True)
class PlacedEdit:
    picture: Tensor
    position: Position
    source_size: tuple[int, ...]

    def frame(self, box: Box, most_megapixels: float = math.inf, multiple: int = 1) -> Frame:
        """`box` at the edit's resolution, or at the source's if that is lower."""
        spans = self.position.within(box, self.source_size).size
        sides = [
            min(own / span, side) for own, span, side in zip(self.picture.shape[-2:], spans, box.size, strict=True)
        ]
        scale = min(1, math.sqrt(most_megapixels * MEGAPIXEL / math.prod(sides)))
        height, width = (max(MIN_SIDE, round(side * scale / multiple) * multiple) for side in sides)
        return Frame(box, (height, width))

    def overview(self, multiple: int) -> Frame:
        return self.frame(self.position.covered(self.source_size), MOST_MEGAPIXELS, multiple)

    def seen_in(self, frame: Frame) -> Tensor:
        return self.position.within(frame.box, self.source_size).lay(self.picture, frame.size)


class Restored(NamedTuple):
    match: Match
    findings: Findings
    cut_off: bool  # by the edit's own edge, where the source goes on


def restore_pictures(
    job: Job, through_vae: Callable[[Tensor], Tensor], multiple: int
) -> tuple[Tensor, Tensor, list[Restored]]:
    """The edits are the job's one reference."""
    images, masks = job.blank_results()
    results = []
    for index in range(job.edits):
        # VAE Encode drops alpha, so the model saw the colours under it, and not a blank ground.
        colour, (edited, _) = item(images, index)[:, :3], job.subject(index)[0]
        match = align(colour, edited)
        if match is None:
            raise ValueError(
                f"edited does not match source in item {index + 1}: it shows another scene, or the model moved too "
                "much of it. Give source the picture that was edited, or use the edit as it is."
            )
        edit, allowed = PlacedEdit(edited, match.position, job.size), job.mask(index)
        overview = edit.overview(multiple)
        change = _restore(colour, item(masks, index), edit, overview, allowed, through_vae)
        findings = examine(change, overview, job.size, allowed, kept=[])
        results.append(Restored(match, findings, _cut_off(change, edit)))
    return images.movedim(1, -1), masks[:, 0], results


def _restore(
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
    place = Position.of(overview.box, edit.source_size).within(part, edit.source_size)

    # Only corrections are carried over, so both pictures keep any detail that the overview was too small for.
    close_source = frame.picture(colour, None)
    before = close_source + place.lay(change.before - source, frame.size)
    edited = edit.seen_in(frame) + place.lay(rendered.edited - tinted, frame.size)
    mask, new_content = (place.lay(x, frame.size, "bilinear") for x in (change.mask, change.new_content))
    close_up = Rendered(close_source, before, edited, mask)
    stitch(colour, changed, frame, close_up, allowed, restore=True, change=Change(mask, new_content, before))
    return change


def _cut_off(change: Change, edit: PlacedEdit) -> bool:
    height, width = edit.source_size
    box, new = edit.position.covered(edit.source_size), change.new_content[0, 0]
    edges = new[0], new[-1], new[:, 0], new[:, -1]
    gaps = box.top, height - box.bottom, box.left, width - box.right
    return any(gap > 0 and edge.mean() > CUT_OFF for gap, edge in zip(gaps, edges, strict=True))
