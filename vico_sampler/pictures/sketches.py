"""What a pass is told about the layout before the model runs. All is at the working size."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..filters import dilate, extend, resize
from .change import cells
from .framing import Box, bounds
from .inputs import item, split_alpha
from .job import Job
from .passes import Pass

RING = 0.2  # of a placed subject's size: held too, or it would grow
MARGIN = 6  # pixels round an old subject that still hold some of it


class Sketch(NamedTuple):
    picture: Tensor | None = None  # to start from
    held: Tensor | None = None  # where it overrules the model for a while
    subject: Tensor | None = None  # known without words
    forgotten: Tensor | None = None  # where nothing of the source may show through


def placed(each: Pass, job: Job, replacing: bool) -> Sketch:
    """The cut-out reference in the mask's box: as large as fits, centred, and standing on its bottom edge."""
    scene, marked = each.scene, each.scene.marked(job)
    colour, alpha = job.subject(each.subject.index)[0]
    assert marked is not None and alpha is not None
    cut = bounds(alpha > alpha.max() / 2)
    place = scene.frame.to_working(_fitted(cut.size, bounds(marked)))
    # Premultiplied, or the colour hidden round the subject would fringe it.
    subject = resize(cut.of(colour) * cut.of(alpha), place.size, "bicubic")
    outline = torch.zeros(1, 1, *scene.frame.size)
    place.of(outline).copy_(resize(cut.of(alpha), place.size, "bicubic").clamp(0, 1))
    picture, old = scene.picture(job), torch.zeros_like(outline)
    if replacing:  # smeared over with its surroundings, for the model to redraw
        old = dilate(scene.frame.mask(marked), MARGIN)
        picture = picture.lerp(extend(picture, 1 - old), old)
    picture = picture * (1 - outline)
    place.of(picture).add_(subject)
    # Further out the model is free, so that a shadow can form.
    ring = dilate(cells(outline), math.ceil(RING * float(cells(outline).sum()) ** 0.5))
    return Sketch(picture.clamp(0, 1), held=resize(ring, outline.shape[-2:]), subject=outline.maximum(old))


def removed(each: Pass, job: Job) -> Sketch:
    marked = each.scene.marked(job)
    assert marked is not None
    old = dilate(each.scene.frame.mask(marked), MARGIN)
    return Sketch(subject=old, forgotten=old)


def redrawn(each: Pass, results: Tensor) -> Sketch:
    """All that the first pass changed stays free, or its faintest parts would be pulled back to the source."""
    assert each.window is not None
    return Sketch(each.scene.frame.picture(*split_alpha(item(results, each.result))), subject=each.window.float())


def _fitted(size: tuple[int, int], box: Box) -> Box:
    scale = min(box.size[0] / size[0], box.size[1] / size[1])
    height, width = (max(1, round(side * scale)) for side in size)
    left = (box.left + box.right - width) // 2
    return Box(box.bottom - height, box.bottom, left, left + width)
