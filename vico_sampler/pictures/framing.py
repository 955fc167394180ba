"""Which part of a picture the model sees, and at what size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ..method.filters import resize
from .batches import BLANK, MEGAPIXEL, MIN_SIDE

CONTEXT = 1.6  # a crop's side, in sides of the mask
MOST_ENLARGEMENT = 1.5  # beyond this a crop shows the model blur, and too little of the scene
WORTH_CROPPING = 0.5  # of the picture's area
MAX_WORKING_MEGAPIXELS = 16
STRIP = 128  # rows


class Box(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def of(self, x: Tensor) -> Tensor:
        return x[..., self.top : self.bottom, self.left : self.right]

    def grown(self, share: float, limits: tuple[int, ...]) -> "Box":
        margin = round(share * max(self.size))
        top, bottom, left, right = self.top - margin, self.bottom + margin, self.left - margin, self.right + margin
        return Box(max(0, top), min(limits[0], bottom), max(0, left), min(limits[1], right))

    def inset(self, share: float, limits: tuple[int, ...]) -> "Box":
        """Drawn in from each side that is not the picture's own."""
        margin = math.ceil(share * min(self.size))
        return Box(
            self.top + margin * (self.top > 0),
            self.bottom - margin * (self.bottom < limits[0]),
            self.left + margin * (self.left > 0),
            self.right - margin * (self.right < limits[1]),
        )

    def moved(self, down: int, across: int) -> "Box":
        return Box(self.top + down, self.bottom + down, self.left + across, self.right + across)

    def scaled(self, before: tuple[int, ...], after: tuple[int, ...]) -> "Box":
        """The same part of a picture at another size, and at least a pixel of it."""
        down, across = after[0] / before[0], after[1] / before[1]
        top, left = min(round(self.top * down), after[0] - 1), min(round(self.left * across), after[1] - 1)
        return Box(top, max(top + 1, round(self.bottom * down)), left, max(left + 1, round(self.right * across)))

    def mask(self, size: tuple[int, ...]) -> Tensor:
        mask = torch.zeros(1, 1, *size)
        self.of(mask).fill_(1)
        return mask


@dataclass(frozen=True)
class Frame:
    box: Box
    size: tuple[int, int]  # the working size

    @property
    def scale(self) -> float:
        """Working pixels for each of the source's, along a side."""
        return math.sqrt(math.prod(self.size) / math.prod(self.box.size))

    @property
    def sharpness(self) -> float:
        return min(1.0, self.scale)

    def to_source(self, box: Box, size: tuple[int, ...]) -> Box:
        """`box` is in a picture of the frame at `size`."""
        return box.scaled(size, self.box.size).moved(self.box.top, self.box.left)

    def to_working(self, box: Box) -> Box:
        return box.moved(-self.box.top, -self.box.left).scaled(self.box.size, self.size)

    def enlarged(self, x: Tensor, part: Box) -> Iterator[tuple[Box, Tensor]]:
        """`part` of the source, from `x` at the working size. In strips, which stay in the processor's cache."""
        top, bottom, left, right = part.moved(-self.box.top, -self.box.left)
        mix = resize(torch.eye(self.size[0])[None, None], (self.box.size[0], self.size[0]), "bicubic")[0, 0]
        for start in range(top, bottom, STRIP):
            rows = mix[start : min(start + STRIP, bottom)]
            *_, first, last = bounds(rows.abs()[None, None])
            wide = resize(x[..., first:last, :], (last - first, self.box.size[1]), "bicubic")[..., left:right]
            strip = Box(start, start + len(rows), left, right).moved(self.box.top, self.box.left)
            yield strip, rows[:, first:last] @ wide

    def picture(self, colour: Tensor, alpha: Tensor | None) -> Tensor:
        colour = self.box.of(colour)
        if alpha is not None:
            # Onto a blank ground before any resizing, which would smear hidden colour into view.
            # Strip by strip, since a full-size copy would cost more than the resizing.
            strips = zip(colour.split(STRIP, -2), self.box.of(alpha).split(STRIP, -2), strict=True)
            flat = (torch.tensor(BLANK).lerp(*strip) for strip in strips)
            colour = torch.cat([resize(strip, (strip.shape[-2], self.size[1]), "bicubic") for strip in flat], -2)
        return resize(colour, self.size, "bicubic").clamp(0, 1).contiguous()

    def mask(self, mask: Tensor) -> Tensor:
        return resize(self.box.of(mask), self.size)


def bounds(mask: Tensor) -> Box:
    """Of a [1, 1, height, width] mask that is not blank."""
    rows, columns = (mask[0, 0].amax(axis).gt(0).nonzero() for axis in (1, 0))
    return Box(int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1)


def plan_frame(
    size: tuple[int, ...],
    focus: Box | None,
    megapixels: float,
    multiple: int,
    context: float = CONTEXT,
    aspect: float = 1.0,
) -> Frame:
    """The whole picture or, if `focus` is a small part of it, that part with its surroundings, at most `aspect` long.

    Sides reach a `multiple` by stretching, which is undone afterwards, and never by cropping.
    """
    box = Box(0, size[0], 0, size[1])
    if focus is not None:
        longest = context * max(focus.size)
        shortest = max(longest / aspect, math.sqrt((megapixels or 1) * MEGAPIXEL) / MOST_ENLARGEMENT)
        down, across = (max(shortest, side + longest - max(focus.size)) for side in focus.size)
        crop = Box(*_span(focus.top, focus.bottom, down, size[0]), *_span(focus.left, focus.right, across, size[1]))
        box = crop if math.prod(crop.size) < WORTH_CROPPING * math.prod(size) else box
    scale = math.sqrt(megapixels * MEGAPIXEL / math.prod(box.size)) if megapixels else 1.0
    height, width = (max(multiple, round(side * scale / multiple) * multiple) for side in box.size)
    return Frame(box, (height, width))


def check_working_size(frame: Frame) -> None:
    height, width = frame.size
    if min(height, width) < MIN_SIDE:
        raise ValueError(f"megapixels gives a working size of {width}×{height}, too small to edit. Raise megapixels.")
    if height * width > 1.1 * MAX_WORKING_MEGAPIXELS * MEGAPIXEL:
        raise ValueError(f"megapixels gives a working size of {width}×{height}, too large for any model. Set it to 1.")


def _span(start: int, end: int, side: float, limit: int) -> tuple[int, int]:
    length = min(limit, math.ceil(side))
    first = min(max(0, (start + end - length) // 2), limit - length)
    return first, first + length


def frame_reference(colour: Tensor, alpha: Tensor | None, pixels: int, multiple: int) -> Tensor:
    """A reference of about `pixels`, close up on the subject that `alpha` cuts out."""
    megapixels = min(1.0, pixels / MEGAPIXEL)  # what editing models were trained on
    frame = plan_frame(colour.shape[-2:], None if alpha is None else bounds(alpha), megapixels, multiple)
    return frame.picture(colour, alpha)
