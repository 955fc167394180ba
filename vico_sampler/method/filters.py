"""Small filters over [batch, channels, height, width] tensors."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

CELL = 4  # pixels
RIDGE = 1e-4  # keeps a fit level in the directions that its data do not span


def resize(x: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """Antialiased and aligned on pixel centres, so that scaling down and up again shifts nothing."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    shrinking = x.shape[-2] > size[0] or x.shape[-1] > size[1]
    # The antialiased bicubic is separable, and so is the quicker one for enlarging too.
    return F.interpolate(x, tuple(size), mode=mode, antialias=mode == "bicubic" or (shrinking and mode == "bilinear"))


def cells(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, CELL)


def blur(x: Tensor, radius: int) -> Tensor:
    """A box mean, by shifted copies, which on a CPU is several times quicker than pooling."""
    for _ in range(2):
        total, places = x.clone(), torch.arange(x.shape[-1], device=x.device).clamp(max=radius)
        for shift in range(1, min(radius + 1, x.shape[-1])):
            total[..., shift:] += x[..., :-shift]
            total[..., :-shift] += x[..., shift:]
        x = total.div_(places + places.flip(0) + 1).mT
    return x


def texture(picture: Tensor) -> Tensor:
    grey = picture.mean(1, keepdim=True)
    return blur(grey, 1) - blur(grey, 3)


def dilate(x: Tensor, radius: int) -> Tensor:
    """By shifted copies, which on a CPU is many times quicker than max pooling."""
    height, width = x.shape[-2:]
    padded = F.pad(x, (radius,) * 4, value=-math.inf)
    rows = reduce(torch.maximum, padded.unfold(-2, height, 1).transpose(-1, -2).unbind(-3))
    return reduce(torch.maximum, rows.unfold(-1, width, 1).unbind(-2))


def erode(x: Tensor, radius: int) -> Tensor:
    return -dilate(-x, radius)


def close(x: Tensor, radius: int) -> Tensor:
    return erode(dilate(x, radius), radius)


def opened(x: Tensor, radius: int) -> Tensor:
    return dilate(erode(x, radius), radius)


def magnitude(x: Tensor) -> Tensor:
    return x.square().mean(1, keepdim=True).sqrt()


def keeps_hue(colour: Tensor, change: Tensor, cosine: float) -> Tensor:
    """Where the change only makes the colour lighter or darker."""
    return (change * colour).mean(1, keepdim=True).abs() > cosine * magnitude(change) * magnitude(colour)


def median(x: Tensor, where: Tensor | None = None) -> Tensor:
    """Of each channel of one item, shaped to broadcast. It is 0 if `where` holds nowhere."""
    values = x.flatten(2) if where is None else x[..., where[0, 0]]
    if not values.numel():
        return torch.zeros_like(x[..., :1, :1])
    return values.median(-1).values[..., None, None]


def hysteresis(seeds: Tensor, support: Tensor, share: float = 0.0, weights: Tensor | None = None) -> Tensor:
    """The connected parts of `support` in which seeds have more than `share` of the weight. Of one boolean item."""
    parts, _ = scipy.ndimage.label(support[0, 0].numpy(), np.ones((3, 3)))
    labels = torch.from_numpy(parts).long()
    weights = support.float() if weights is None else support * weights
    seeded, total = (labels.flatten().bincount(x.flatten()) for x in (seeds * weights, weights))
    return (seeded > share * total)[labels][None, None]


def fill_holes(mask: Tensor) -> Tensor:
    """Of one item, which comes back boolean."""
    return torch.from_numpy(scipy.ndimage.binary_fill_holes(mask[0, 0].numpy()))[None, None]


def fit_linear(x: Tensor, y: Tensor, where: Tensor, noise: float) -> Callable[[Tensor], Tensor]:
    """The affine map from x's channels to y's, in one item. By least absolute deviations: outliers pull little."""
    centre = median(x, where)
    inputs = F.pad((x - centre)[0, :, where[0, 0]].T, (0, 1), value=1.0)
    outputs = y[0, :, where[0, 0]].T
    weights = torch.ones(len(inputs), 1)
    for _ in range(3):
        weighted = (inputs * weights).T / weights.sum().clamp(min=1)
        slopes = torch.linalg.solve(weighted @ inputs + RIDGE * torch.eye(len(weighted)), weighted @ outputs)
        weights = 1 / magnitude(outputs - inputs @ slopes).clamp(min=noise)
    offset = slopes[-1] - centre.flatten() @ slopes[:-1]
    return lambda x: torch.addmm(offset[:, None], slopes[:-1].T, x[0].flatten(1)).view(1, -1, *x.shape[-2:])


def extend(values: Tensor, known: Tensor) -> Tensor:
    """A smooth field that follows `values` where `known` is 1 and carries them on where it is 0 (push-pull)."""
    total, weight = F.avg_pool2d(values * known, 2, ceil_mode=True), F.avg_pool2d(known, 2, ceil_mode=True)
    mean = total / weight.clamp(min=1e-6)
    if max(mean.shape[-2:]) > 1:
        mean = extend(mean, (2 * weight).clamp(max=1)).lerp(mean, weight)
    return resize(mean, values.shape[-2:])


def sides_for(size: Sequence[int], pixels: float) -> tuple[int, int]:
    """In the proportions of `size`, with at most about so many pixels."""
    scale = min(1.0, math.sqrt(pixels / math.prod(size)))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))
