"""Where the edit is, when words or an outline say which subject it is about."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .departure import Departure, DepartureMask, subject_radius
from .filters import dilate, hysteresis, resize
from .phrases import Phrases

NEAR = 0.5  # of the subject's size
MOSTLY = 0.5


@dataclass(frozen=True)
class ConceptMask:
    """The edit is where the changed concepts sum to tau or more, and what it does to their surroundings."""

    phrases: Phrases
    tau: float
    size: Sequence[int]
    departure: DepartureMask

    def __call__(
        self, z0_hat: Tensor, source_maps: Tensor | None, target_maps: Tensor | None, t: float = 0.0
    ) -> Tensor:
        assert target_maps is not None
        target = changed_mask(target_maps, self.phrases, self.tau, self.size)
        if source_maps is None:
            return target
        # The old subject shows on the source side alone, which misses its tips and, when there is none, marks
        # backdrop at random. So what counts is that near either side's marks the edit is in fact changing something.
        source = changed_mask(source_maps, self.phrases, self.tau, self.size)
        marked = resize(target.maximum(source), z0_hat.shape[-2:]).gt(0).cpu()
        items = zip(self.departure.measure(z0_hat, t), marked.split(1), strict=True)
        changing = resize(torch.cat([_subjects_doing(*item) for item in items]).to(target), self.size, "nearest")
        # Neutral words lose much of the backdrop to the changed concepts.
        return changing if self.phrases.neutral_keep else changing.maximum(target)


@dataclass(frozen=True)
class OutlineMask:
    """The edit is a subject whose place is known, and what it does to its surroundings."""

    subject: Tensor  # [1, 1, height, width], at the latent's size
    departure: DepartureMask

    def __call__(self, z0_hat: Tensor, *maps: Tensor | None, t: float = 0.0) -> Tensor:
        marked = self.subject.gt(0).cpu()
        return torch.cat([_subjects_doing(each, marked) | marked for each in self.departure.measure(z0_hat, t)]).to(
            z0_hat
        )


def _subjects_doing(departure: Departure, marked: Tensor) -> Tensor:
    """What changed near the subject or adjoins that, and its shadows anywhere. The rest is a mistake."""
    near = dilate(marked.float(), subject_radius(NEAR, marked)).bool()
    # Cells that are merely faint do not count: on gravel, much of a shadow has no hue that can be told.
    shadows = hysteresis(departure.shaded, departure.faint, MOSTLY, (departure.shaded | departure.clear).float())
    return hysteresis(departure.clear & (near | shadows), departure.faint)


def changed_mask(shares: Tensor, phrases: Phrases, tau: float, size: Sequence[int]) -> Tensor:
    """The paper prints its threshold as "kept ≥ tau". Its Table 6 fits only this reading, "kept > 1 - tau"."""
    return (resize(shares[:, len(phrases.keep) :].sum(1, keepdim=True), size) >= tau).float()
