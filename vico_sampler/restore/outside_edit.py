"""Any model's edit, put back into its full-size source: what the VicoRestore node does."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

from torch import Tensor

from ..method.filters import resize, sides_for
from ..pictures.batches import MEGAPIXEL, MIN_SIDE, item
from ..pictures.framing import Box, Frame
from ..pictures.job import Job
from ..pictures.sheets import thumbnail
from ..pictures.shots import Scene
from .align import align
from .change import Change
from .findings import CUT_OFF, Findings, examine
from .stitch import Rendered, stitch
from .warp import WHOLE, Position, Warp

WORKING_PIXELS = 1.1 * MEGAPIXEL  # changes are found at the sizes that models work at


class Restored(NamedTuple):
    scene: Scene  # the part of the source that the edit covers
    moved: float | None
    findings: Findings
    cut_off: bool  # by the edit's own edge, where the source goes on
    aligned: Tensor  # the edit, as a thumbnail


def restore_pictures(
    job: Job, through_vae: Callable[[Tensor], Tensor], multiple: int, sensitivity: float
) -> tuple[Tensor, Tensor, list[Restored]]:
    """The edits are the job's one reference. `through_vae` takes pictures whose sides are a `multiple`."""
    images, masks = job.blank_results()
    results = []
    for index in range(job.edits):
        # VAE Encode drops alpha, so the model saw the colours under it, and not a blank ground.
        colour, (edited, _) = item(images, index)[:, :3], job.subject(index)[0]
        edited = resize(edited, sides_for(edited.shape[-2:], 1.5 * math.prod(job.size)), "bicubic")
        reduced = resize(edited, sides_for(edited.shape[-2:], 1.4 * WORKING_PIXELS), "bicubic")
        shown = cache(partial(Frame.picture, colour=colour, alpha=None))
        warp = align(shown(_frame(job, edited, WHOLE, multiple)), reduced)
        if warp is None:
            raise ValueError(
                f"edited does not match source in item {index + 1}: it shows another scene. "
                "Give source the picture that was edited."
            )
        frame, allowed = _frame(job, edited, warp.position, multiple), job.mask(index)
        box, scale = frame.box, _scale(job, edited, warp.position)
        laid = warp.lay(reduced, Position.of(box, job.size), frame.size)
        sharp = partial(_over, warp, edited, job.size) if min(1, scale) > 1.1 * frame.scale else None
        rendered = Rendered(shown(frame), through_vae(shown(frame)), laid, sharp=sharp, sharper=scale / frame.scale)
        # Where the model drew even the backdrop's shapes anew, any seam may show, so more of the edit is kept.
        doubt = 2 if warp.moved is not None and warp.bend is None else 1
        change, _ = stitch(
            colour, item(masks, index), frame, rendered, allowed, job.protected(index), True, doubt * sensitivity
        )
        findings, cut_off = examine(change, frame, job.size, allowed, kept=[]), _cut_off(change, box, job.size)
        results.append(Restored(Scene(job, index, frame), warp.moved, findings, cut_off, thumbnail(laid)))
    return images, masks, results


def _scale(job: Job, edited: Tensor, position: Position) -> float:
    """The edit's pixels for each of the source's, along a side."""
    return math.sqrt(math.prod(edited.shape[-2:]) / math.prod(job.size) / math.prod(position.size))


def _frame(job: Job, edited: Tensor, position: Position, multiple: int) -> Frame:
    """What the edit covers, at its own resolution or at the source's, if that is no more than models work at."""
    box = position.covered(job.size)
    sides = sides_for(box.size, min(WORKING_PIXELS, math.prod(box.size) * _scale(job, edited, position) ** 2))
    height, width = (max(MIN_SIDE, round(side / multiple) * multiple) for side in sides)
    return Frame(box, (height, width))


def _over(warp: Warp, edited: Tensor, size: Sequence[int], part: Box) -> Tensor:
    return warp.lay(edited, Position.of(part, size), part.size)


def _cut_off(change: Change, covered: Box, size: Sequence[int]) -> bool:
    new = change.new_content[0, 0]
    edges = new[0], new[-1], new[:, 0], new[:, -1]
    gaps = covered.top, size[0] - covered.bottom, covered.left, size[1] - covered.right
    return any(gap > 0 and edge.mean() > CUT_OFF for gap, edge in zip(gaps, edges, strict=True))
