"""The pairs. Pictures are [1, channels, height, width] in [0, 1]."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

FOLDER = Path(__file__).parent / "pairs"
PAIRS = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())
HELD_OUT = ["small-subject", "white-swap"]  # keep these out of any tuning

type Drift = Callable[[Tensor, int], Tensor]  # a picture and a seed


class Pair(NamedTuple):
    before: Tensor
    after: Tensor
    old: Tensor  # each subject's outline
    new: Tensor

    @property
    def subjects(self) -> Tensor:
        return self.old.maximum(self.new)

    def map(self, change: Callable[[Tensor], Tensor]) -> "Pair":
        return Pair(*map(change, self))

    def resized(self, size: tuple[int, int]) -> "Pair":
        return self.map(lambda x: F.interpolate(x, size, mode="bicubic", antialias=True).clamp(0, 1))


def load_pair(name: str) -> Pair:
    files = ("before.jpg", "after.jpg", "before_subject.png", "after_subject.png")
    pixels = (np.atleast_3d(np.array(Image.open(FOLDER / name / file))) for file in files)
    return Pair(*(torch.from_numpy(x).movedim(-1, 0)[None] / 255 for x in pixels))


def grainy(pair: Pair, levels: float = 5.0) -> Pair:
    """With the same sensor noise in both pictures."""
    noise = levels / 255 * torch.randn(pair.before.shape, generator=torch.Generator().manual_seed(0))
    return pair._replace(before=(pair.before + noise).clamp(0, 1), after=(pair.after + noise).clamp(0, 1))


def with_mistake(pair: Pair) -> Pair:
    """As if the model had also recoloured something in the top left corner."""
    height, width = pair.after.shape[-2:]
    after = pair.after.clone()
    corner = after[..., height // 32 : height // 8, width // 32 : width // 8]
    corner.lerp_(torch.tensor([0.1, 0.8, 0.2]).view(1, 3, 1, 1), 0.6)
    return pair._replace(after=after)


def drifted(picture: Tensor, seed: int = 0) -> Tensor:
    """A tint, an uneven exposure, and fine texture that has moved a little: about 35 dB, as real models add."""
    rng, size = torch.Generator().manual_seed(seed), picture.shape[-2:]

    def field(channels: int, cells: int) -> Tensor:
        return F.interpolate(torch.randn(1, channels, cells, cells, generator=rng), size, mode="bicubic")

    grid = F.affine_grid(torch.eye(2, 3)[None], picture.shape, align_corners=False)
    moved = F.grid_sample(picture, grid + field(2, 12).movedim(1, -1) * 0.6 / max(size), "bicubic", "border", False)
    return (moved * (1 + 0.015 * field(1, 3)) + 0.012 * torch.randn(1, 3, 1, 1, generator=rng)).clamp(0, 1)


def redrawn(picture: Tensor, seed: int = 0) -> Tensor:
    """Drifted, and with its fine texture drawn anew: each thing keeps its place, colour and coarse shape."""
    rng, size = torch.Generator().manual_seed(seed), picture.shape[-2:]

    def coarse(x: Tensor) -> Tensor:
        return F.interpolate(F.interpolate(x, (112, 144), mode="bilinear", antialias=True), size, mode="bicubic")

    jitter = F.interpolate(torch.randn(1, 2, 150, 190, generator=rng), size, mode="bicubic").movedim(1, -1)
    grid = F.affine_grid(torch.eye(2, 3)[None], picture.shape, align_corners=False)
    shaken = F.grid_sample(picture, grid + 0.004 * jitter, "bicubic", "border", False)
    return drifted(shaken - coarse(shaken) + coarse(picture), seed)
