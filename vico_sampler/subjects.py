"""Which cells are the old subject's or the new one's, by how far they depart from the source."""

from torch import Tensor

from .filters import blur, magnitude

SUBJECT = 0.35  # of the largest departure: from here on, a cell is wholly a subject's
SHARPER = 3  # a power, which leaves little of what is only partly a subject's


def subjects(departure: Tensor) -> Tensor:
    """From 0 to 1, [batch, 1, height, width]. Shadows, reflections and drift depart less than subjects do."""
    strength = blur(magnitude(departure), 1)
    return (strength / (SUBJECT * strength.amax((2, 3), keepdim=True)).clamp(min=1e-6)).clamp(max=1).square()


def surely_subjects(departure: Tensor) -> Tensor:
    return subjects(departure) ** SHARPER
