"""IMAGE and MASK inputs, checked and brought to one form."""

import math

import torch
from torch import Tensor

from ..filters import resize

MIN_SIDE = 32
MAX_MEGAPIXELS = 256
MAX_BATCH = 512
MAX_TOTAL_MEGAPIXELS = 2048  # of a run's results: 32 GiB with their masks
MEGAPIXEL = 1024 * 1024  # as ComfyUI counts them
BLANK = 1.0  # what shows through a transparent pixel


def read_images(images: Tensor, name: str) -> Tensor:
    """[batch, height, width, channels] as [batch, channels, height, width], without a copy."""
    if images.ndim != 4 or not len(images) or not 1 <= images.shape[-1] <= 4:
        raise ValueError(f"{name} must be a batch of grey, RGB or RGBA pictures, not of shape {list(images.shape)}.")
    height, width = images.shape[1:3]
    if min(height, width) < MIN_SIDE:
        raise ValueError(
            f"{name} is {width}×{height}, too small to edit. Scale it to at least {MIN_SIDE} pixels a side."
        )
    return _checked(images, height * width, name).movedim(-1, 1)


def read_masks(masks: Tensor | None, name: str) -> Tensor | None:
    """[batch, 1, height, width], or None if nothing was drawn: LoadImage gives zeros for a picture without a mask."""
    if masks is None:
        return None
    masks = _checked(masks.reshape(-1, 1, *masks.shape[-2:]), math.prod(masks.shape[-2:]), name)
    return masks if masks.max() > 0 else None


def _checked(x: Tensor, pixels: int, name: str) -> Tensor:
    if pixels > MAX_MEGAPIXELS * MEGAPIXEL:
        raise ValueError(f"{name} is larger than {MAX_MEGAPIXELS} megapixels. Crop it, or scale it down.")
    if len(x) > MAX_BATCH:
        raise ValueError(f"{name} holds {len(x)} items, and the limit is {MAX_BATCH}. Split the batch.")
    x = x.to("cpu", torch.float32)
    if not x.sum().isfinite():
        raise ValueError(f"{name} holds NaN or infinite values. Check the step that made it.")
    return x


def count_edits(inputs: dict[str, Tensor | None]) -> int:
    """The common batch size. An input with one item serves every edit."""
    counts = {name: len(x) for name, x in inputs.items() if x is not None}
    batched = {name: count for name, count in counts.items() if count > 1}
    if len(set(batched.values())) > 1:
        found = " and ".join(f"{name} holds {count}" for name, count in batched.items())
        raise ValueError(f"Batch counts disagree: {found}. Give each input one item, or the same number.")
    return max(counts.values())


def check_total(images: Tensor, edits: int) -> None:
    if edits * math.prod(images.shape[-2:]) > MAX_TOTAL_MEGAPIXELS * MEGAPIXEL:
        raise ValueError(
            f"image: {edits} results of this size exceed {MAX_TOTAL_MEGAPIXELS} megapixels. Split the batch."
        )


def item(batch: Tensor, index: int) -> Tensor:
    return batch[index % len(batch)][None]


def mask_item(masks: Tensor | None, index: int, size: torch.Size) -> Tensor | None:
    """One mask at the picture's size, or None if this one is blank."""
    if masks is None or item(masks, index).max() <= 0:
        return None
    mask = item(masks, index).clamp(0, 1)
    # Interpolation would let the edit out past a hard edge.
    return mask if mask.shape[-2:] == size else resize(mask, size) * resize(mask, size, "nearest-exact").gt(0)


def allowed_areas(masks: Tensor | None) -> Tensor | None:
    """A batch of masks at their own size, with 1 wherever the edit may happen."""
    masks = read_masks(masks, "mask")
    if masks is None:
        return None
    items = [mask_item(masks, index, masks.shape[-2:]) for index in range(len(masks))]
    return torch.cat([torch.ones_like(masks[:1]) if mask is None else mask for mask in items])


def split_alpha(picture: Tensor) -> tuple[Tensor, Tensor | None]:
    """Three colour channels, and the alpha channel if there is one."""
    channels = picture.shape[1]
    colour = picture[:, :3] if channels >= 3 else picture[:, :1].expand(-1, 3, -1, -1)
    return colour, picture[:, -1:] if channels in (2, 4) else None
