"""Which cells of the latent a pass must compute. Clear of the edit, the two sides would only cancel."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from .filters import dilate, resize
from .presets import HIGH_NOISE
from .sides import Maps

# (z0_hat, the source's concept maps, the target's, t=) -> where the edit is, [batch, 1, any, any]
type Locate = Callable[..., Tensor]

MARGIN = 1 / 32  # of the latent's side: context for the model
LEAST_MARGIN = 3  # cells
MOST = 0.85  # of the latent: a larger part saves too little to be worth approximating


class Sight(NamedTuple):
    """What the last whole pass showed."""

    t: float
    edited: Tensor
    maps: Maps
    age: int = 0  # passes since then


@dataclass(frozen=True)
class Focus:
    locate: Locate
    allowed: Tensor
    whole_every: int

    def cells(self, sight: Sight | None) -> Tensor | None:
        """[1, 1, height, width], for the whole batch; or None, for a whole pass, which lets the mask move."""
        if sight is None or sight.age + 1 >= self.whole_every:
            return None
        # While the layout is open, only a drawn mask tells where the edit will not go.
        return self._with_margin(self.allowed if sight.t >= HIGH_NOISE else sight.edited)

    def look(self, t: float, z0_hat: Tensor, maps: Maps, cells: Tensor | None, last: Sight | None) -> Sight:
        if cells is not None and last is not None:
            return last._replace(age=last.age + 1)
        edited = self.locate(z0_hat, *maps, t=t)
        return Sight(t, edited * resize(self.allowed, edited.shape[-2:]), maps)

    def _with_margin(self, mask: Tensor) -> Tensor | None:
        size = self.allowed.shape[-2:]
        margin = max(LEAST_MARGIN, math.ceil(MARGIN * math.prod(size) ** 0.5))
        cells = dilate(resize(mask, size, "area").amax(0, keepdim=True).gt(0).float(), margin)
        return cells if 0 < cells.mean() <= MOST else None
