"""Pictures as they arrive, checked and brought to one form."""

import math
from collections.abc import Mapping, Sized

import numpy as np
import torch
from torch import Tensor

MIN_SIDE = 32
MAX_MEGAPIXELS = 256
MAX_BATCH = 512
MEGAPIXEL = 1024 * 1024  # as ComfyUI counts them
BLANK = 1.0  # what shows through a transparent pixel
OVERSHOOT = 0.5  # sharpening and resizing leave [0, 1] by less than this


def read_images(images: Tensor, name: str) -> Tensor:
    """[batch, height, width, channels] as [batch, channels, height, width], without a copy."""
    if images.ndim != 4 or not len(images) or not 1 <= images.shape[-1] <= 4:
        raise ValueError(f"{name} must be a batch of grey, RGB or RGBA pictures, not of shape {list(images.shape)}.")
    height, width = images.shape[1:3]
    if min(height, width) < MIN_SIDE:
        raise ValueError(
            f"{name} is {width}×{height}, too small to edit. Scale it to at least {MIN_SIDE} pixels a side."
        )
    images = checked_values(images.movedim(-1, 1), name)
    low, high = float(images.amin()), float(images.amax())
    if low < -OVERSHOOT or high > 1 + OVERSHOOT:
        raise ValueError(f"{name} runs from {low:.3g} to {high:.3g}, and a picture runs from 0 to 1. Scale its values.")
    return images


def checked_values(x: Tensor, name: str) -> Tensor:
    """A batch, [batch, channels, height, width], in float32 on the CPU."""
    if math.prod(x.shape[-2:]) > MAX_MEGAPIXELS * MEGAPIXEL:
        raise ValueError(f"{name} is larger than {MAX_MEGAPIXELS} megapixels. Crop it, or scale it down.")
    if len(x) > MAX_BATCH:
        raise ValueError(f"{name} holds {len(x)} items, and the limit is {MAX_BATCH}. Split the batch.")
    x = x.to("cpu", torch.float32)
    if not x.sum().isfinite():
        raise ValueError(f"{name} holds NaN or infinite values. Check the step that made it.")
    return x


def count_edits(inputs: Mapping[str, Sized]) -> int:
    """The common batch size. An input with one item serves every edit."""
    batched = [(name, len(x)) for name, x in inputs.items() if len(x) > 1]
    for name, count in batched[1:]:
        if count != batched[0][1]:
            raise ValueError(
                f"{batched[0][0]} holds {batched[0][1]} items and {name} holds {count}. "
                "Give each input one item, or the same number."
            )
    return batched[0][1] if batched else 1


def zeros(*shape: int) -> Tensor:
    """NumPy's cost nothing until they are written, and then take the system's large pages."""
    return torch.from_numpy(np.zeros(shape, np.float32))


def item(batch: Tensor, index: int) -> Tensor:
    return batch[index % len(batch)][None]


def split_alpha(picture: Tensor) -> tuple[Tensor, Tensor | None]:
    """Three colour channels, and the alpha channel if there is one."""
    channels = picture.shape[1]
    colour = picture[:, :3] if channels >= 3 else picture[:, :1].expand(-1, 3, -1, -1)
    return colour, picture[:, -1:] if channels in (2, 4) else None
