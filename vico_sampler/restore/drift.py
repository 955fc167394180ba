"""The tint and uneven exposure that a model gives a whole picture, told from what it was asked to change."""

import torch
from torch import Tensor

from ..method.filters import blur, fit_linear, magnitude, median, resize

MOST_DRIFT = 0.06  # a drift that passes this on a tenth of the backdrop is the edit itself
ALIKE = 0.025  # differences that lie so near the drift are part of it
DEGREE = 3  # of the polynomial that an uneven exposure is fitted with


def without_drift(before: Tensor, after: Tensor, where: Tensor, most: float) -> tuple[Tensor, Tensor]:
    """`after` less the drift that the cells in `where` prove for any colour, and `before` with the rest of it."""
    size = where.shape[-2:]
    old, new = resize(before, size), resize(after, size)
    old, shift = blur(old, 1), blur(new - old, 1)
    down, across = torch.meshgrid(*(torch.linspace(-1, 1, side) for side in size), indexing="ij")
    place = torch.stack([down**i * across**j for i in range(DEGREE + 1) for j in range(DEGREE + 1 - i) if i + j])
    # A small part proves no uneven exposure, and the fit's ridge then keeps it from taking a shadow for one.
    terms = torch.cat([old, place * old.mean(1, keepdim=True) * where.float().mean() ** 2], 1)
    # The edit may cover most of the picture, so the fit grows from the quarter that changed least.
    still, distance = where, magnitude(shift)
    for _ in range(2):
        still = still & (distance <= median(distance, still))
    drift = median(shift, still)
    for _ in range(3):
        still = where & (magnitude(shift - drift) < ALIKE)
        drift = fit_linear(terms, shift, still, ALIKE / 5)(terms)
    even = median(shift, still)
    if not still.any() or magnitude(drift)[still].quantile(0.9) > most:
        return before, after
    # A new subject has colours that the backdrop lacks. It loses more than an even shift only where that is exact.
    by_colour = fit_linear(old, shift, still, ALIKE / 5)
    left, whole = (magnitude(shift - each)[still].square().sum() for each in (by_colour(old), even))
    exact = (1 - left / whole.clamp(min=1e-9)).clamp(min=0) ** 8
    low, high = (end[..., None, None] for end in old[..., still[0, 0]].aminmax(dim=-1))
    rest, proved = drift - even.lerp(by_colour(old), exact), even.lerp(by_colour(new.clamp(low, high)), exact)
    return resize(rest, before.shape[-2:]).add_(before), resize(-proved, before.shape[-2:]).add_(after)
