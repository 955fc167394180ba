"""Where an edit lies on its source, when a model has shifted, zoomed, cropped or resized it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.optimize
import scipy.signal
import torch
import torch.nn.functional as F
from torch import Tensor

from ..method.filters import blur, magnitude, median, resize
from ..pictures.framing import Box
from .change import FAINT, PLAIN

SIDE = 448  # of a square with the area at which pictures are compared; the pixels below are at this size
TILE = 40
FEWEST_TILES = 5  # a side, to tell a zoom from a shift
REACH = 20  # pixels of shift that are searched, and as many again of zoom at the picture's edge
FAINTEST = 0.001  # detail weaker than this is not raised to the level of the rest
SAME_SHAPE = 0.01
SLIVER = 0.002  # of a side: an edit that stops so near the edge is carried on to it
ALIASES = 1.2  # the reduction beyond which sampling needs a filter
POINTS = 20_000
OUTLIER = 0.5  # of the detail's spread
BEYOND_CHANCE = 22  # a correlation times the root of the number of pixels
MOSTLY_PLAIN = 0.5  # of the picture
MOST_TINT = 0.08  # a typical difference above this is the edit itself


class Position(NamedTuple):
    """The edit's edges, in shares of the source's height and width."""

    top: float = 0.0
    bottom: float = 1.0
    left: float = 0.0
    right: float = 1.0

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

    def within(self, box: Box, size: Sequence[int]) -> "Position":
        """In shares of `box`, which is a part of a source of `size`."""
        rows = ((edge * size[0] - box.top) / box.size[0] for edge in (self.top, self.bottom))
        columns = ((edge * size[1] - box.left) / box.size[1] for edge in (self.left, self.right))
        return Position(*rows, *columns)

    def lay(self, edit: Tensor, size: Sequence[int], mode: str = "bicubic") -> Tensor:
        """The edit in its place, on a source of `size`."""
        height, width = self.size
        needed = round(size[0] * height), round(size[1] * width)
        if max(edit.shape[-2] / needed[0], edit.shape[-1] / needed[1]) > ALIASES:
            edit = resize(edit, needed, mode)
        down = ((torch.arange(size[0]) + 0.5) / size[0] - self.top) * 2 / height - 1
        across = ((torch.arange(size[1]) + 0.5) / size[1] - self.left) * 2 / width - 1
        grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)[None]
        return F.grid_sample(edit, grid, mode, "border", align_corners=False)


class Match(NamedTuple):
    position: Position
    moved: float | None  # an edge's furthest stray, in shares of a side; None if the backdrop is too plain to tell


def align(source: Tensor, edit: Tensor) -> Match | None:
    """None if the two do not show the same scene."""
    framings, source_pixels = _framings(source.shape[-2:], edit.shape[-2:]), math.prod(source.shape[-2:])
    pixels = min(SIDE**2, source_pixels, math.prod(edit.shape[-2:]))
    size = [max(FEWEST_TILES * TILE, round(side * math.sqrt(pixels / source_pixels))) for side in source.shape[-2:]]
    enlargement = math.sqrt(math.prod(size) / pixels)  # which adds no evidence
    source, edit = resize(source, size), resize(edit, size)
    agreements, plain = {}, {}
    for framing in framings:
        box = framing.covered(size)
        if min(box.size) < TILE:
            continue
        before, after = box.of(source), resize(edit, box.size, "bicubic")
        fixed, moving = _detail(before), _detail(after)
        motion = _refine(fixed, moving, _search(fixed, moving))
        position = _placed(box, size, motion)
        moved = max(abs(found - expected) for found, expected in zip(position, framing, strict=True))
        agreements[Match(position, moved)] = _agreement(fixed, moving, motion) / enlargement
        plain[Match(framing, None)] = _plain_in_both(before, after)
    if max(agreements.values()) > BEYOND_CHANCE:
        return max(agreements, key=agreements.__getitem__)
    if max(plain.values()) > MOSTLY_PLAIN:
        return max(plain, key=plain.__getitem__)
    return None


def _framings(source: Sequence[int], edit: Sequence[int]) -> list[Position]:
    """A picture reaches a model's proportions by being stretched, or by being cropped about its centre."""
    wider = (edit[1] / edit[0]) / (source[1] / source[0])
    if abs(wider - 1) < SAME_SHAPE:
        return [Position()]
    height, width = min(1, 1 / wider), min(1, wider)
    return [Position(), Position((1 - height) / 2, (1 + height) / 2, (1 - width) / 2, (1 + width) / 2)]


def _detail(picture: Tensor) -> np.ndarray:
    """At even contrast, so that a tint changes nothing, and a bold new subject weighs no more than a faint wall."""
    fine = _fine(picture)
    return (fine / (blur(fine.square(), 4) + FAINTEST**2).sqrt())[0, 0].numpy()


def _fine(picture: Tensor) -> Tensor:
    grey = picture.mean(1, keepdim=True)
    return grey - blur(blur(grey, 1), 1)


def _plain_in_both(before: Tensor, after: Tensor) -> float:
    """The share of the picture that has no detail in either, and the same colour but for a tint."""
    plain = blur(_fine(before).abs().maximum(_fine(after).abs()), 4) < PLAIN
    tint = median(after - before, plain).clamp(-MOST_TINT, MOST_TINT)
    return float((plain & (magnitude(after - before - tint) < FAINT)).float().mean())


def _search(fixed: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Each tile votes with its correlation at every offset, so that tiles too faint to be placed alone still count.

    The result is how far the source's detail has moved, as [centre, more at the far edge] by [down, across].
    """
    windows = np.lib.stride_tricks.sliding_window_view
    tiles = windows(fixed, (TILE, TILE))[::TILE, ::TILE]
    surroundings = windows(np.pad(moving, 2 * REACH), (TILE + 4 * REACH,) * 2)[::TILE, ::TILE]
    votes = scipy.signal.fftconvolve(surroundings, tiles[..., ::-1, ::-1], "valid", axes=(2, 3))
    votes = _along(_along(votes, fixed.shape[0]).transpose(1, 0, 3, 2), fixed.shape[1])
    zoom_across, zoom_down, across, down = np.unravel_index(votes.argmax(), votes.shape)
    return np.array([[down, across], [zoom_down, zoom_across]], dtype=float) - REACH


def _along(votes: np.ndarray, side: int) -> np.ndarray:
    """Sums over the tiles of one axis: [tiles, any, offsets, any] becomes [zooms, any, shifts, any]."""
    centres = _from_centre(TILE * np.arange(len(votes)) + (TILE - 1) / 2, side)
    sums = []
    for zoom in range(-REACH, REACH + 1):
        starts = REACH + np.rint(zoom * centres).astype(int)
        sums.append(sum(tile[:, start : start + 2 * REACH + 1] for tile, start in zip(votes, starts, strict=True)))
    return np.stack(sums)


def _refine(fixed: np.ndarray, moving: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """To a fraction of a pixel."""
    points = np.random.default_rng(0).integers(0, fixed.shape, (POINTS, 2)).T
    spline = scipy.ndimage.spline_filter(moving)

    def errors(step: np.ndarray) -> np.ndarray:
        there = _moved(points, motion + step.reshape(2, 2), fixed.shape)
        return scipy.ndimage.map_coordinates(spline, there, prefilter=False, mode="mirror") - fixed[tuple(points)]

    fit = scipy.optimize.least_squares(errors, np.zeros(4), loss="cauchy", f_scale=OUTLIER, ftol=1e-5, max_nfev=10)
    return motion + fit.x.reshape(2, 2)


def _agreement(fixed: np.ndarray, moving: np.ndarray, motion: np.ndarray) -> float:
    """Scaled so that chance gives about the same at any size."""
    there = _moved(np.indices(fixed.shape).reshape(2, -1), motion, fixed.shape)
    moved = scipy.ndimage.map_coordinates(moving, there, order=1)
    return float(moved @ fixed.flatten()) / math.sqrt(fixed.size)


def _moved(points: np.ndarray, motion: np.ndarray, size: Sequence[int]) -> np.ndarray:
    shift, zoom = motion[..., None]
    return points + shift + zoom * _from_centre(points, np.array(size)[:, None])


def _from_centre(pixels: np.ndarray, side: int | np.ndarray) -> np.ndarray:
    return (2 * pixels + 1) / side - 1


def _placed(box: Box, size: Sequence[int], motion: np.ndarray) -> Position:
    edges = []
    for start, length, side, (shift, zoom) in zip((box.top, box.left), box.size, size, motion.T, strict=True):
        half = length / 2
        edges += [float(start + half + (end - shift) / (1 + zoom / half)) / side for end in (-half, half)]
    return Position(*edges)
