"""Small filters over [batch, channels, height, width] tensors."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def resize(x: Tensor, size: Sequence[int], mode: str = "bilinear") -> Tensor:
    """Antialiased and aligned on pixel centres, so that scaling down and up again shifts nothing."""
    if tuple(x.shape[-2:]) == tuple(size):
        return x
    shrinking = x.shape[-2] > size[0] or x.shape[-1] > size[1]
    # The antialiased bicubic is separable, and so is the quicker one for enlarging too.
    return F.interpolate(x, tuple(size), mode=mode, antialias=mode == "bicubic" or (shrinking and mode == "bilinear"))


def blur(x: Tensor, radius: int) -> Tensor:
    return F.avg_pool2d(x, 2 * radius + 1, 1, radius, count_include_pad=False)


def dilate(x: Tensor, radius: int) -> Tensor:
    return F.max_pool2d(x, 2 * radius + 1, 1, radius)


def erode(x: Tensor, radius: int) -> Tensor:
    return -dilate(-x, radius)


def median(x: Tensor) -> Tensor:
    """The median of each channel of each item, shaped to broadcast."""
    # torch.median along an axis is missing or slow on some devices; sorting works on all.
    values = x.flatten(2).sort().values
    return values[..., values.shape[-1] // 2, None, None]


def extend(values: Tensor, known: Tensor) -> Tensor:
    """A smooth field that follows `values` where `known` is 1 and carries them on where it is 0 (push-pull)."""
    total, weight = F.avg_pool2d(values * known, 2, ceil_mode=True), F.avg_pool2d(known, 2, ceil_mode=True)
    mean = total / weight.clamp(min=1e-6)
    if max(mean.shape[-2:]) > 1:
        mean = extend(mean, (2 * weight).clamp(max=1)).lerp(mean, weight)
    return resize(mean, values.shape[-2:])
