"""The one place that reads masks. Painted means painted: a mask's level says nothing, and specks do not count."""

import math
from dataclasses import dataclass

import scipy.ndimage
import torch
from torch import Tensor

from ..method.filters import dilate, erode, hysteresis, opened, resize
from .batches import checked_values
from .framing import bounds

NEARLY_BLACK = 0.04
PAINTED = 0.2  # of a mask's highest level
SPECK_SHARE = 0.01  # of the largest island's area
SPECK_SIDE = 1 / 128  # of the mask's, and at least 3 pixels
MOST_TRANSPARENT = 0.25  # of a picture with rounded corners; a circle leaves 0.21
FRINGE = 2  # pixels of antialiasing
TRANSPARENT = 0.95  # a brush stays below this, unless it is set to cover
PLACEHOLDER = (64, 64)  # the size of the blank mask that stands for none
THINNEST = 7  # working pixels: about one cell of the latent
EVEN = 0.05  # how near to half of the border each side must hold, for neither to be the backdrop
SAME_ASPECT = 0.05


@dataclass(frozen=True)
class Areas:
    """Where each edit may happen, or may not."""

    name: str
    painted: Tensor | None  # boolean, [batch, 1, height, width]; None if nothing is painted
    blank: bool = False  # a real mask came, with nothing on it
    transparency: Tensor | None = None  # the part of it that is a picture's transparent corners

    def at(self, index: int, size: tuple[int, ...]) -> Tensor | None:
        return None if self.painted is None else fit_mask(self.painted[index % len(self.painted)], size, self.name)

    def stretched(self, size: tuple[int, ...]) -> bool:
        return self.painted is not None and not same_proportions(self.painted.shape, size)


def read_areas(masks: Tensor | None, name: str) -> Areas:
    if masks is None:
        return Areas(name, None)
    masks = _as_batch(masks, name)
    areas, corners = [], []
    for mask in masks.split(1):
        painted = _painted(mask)
        corners.append(_transparent_corners(painted))
        areas.append(_without_specks(painted if corners[-1] is None else painted & ~corners[-1]))
    blank = [index for index, area in enumerate(areas) if not area.any()]
    if 0 < len(blank) < len(areas):
        raise ValueError(
            f"{name} is blank in item {blank[0] + 1}. Paint it, remove it, or fill it with white to edit anywhere."
        )
    transparency = None
    if any(corner is not None for corner in corners):
        places = [torch.zeros_like(areas[0]) if corner is None else corner for corner in corners]
        transparency = masks.clamp(0, 1) * torch.cat(places)
    if blank:
        return Areas(name, None, transparency is None and masks.shape[-2:] != PLACEHOLDER, transparency)
    return Areas(name, torch.cat(areas), transparency=transparency)


def read_protected(masks: Tensor | None) -> Areas:
    """Every mark counts, however small, and a blank item protects nothing."""
    painted = None if masks is None else torch.cat([_painted(mask) for mask in _as_batch(masks, "protect").split(1)])
    return Areas("protect", painted if painted is not None and painted.any() else None)


@dataclass(frozen=True)
class Outline:
    """The subject of one reference."""

    subject: Tensor  # boolean, [1, 1, height, width]
    guessed: bool  # neither side held the picture's border


def read_outlines(masks: Tensor | None, name: str, invert: bool) -> list[Outline | None]:
    """None for a blank mask. The side that holds the border is the backdrop; `invert` decides where neither does."""
    return [] if masks is None else [_outline(mask, name, invert) for mask in _as_batch(masks, name).split(1)]


def _outline(mask: Tensor, name: str, invert: bool) -> Outline | None:
    painted = _painted(mask)
    if _corners(mask).gt(TRANSPARENT).sum() > 2:  # a cut-out, so any stroke that was added lies on its subject
        strokes = painted & (mask < TRANSPARENT)
        painted &= opened(strokes.float(), FRINGE) == 0
    if not painted.any():
        return None
    corners = int(_corners(painted).sum())
    border = float(torch.cat([painted[..., [0, -1], :].flatten(), painted[..., [0, -1]].flatten()]).float().mean())
    guessed = bool(painted.all()) or (corners == 2 and abs(border - 0.5) < EVEN)
    white_holds_border = corners > 2 or (corners == 2 and border > 0.5)
    white_is_backdrop = invert if guessed else white_holds_border
    subject = _without_specks(~painted if white_is_backdrop else painted)
    if not subject.any() or min(bounds(subject).size) < THINNEST:
        raise ValueError(f"{name} leaves no subject. Paint over the whole subject, or leave {name} unconnected.")
    return Outline(subject, guessed and not painted.all())


def fit_mask(painted: Tensor, size: tuple[int, ...], name: str) -> Tensor:
    """One mask at a picture's size, as [1, 1, height, width] from 0 to 1."""
    mask = painted.view(1, 1, *painted.shape[-2:]).float()
    if abs(_aspect(size)) > SAME_ASPECT > abs(_aspect(mask.shape) + _aspect(size)):
        raise ValueError(
            f"{name} is {mask.shape[-1]}×{mask.shape[-2]} and its picture is {size[1]}×{size[0]}, so one is turned by "
            "90°. Rotate one of them, or paint the mask again."
        )
    if mask.shape[-2:] == tuple(size):
        return mask
    # Interpolation would let the edit out past a hard edge.
    return resize(mask, size) * resize(mask, size, "nearest-exact")


def check_thickness(mask: Tensor, name: str) -> None:
    """`mask` is at the working size."""
    if not erode(mask.gt(0.5).float(), THINNEST // 2).any():
        raise ValueError(
            f"{name} marks only a speck or a thin line, which the model cannot draw in. Paint over the whole area. "
            "If you painted nothing, it is the picture's transparency, so leave it unconnected."
        )


def _as_batch(masks: Tensor, name: str) -> Tensor:
    shape = list(masks.shape)
    if masks.ndim > 2 and masks.shape[-1] == 1:  # a channel axis, as pictures have
        masks = masks.squeeze(-1)
    if masks.ndim == 4:
        masks = masks.squeeze(1)
    if masks.ndim not in (2, 3):
        raise ValueError(f"{name} has shape {shape}, which is not a mask's. Give it one channel.")
    if not masks.numel():
        raise ValueError(f"{name} holds no mask. Whatever made it found nothing, so check that, or paint one.")
    return checked_values(masks.reshape(-1, 1, *masks.shape[-2:]), name)


def _painted(mask: Tensor) -> Tensor:
    return mask > max(NEARLY_BLACK, PAINTED * float(mask.max()))


def _corners(mask: Tensor) -> Tensor:
    return mask[..., [0, -1], :][..., [0, -1]]


def _transparent_corners(painted: Tensor) -> Tensor | None:
    """A picture's transparency arrives as its mask. Nobody paints all four corners alike, and little else."""
    if not _corners(painted).all():
        return None
    seeds = torch.zeros_like(painted)
    seeds[..., [0, 0, -1, -1], [0, -1, 0, -1]] = True
    corners = hysteresis(seeds, painted & painted.flip(-1) & painted.flip(-2) & painted.flip(-1, -2))
    if corners.sum() > MOST_TRANSPARENT * corners.numel():
        return None
    return dilate(corners.float(), FRINGE).bool()


def _without_specks(painted: Tensor) -> Tensor:
    if not painted.any():
        return painted
    part = bounds(painted).of(painted)[0, 0]
    islands, count = scipy.ndimage.label(part.numpy(), torch.ones(3, 3))
    if count > 1:
        areas = torch.from_numpy(islands).flatten().bincount()
        speck = min(SPECK_SHARE * float(areas[1:].max()), max(3, SPECK_SIDE * max(painted.shape)) ** 2)
        part &= torch.from_numpy((areas > speck).numpy()[islands])
    return painted


def same_proportions(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return abs(_aspect(a) - _aspect(b)) <= SAME_ASPECT


def _aspect(size: tuple[int, ...]) -> float:
    return math.log(size[-1] / size[-2])
