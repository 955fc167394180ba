"""The photograph's grain, for new content that the model drew smaller and smoother."""

import math

import torch
from torch import Tensor

from ..method.filters import blur

BLOCK = 24  # pixels
BLOCKS_A_SIDE = 24  # at most; a sample is enough
FLATTEST = 0.25  # the share of blocks in which what varies is taken for grain
VISIBLE = 0.5 / 255  # just above what rounding to 8 bits leaves
TILE = 512
SAMPLES = 8


def add_grain(result: Tensor, source: Tensor, new: Tensor) -> None:
    """Bring `result` up to the grain of `source`, where `new` is 1."""
    grain, wanted = _grain(_blocks(source))
    _, present = _grain(_blocks(result)[_blocks(new).amin((1, 2, 3)) > 0.5])
    if wanted - present < VISIBLE**2:
        return
    tile = _noise_like(grain) * math.sqrt((wanted - present) / float(grain.square().mean()))
    for rows, weights in zip(result.split(TILE, -2), new.split(TILE, -2), strict=True):
        for part, weight in zip(rows.split(TILE, -1), weights.split(TILE, -1), strict=True):
            part.addcmul_(tile[:, : part.shape[-2], : part.shape[-1]], weight)


def _blocks(picture: Tensor) -> Tensor:
    """An even sample, as [blocks, channels, BLOCK, BLOCK]."""
    if min(picture.shape[-2:]) < BLOCK:
        return picture.new_empty(0, picture.shape[1], BLOCK, BLOCK)
    down, across = (max(BLOCK, side // BLOCKS_A_SIDE) for side in picture.shape[-2:])
    return picture[0].unfold(1, BLOCK, down).unfold(2, BLOCK, across).flatten(1, 2).transpose(0, 1)


def _grain(blocks: Tensor) -> tuple[Tensor, float]:
    """The finest detail of the flattest blocks, and how much of its variance is grain."""
    if not len(blocks):
        return blocks, 0.0
    smooth = blur(blocks, 2)
    fine, coarse = (x[..., 3:-3, 3:-3] for x in (blocks - smooth, smooth - blur(smooth, 3)))
    energy = (fine.square() + coarse.square()).mean((1, 2, 3))
    flattest = energy.argsort(stable=True)[: math.ceil(FLATTEST * len(blocks))]
    # Texture has at least as much at the next scale up, and grain next to nothing.
    variance = fine[flattest].square().mean() - coarse[flattest].square().mean()
    return fine[flattest], max(0.0, float(variance))


def _noise_like(grain: Tensor) -> Tensor:
    """White noise filtered by the samples has their spectrum and colour, and none of their shapes."""
    samples = grain[:: math.ceil(len(grain) / SAMPLES)]
    white = torch.randn(len(samples), 1, TILE, TILE, generator=torch.Generator().manual_seed(0))
    noise = torch.fft.irfft2((torch.fft.rfft2(samples, (TILE, TILE)) * torch.fft.rfft2(white)).sum(0))
    return noise * grain.square().mean().sqrt() / noise.std().clamp(min=1e-12)
