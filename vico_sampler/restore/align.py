"""Where an edit lies on its source, when a model has shifted, zoomed, cropped, padded or bent it."""

import math
from collections.abc import Sequence
from itertools import product

import numpy as np
import scipy.ndimage
import scipy.optimize
import scipy.signal
import torch
import torch.nn.functional as F
from torch import Tensor

from ..method.filters import blur, extend, magnitude, median, resize, sides_for
from ..pictures.framing import Box
from .drift import MOST_DRIFT
from .warp import WHOLE, Position, Warp

COARSE = 96  # the side of a square with the area at which all zooms and shifts are tried
ZOOMS = [1.025**step for step in range(-10, 11)]
SIDE = 448  # likewise, at which the best is refined; the pixels below are at this size
TILE = 40
FEWEST_TILES = 5  # a side, to tell a zoom from a shift
REACH = 14  # pixels of shift that are searched, and as many again of zoom at the picture's edge
FAINTEST = 0.001  # detail weaker than this is not raised to the level of the rest
PLAIN = 0.004
POINTS = 10_000
OUTLIER = 0.5  # of the detail's spread
BEYOND_CHANCE = 22  # a correlation times the root of the number of pixels
RELATED = 14  # likewise, of the coarse detail; other scenes reach 8
SURE = 0.4  # the correlation from which a part is taken to have moved


def align(source: Tensor, edit: Tensor) -> Warp | None:
    """None if the two do not show the same scene."""
    framings, source_pixels = _framings(source.shape[-2:], edit.shape[-2:]), math.prod(source.shape[-2:])
    pixels = min(SIDE**2, source_pixels, math.prod(edit.shape[-2:]))
    size = [max(FEWEST_TILES * TILE, round(side * math.sqrt(pixels / source_pixels))) for side in source.shape[-2:]]
    chance = BEYOND_CHANCE * math.sqrt(math.prod(size) / pixels)  # enlarging adds no evidence
    source, edit = resize(source, size), resize(edit, sides_for(edit.shape[-2:], math.prod(size) * 2))
    likeness, guess = _best_guess(source, edit, framings)
    tried = []
    for start in (guess, *framings):
        tried.append(_refined(source, edit, start))
        if tried[-1][0] > chance:
            break
    else:
        plain, framing = max((_plain_in_both(source, edit, framing), framing) for framing in framings)
        if plain > 0.5:  # all that agrees may be an old subject's outline with a new one's
            return Warp(framing)
    overall, where_any, position = max(tried)
    if max(overall, where_any) < chance and likeness < RELATED:
        return next((Warp(framing) for framing in framings if _subject_kept(source, edit, framing) > 0.5), None)
    moved = min(max(abs(found - even) for found, even in zip(position, each, strict=True)) for each in framings)
    return Warp(position, _bend(source, edit, position) if overall > chance else None, moved)


def _framings(source: Sequence[int], edit: Sequence[int]) -> list[Position]:
    """A picture reaches a model's proportions by being stretched, or cropped or padded about its centre."""
    wider = (edit[1] / edit[0]) / (source[1] / source[0])
    sizes = [(1, 1)] if abs(wider - 1) < 0.01 else [(1, 1), (1 / wider, 1), (1, wider)]
    return [Position((1 - height) / 2, (1 + height) / 2, (1 - width) / 2, (1 + width) / 2) for height, width in sizes]


def _best_guess(source: Tensor, edit: Tensor, framings: list[Position]) -> tuple[float, Position]:
    """Of every framing at every zoom and shift, the one whose coarse detail agrees furthest beyond chance."""
    size = sides_for(source.shape[-2:], COARSE**2)
    fixed, grey, guesses = _detail(resize(source, size)), edit.mean(1, keepdim=True), []
    grey = resize(grey, sides_for(grey.shape[-2:], (3 * COARSE) ** 2))
    for framing, zoom in product(framings, ZOOMS):
        own = [max(1, round(side * share * zoom)) for side, share in zip(size, framing.size, strict=True)]
        sums = scipy.signal.correlate(fixed, _detail(resize(grey, own)), method="fft")
        overlap = np.outer(*(np.convolve(np.ones(a), np.ones(b)) for a, b in zip(size, own, strict=True)))
        scores = sums / np.sqrt(overlap) * (overlap > overlap.max() / 2)
        bottom, right = (int(index) + 1 for index in np.unravel_index(scores.argmax(), scores.shape))
        guesses.append((float(scores.max()), Position.of(Box(bottom - own[0], bottom, right - own[1], right), size)))
    return max(guesses)


def _refined(source: Tensor, edit: Tensor, start: Position) -> tuple[float, float, Position]:
    """The best position near `start`, after how far its fine detail agrees: overall, and where there is any."""
    size = source.shape[-2:]
    box = start.covered(size)
    if min(box.size) < TILE:
        return 0.0, 0.0, start
    fixed, moving = _detail(box.of(source)), _detail(Warp(start).lay(edit, Position.of(box, size), box.size))
    motion = _refine(fixed, moving, _search(fixed, moving))
    edges = []
    for ends, first, length, side, (shift, zoom) in zip(
        (start[:2], start[2:]), box[::2], box.size, size, motion.T, strict=True
    ):
        centre = first + length / 2
        edges += [float(centre + (end * side - centre - shift) / (1 + 2 * zoom / length)) / side for end in ends]
    return *_agreement(fixed, moving, motion), Position(*edges)


def _bend(source: Tensor, edit: Tensor, position: Position) -> Tensor:
    """How much further each part has moved: where its detail agrees best, carried smoothly over where none does."""
    size, reach = [side // 2 for side in source.shape[-2:]], REACH // 2
    fixed, moving = (
        torch.from_numpy(_detail(x)) for x in (resize(source, size), Warp(position).lay(edit, WHOLE, size))
    )
    shifted = F.pad(moving, (reach,) * 4).unfold(0, size[0], 1).unfold(1, size[1], 1)
    votes = blur(torch.cat([F.avg_pool2d(row * fixed, TILE // 5) for row in shifted])[None], 2)
    steps = torch.cartesian_prod(*[torch.arange(-reach, reach + 1.0)] * 2).T[..., None, None]
    # Along a straight edge or a lattice many shifts agree alike, and the shortest is right.
    best, index = (votes - 0.02 * steps.norm(dim=0)).max(1, keepdim=True)
    near = (steps - steps[:, index[0, 0], 0, 0][:, None]).abs().amax(0) <= 1
    weights = near * (8 * votes[0]).exp()
    moves = ((steps * weights).sum(1) / weights.sum(0))[None]
    sure = best.gt(SURE).float()
    smooth = blur(blur(moves.lerp(extend(moves, sure), 1 - sure), 1), 2)
    # What is left within the estimate's own error would only blur the edit.
    return F.softshrink(smooth, 0.25) / torch.tensor(size).view(2, 1, 1)


def _detail(picture: Tensor) -> np.ndarray:
    """At even contrast, so that a tint changes nothing, and a bold new subject weighs no more than a faint wall."""
    fine = _fine(picture)
    return (fine / (blur(fine.square(), 4) + FAINTEST**2).sqrt())[0, 0].numpy()


def _fine(picture: Tensor) -> Tensor:
    grey = picture.mean(1, keepdim=True)
    return grey - blur(blur(grey, 1), 1)


def _plain_in_both(source: Tensor, edit: Tensor, framing: Position) -> float:
    """The share of the picture that has no detail in either, and the same colour but for a drift."""
    laid = Warp(framing).lay(edit, WHOLE, source.shape[-2:])
    plain = blur(_fine(source).abs().maximum(_fine(laid).abs()), 4) < PLAIN
    drift = median(laid - source, plain).clamp(-MOST_DRIFT, MOST_DRIFT)
    return float((plain & (magnitude(laid - source - drift) < 0.01)).float().mean())


def _subject_kept(source: Tensor, edit: Tensor, framing: Position) -> float:
    """The share of what stands out in the source that keeps its colour, as a plain product does on a new ground."""
    subject = magnitude(source - median(source)) > 2 * MOST_DRIFT
    kept = magnitude(Warp(framing).lay(edit, WHOLE, source.shape[-2:]) - source) < MOST_DRIFT
    return float((subject & kept).sum() / subject.sum().clamp(min=1))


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


def _agreement(fixed: np.ndarray, moving: np.ndarray, motion: np.ndarray) -> tuple[float, float]:
    there = _moved(np.indices(fixed.shape).reshape(2, -1), motion, fixed.shape)
    products = scipy.ndimage.map_coordinates(moving, there, order=1) * fixed.flatten()
    return float(products.sum()) / math.sqrt(fixed.size), float(products.sum() / (np.linalg.norm(products) + 1e-9))


def _moved(points: np.ndarray, motion: np.ndarray, size: Sequence[int]) -> np.ndarray:
    shift, zoom = motion[..., None]
    return points + shift + zoom * _from_centre(points, np.array(size)[:, None])


def _from_centre(pixels: np.ndarray, side: int | np.ndarray) -> np.ndarray:
    return (2 * pixels + 1) / side - 1
