"""Where the edit is, without words: what departs from the source, with its shadows and reflections."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from .filters import blur, erode, fill_holes, hysteresis, keeps_hue, magnitude, median, resize
from .presets import HIGH_NOISE

SUBJECT = 0.35  # of the largest departure: from here on, a cell is wholly a subject's
SHARPER = 3  # a power, which leaves little of what is only partly a subject's
CORE_FLOOR = 0.127  # a departure below this starts no mask; in units of darkening, like the drift below
FLUX_UNIT = 2.358
VISIBLE = 0.05  # a change of colour that continues a mask in any picture
SMOOTHING = 0.08  # of the subject's size
SHIFT_COMPONENTS = 8
SAME_HUE = 0.94  # a cosine, which allows for rough colours
SHALLOW = 0.05  # the least share of the light that a shadow takes
DEEP = 0.25  # a shadow that takes this much needs no other evidence
DARK = 0.2  # a colour darker than this counts as this, or its noise would be shade

type Colours = Callable[[Tensor], Tensor]  # latents -> a rough RGB picture in [0, 1]


class Tolerance(NamedTuple):
    drift: float  # the largest shift of the whole picture that is not an edit
    core: float  # share of the largest departure that starts a mask
    fringe: float  # share of that threshold that continues one
    visible_from: float  # the noise level from which any visible change does too


# A broad change of colour is the reference's backdrop leaking in, or else it is what the prompt asked for.
ONE_SUBJECT = Tolerance(drift=0.212, core=0.4, fringe=0.9, visible_from=HIGH_NOISE)
ANY_EDIT = Tolerance(drift=0.106, core=0.35, fringe=0.5, visible_from=1.0)


class Level(NamedTuple):
    """A departure must pass both."""

    noise: float  # a multiple of the picture's typical departure
    peak: float  # a share of the largest: the harder a model changes the subject, the more it disturbs the rest


CLEAR = Level(noise=4.0, peak=0.24)
FAINT = Level(noise=2.5, peak=0.12)


class Departure(NamedTuple):
    """Boolean maps of one item."""

    clear: Tensor  # surely changed
    faint: Tensor  # changed if it adjoins what is
    shaded: Tensor  # only lighter or darker


@dataclass(frozen=True)
class DepartureMask:
    """The word-free mask: the edit is where z0_hat departs from the source latent, for as far as that goes."""

    z1: Tensor
    tolerance: Tolerance = ANY_EDIT
    allowed: Tensor | None = None  # nothing moves outside this, so the noise is measured inside
    colours: Colours | None = None  # without them, shade cannot be told from other changes
    unit: float = FLUX_UNIT  # how far this model's latent moves when a picture darkens by 1

    def __call__(self, z0_hat: Tensor, *maps: Tensor | None, t: float = 0.0) -> Tensor:
        # What the edit encloses may be a quiet part of it, and the stitch gives it back if it is not.
        return torch.cat([fill_holes(hysteresis(each.clear, each.faint)) for each in self.measure(z0_hat, t)]).to(
            z0_hat
        )

    def measure(self, z0_hat: Tensor, t: float) -> list[Departure]:
        allowed = torch.ones(1) if self.allowed is None else self.allowed.cpu()
        inside = allowed.expand_as(z0_hat[:, :1]) > 0.5
        items = zip(self.z1.cpu().split(1), z0_hat.cpu().split(1), inside.split(1), strict=True)
        return [self._measure_one(*item, t) for item in items]

    def _measure_one(self, z1: Tensor, z0_hat: Tensor, inside: Tensor, t: float) -> Departure:
        shift = (z0_hat - z1) / self.unit
        # The subject departs most of all, in colour or in texture.
        strength = blur(magnitude(shift - self._drift(shift)), 1)
        threshold = max(CORE_FLOOR, self.tolerance.core * float(strength.max()))
        core = strength > threshold
        if not core.any():
            return Departure(core, core, core)

        # Its shadows and reflections are weak, but smooth where the model's noise is not.
        rest = inside & ~core
        radius = subject_radius(SMOOTHING, core)
        # They also keep to a few directions of the latent space, while noise spreads over all.
        local = _main_components(shift - median(shift, rest), SHIFT_COMPONENTS)
        shade = magnitude(blur(local, radius))
        clear = core | _stands_out(shade, rest, CLEAR)
        faint = (strength > self.tolerance.fringe * threshold) | _stands_out(shade, rest, FAINT)
        # Smoothing spreads a strong edit over its quiet neighbours, and thins a narrow shadow to nothing.
        faint = core | erode(faint.float(), radius).bool() | _stands_out(magnitude(local), rest, FAINT)
        before, after = self._picture(z1), self._picture(z0_hat)
        change = after - before - median(after - before, rest)
        depth = _depth_of_shade(before, change, rest)
        if t <= self.tolerance.visible_from:  # all the above is relative, and fails where most of the picture changes
            faint |= magnitude(after - before) > VISIBLE
        return Departure((clear & faint) | (depth > DEEP), faint | (depth > 0), depth > 0)

    def _picture(self, z: Tensor) -> Tensor:
        return blur(resize(self.colours(z), z.shape[-2:]), 1) if self.colours else torch.zeros_like(z[:, :1])

    def _drift(self, shift: Tensor) -> Tensor:
        drift = median(shift)
        return drift * self.tolerance.drift / magnitude(drift).clamp(min=self.tolerance.drift)


def _depth_of_shade(before: Tensor, change: Tensor, rest: Tensor) -> Tensor:
    """Judged against the colour that it falls on, since a shadow on a dark table barely moves the latent."""
    depth = magnitude(change) / magnitude(before).clamp(min=DARK)
    least = max(CLEAR.noise * float(median(depth, rest)), SHALLOW)
    return depth * keeps_hue(before, change, SAME_HUE) * (depth > least)


def _stands_out(x: Tensor, rest: Tensor, level: Level) -> Tensor:
    return x > max(level.noise * float(median(x, rest)), level.peak * float(x.max()))


def _main_components(x: Tensor, count: int) -> Tensor:
    """One item along the directions in which it varies most at large, scaled to keep their magnitude."""
    rows = blur(x, 1).flatten(2)[0]
    directions = torch.linalg.eigh(rows @ rows.T).eigenvectors[:, -count:]
    return torch.einsum("bchw,ck->bkhw", x, directions) * (directions.shape[1] / len(directions)) ** 0.5


def subject_radius(share: float, subject: Tensor) -> int:
    """A share of the subject's size, which is the square root of its area."""
    return max(1, round(share * float(subject.sum()) ** 0.5))


def subjects(departure: Tensor) -> Tensor:
    """Which cells are a subject's, from 0 to 1. Shadows, reflections and drift depart less than subjects do."""
    strength = blur(magnitude(departure), 1)
    return (strength / (SUBJECT * strength.amax((2, 3), keepdim=True)).clamp(min=1e-6)).clamp(max=1).square()


def surely_subjects(departure: Tensor) -> Tensor:
    return subjects(departure) ** SHARPER
