"""The separate places that one mask marks."""

import math
from itertools import combinations

import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from .framing import Box, bounds

GRID = 256  # cells a side, at most


def find_islands(mask: Tensor, apart: float) -> list[Box]:
    """Boxes from left to right. Islands share one unless they lie `apart` times the larger one's side apart."""
    cell = math.ceil(max(mask.shape[-2:]) / GRID)
    labels, _ = scipy.ndimage.label(F.max_pool2d(mask, cell, ceil_mode=True)[0, 0].gt(0).numpy(), torch.ones(3, 3))
    boxes = [
        Box(cell * rows.start, cell * rows.stop, cell * columns.start, cell * columns.stop)
        for rows, columns in scipy.ndimage.find_objects(labels)
    ]
    while near := next((pair for pair in combinations(boxes, 2) if _are_near(*pair, apart)), None):
        boxes = [box for box in boxes if box not in near] + [_union(*near)]
    return sorted((_tightened(box, mask) for box in boxes), key=lambda box: (box.left, box.top))


def _are_near(a: Box, b: Box, apart: float) -> bool:
    gap = max(a.top - b.bottom, b.top - a.bottom, a.left - b.right, b.left - a.right)
    return gap <= apart * max(*a.size, *b.size)


def _union(a: Box, b: Box) -> Box:
    return Box(min(a.top, b.top), max(a.bottom, b.bottom), min(a.left, b.left), max(a.right, b.right))


def _tightened(box: Box, mask: Tensor) -> Box:
    return bounds(box.of(mask)).moved(box.top, box.left)
