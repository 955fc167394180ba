"""Drafts made without a model, at the working size: a cut-out pasted in, and an old subject smeared over."""

import math

import torch
from torch import Tensor

from ..method.filters import cells, dilate, extend, resize
from ..method.layout import Layout
from .framing import Box, bounds
from .shots import Scene, Shot

RING = 0.2  # of a placed subject's size: held too, or it would grow
MARGIN = 6  # pixels round an old subject that still hold some of it


def pasted(shot: Shot, replacing: bool) -> Layout:
    """The cut-out reference in the mask's box: as large as fits, centred, and standing on its bottom edge."""
    scene, marked = shot.scene, shot.scene.marked()
    colour, alpha = scene.job.subject(shot.subject.index)[0]
    assert marked is not None and alpha is not None
    cut = bounds(alpha > alpha.max() / 2)
    place = scene.frame.to_working(_fitted(cut.size, bounds(marked)))
    # Premultiplied, or the colour hidden round the subject would fringe it.
    subject = resize(cut.of(colour) * cut.of(alpha), place.size, "bicubic")
    outline = torch.zeros(1, 1, *scene.frame.size)
    place.of(outline).copy_(resize(cut.of(alpha), place.size, "bicubic").clamp(0, 1))
    picture, old = scene.picture(), torch.zeros_like(outline)
    if replacing:  # smeared over with its surroundings, for the model to redraw
        old = old_subject(scene)
        picture = picture.lerp(extend(picture, 1 - old), old)
    picture = picture * (1 - outline)
    place.of(picture).add_(subject)
    # Further out the model is free, so that a shadow can form.
    ring = dilate(cells(outline), math.ceil(RING * float(cells(outline).sum()) ** 0.5))
    return Layout(picture.clamp(0, 1), held=resize(ring, outline.shape[-2:]), subject=outline.maximum(old))


def old_subject(scene: Scene) -> Tensor:
    """What the mask marks, with a margin."""
    marked = scene.marked()
    assert marked is not None
    return dilate(scene.frame.mask(marked), MARGIN)


def _fitted(size: tuple[int, int], box: Box) -> Box:
    scale = min(box.size[0] / size[0], box.size[1] / size[1])
    height, width = (max(1, round(side * scale)) for side in size)
    left = (box.left + box.right - width) // 2
    return Box(box.bottom - height, box.bottom, left, left + width)
