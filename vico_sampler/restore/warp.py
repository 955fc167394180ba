"""Laying an edit over its source, once it is known where each part of it belongs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..method.filters import blur, resize
from ..pictures.framing import Box

SLIVER = 0.002  # of a side: an edit that stops so near the edge is carried on to it
SLACK = 4  # pixels by which a redrawn thing may have moved against its neighbours
ALIASES = 1.3  # the reduction beyond which sampling needs a filter


class Position(NamedTuple):
    """Edges, in shares of the source's height and width. They may lie beyond it."""

    top: float
    bottom: float
    left: float
    right: float

    @classmethod
    def of(cls, box: Box, size: Sequence[int]) -> "Position":
        return cls(box.top / size[0], box.bottom / size[0], box.left / size[1], box.right / size[1])

    @property
    def size(self) -> tuple[float, float]:
        return self.bottom - self.top, self.right - self.left

    def covered(self, size: Sequence[int]) -> Box:
        top, left = (0 if edge < SLIVER else edge for edge in (self.top, self.left))
        bottom, right = (1 if edge > 1 - SLIVER else edge for edge in (self.bottom, self.right))
        return Box(round(top * size[0]), round(bottom * size[0]), round(left * size[1]), round(right * size[1]))


WHOLE = Position(0.0, 1.0, 0.0, 1.0)


class Warp(NamedTuple):
    position: Position  # the edit's
    bend: Tensor | None = None  # how much further down and across each part of the source has moved, in shares
    moved: float | None = None  # an edge's furthest stray, in shares of a side; None if the backdrop cannot tell

    def lay(self, edit: Tensor, part: Position, size: Sequence[int]) -> Tensor:
        """The edit over that `part` of the source, at `size`."""
        needed = [round(side * own / span) for side, own, span in zip(size, self.position.size, part.size, strict=True)]
        if max(edit.shape[-2] / needed[0], edit.shape[-1] / needed[1]) > ALIASES:
            edit = resize(edit, needed, "bicubic")
        down = part.top + (torch.arange(size[0]) + 0.5) * part.size[0] / size[0]
        across = part.left + (torch.arange(size[1]) + 0.5) * part.size[1] / size[1]
        # The bend is coarse, so it is carried to each axis in turn.
        bend = torch.zeros(2, 1, 1) if self.bend is None else self.bend[0]
        rows, columns = _tent(down, bend.shape[1]), _tent(across, bend.shape[2])
        y = (rows @ bend[0] @ columns.T).add_(down[:, None] - self.position.top).mul_(2 / self.position.size[0])
        x = (rows @ bend[1] @ columns.T).add_(across - self.position.left).mul_(2 / self.position.size[1])
        # As a batch of rows, since only the items of a batch are sampled in parallel.
        grid, rows = torch.stack([x, y], -1).sub_(1)[:, None], edit.expand(size[0], -1, -1, -1)
        return F.grid_sample(rows, grid, "bicubic", "border", align_corners=False).transpose(0, 2).contiguous()


def _tent(shares: Tensor, cells: int) -> Tensor:
    """The weights by which linear interpolation reads so many cells at these shares of their span."""
    return (1 - ((shares * cells - 0.5).clamp(0, cells - 1)[:, None] - torch.arange(cells)).abs()).clamp(min=0)


def nudged(old: Tensor, new: Tensor) -> Tensor:
    """Each patch of `new`, moved to where it fits `old` best."""
    (height, width), padded = old.shape[-2:], F.pad(new, (SLACK,) * 4, "replicate")
    moves = torch.cartesian_prod(*[torch.arange(2 * SLACK + 1)] * 2)
    errors = ((padded[..., y : y + height, x : x + width] - old).abs().sum(1, keepdim=True) for y, x in moves.tolist())
    costs = blur(torch.cat([F.avg_pool2d(each, 4, ceil_mode=True) for each in errors], 1), 2)
    costs *= 1 + 0.04 * (moves - SLACK).float().norm(dim=1)[:, None, None]
    best = moves[resize(costs.argmin(1, keepdim=True).float(), (height, width), "nearest").long()[0, 0]]
    return padded[..., torch.arange(height)[:, None] + best[..., 0], torch.arange(width) + best[..., 1]]
