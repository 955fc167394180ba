"""Where the edit is, found anew at each step. Guidance holds everything else to the source."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from .filters import blur, dilate, median, resize
from .phrases import Phrases

FLOOR = 0.3  # a departure below this starts no mask; every model scales its latents to a spread of about 1
NEAR = 3  # cells
SHARPNESS = 4.0  # logits per standard deviation of the concept scores


class Tolerance(NamedTuple):
    drift: float  # the largest shift of the whole picture that is not an edit
    core: float  # share of the largest departure that starts a mask
    fringe: float  # share of that threshold that continues one
    reach: int  # cells that a mask may grow into its fringe


# A broad change of colour is the reference's backdrop leaking in, or else it is what the prompt asked for.
ONE_SUBJECT = Tolerance(drift=0.5, core=0.4, fringe=0.6, reach=2)
ANY_EDIT = Tolerance(drift=0.25, core=0.35, fringe=0.5, reach=6)


@dataclass(frozen=True)
class DepartureMask:
    """The word-free mask: the edit is where z0_hat departs from the source latent."""

    z1: Tensor
    tolerance: Tolerance = ANY_EDIT

    def __call__(self, z0_hat: Tensor, *maps: Tensor | None) -> Tensor:
        shift, tolerance = z0_hat - self.z1, self.tolerance
        drift = median(shift)
        drift = drift * (tolerance.drift / _magnitude(drift).clamp(min=tolerance.drift))
        departure = blur(_magnitude(shift - drift), 1)
        threshold = (tolerance.core * departure.amax((2, 3), keepdim=True)).clamp(min=FLOOR)
        edited, fringe = (departure > threshold).float(), departure > tolerance.fringe * threshold
        for _ in range(tolerance.reach):
            edited = dilate(edited, 1) * fringe
        return edited


@dataclass(frozen=True)
class ConceptMask:
    """The edit is where the changed concepts sum to tau or more."""

    phrases: Phrases
    tau: float
    size: Sequence[int]
    departure: DepartureMask

    def __call__(self, z0_hat: Tensor, source_maps: Tensor | None, target_maps: Tensor | None) -> Tensor:
        assert target_maps is not None
        target = changed_mask(target_maps, self.phrases, self.tau, self.size)
        if source_maps is None:
            return target
        # The old subject shows on the source side alone, which misses its tips and, when there is none, marks
        # backdrop at random. So what counts is that near either side's marks the edit is in fact changing something.
        source = changed_mask(source_maps, self.phrases, self.tau, self.size)
        departed = self.departure(z0_hat)
        marked = resize(target.maximum(source), departed.shape[-2:]).gt(0).float()
        changing = resize(dilate(marked, NEAR) * departed, self.size)
        # Neutral words lose much of the backdrop to the changed concepts.
        return changing if self.phrases.neutral == "keep" else changing.maximum(target)


def changed_mask(shares: Tensor, phrases: Phrases, tau: float, size: Sequence[int]) -> Tensor:
    """The paper prints its threshold as "kept ≥ tau". Its Table 6 fits only this reading, "kept > 1 - tau"."""
    return (resize(shares[:, len(phrases.keep) :].sum(1, keepdim=True), size) >= tau).float()


def concept_shares(image: Tensor, concepts: Tensor, standardise: bool) -> Tensor:
    """Eq. 8 on one block's attention outputs: [batch, concepts, tokens], summing to 1 over the concepts.

    With `standardise` the result does not depend on the scale of the outputs, which is known for FLUX.1 only.
    """
    scores = concepts.float() @ image.float().transpose(1, 2)
    if standardise:
        scores = scores - scores.mean(1, keepdim=True)
        scores = SHARPNESS * scores / scores.std((1, 2), keepdim=True).clamp(min=1e-20)
    return scores.softmax(1)


def _magnitude(x: Tensor) -> Tensor:
    return x.square().mean(1, keepdim=True).sqrt()
