"""What the whole photograph has in common, and new content must share: its sensor's grain, or its lack of colour."""

import math
from collections.abc import Callable

import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from ..method.filters import blur, cells, close, magnitude, resize
from ..pictures.framing import Box
from .change import Change

BLOCK = 32  # pixels
FLATTEST = 0.1  # the share of blocks in which what varies may be grain
VISIBLE = 0.5 / 255  # just above what rounding to 8 bits leaves
TILE = 512
COLOURED = 0.025
FREQUENCIES = torch.stack(torch.meshgrid([torch.arange(BLOCK) / BLOCK - 0.5] * 2, indexing="ij"))
AXES = F.normalize(torch.tensor([[1.0, 1, 1], [1, -1, 0], [1, 1, -2]]))  # grey grain lies along the first alone


def grain_of(source: Tensor, scale: float, width: int) -> Callable[[Box], Tensor]:
    """Its grain for any strip of that `width`, in what is too fine to be drawn at `scale`."""
    power = _spectrum(source[0, :3]) * (FREQUENCIES.abs().amax(0) > scale / 2)
    if power.mean() < VISIBLE**2:
        return lambda strip: torch.zeros(())
    white = torch.fft.fft2(torch.randn(1, 3, TILE, TILE, generator=torch.Generator().manual_seed(0)))
    noise = torch.fft.ifft2(white * torch.fft.ifftshift(resize(power, (TILE, TILE)).sqrt(), (2, 3))).real
    band = torch.einsum("kc,bkhw->bchw", AXES, noise)[..., torch.arange(width) % TILE]
    return lambda strip: band[..., torch.arange(strip.top, strip.bottom) % TILE, :]


def kept_grey(layer: Tensor, source: Tensor, change: Change) -> Tensor:
    """In a grey `source`, only new content and what is plainly coloured have colour."""
    if cells(source).diff(dim=1).abs().max() > 2 / 255:
        return layer
    colour = magnitude(blur(change.after - change.after.mean(1, keepdim=True), 2))
    coloured = (colour * (1 + change.new_content) > COLOURED).float()
    return layer.mean(1, keepdim=True).lerp(layer, blur(close(coloured, 8), 1))


def _spectrum(picture: Tensor) -> Tensor:
    """The grain's power at each frequency. Grain is in the flattest parts too, has no period, and is finest of all."""
    down, across = (max(BLOCK, side // 24) for side in picture.shape[-2:])  # an even sample is enough
    blocks = picture.unfold(1, BLOCK, down).unfold(2, BLOCK, across).flatten(1, 2).transpose(0, 1)
    flattest = blocks[blocks.var((2, 3)).sum(1).argsort(stable=True)[: math.ceil(FLATTEST * len(blocks))]]
    window = torch.outer(*[torch.hann_window(BLOCK)] * 2)
    windowed = torch.einsum("kc,bchw->bkhw", AXES, flattest - flattest.mean((2, 3), keepdim=True)) * window
    power = torch.fft.fftshift(torch.fft.fft2(windowed).abs().square().mean(0) / window.square().sum(), (1, 2))
    power = torch.from_numpy(scipy.ndimage.median_filter(power.numpy(), (1, 7, 7), mode="wrap"))[None]
    fine = power * (FREQUENCIES.norm(dim=0) >= 1 / 8)
    return fine * (1 - ((power - fine).sum() / fine.sum().clamp(min=1e-12)).square()).clamp(min=0)
