"""Where the latent may change."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .filters import blur
from .presets import HIGH_NOISE

TAPER = 1 / 7  # of the mask's side


@dataclass(frozen=True)
class Region:
    whole: Tensor  # [batch or 1, 1, height, width], from 0 to 1
    early: Tensor  # the velocity's weight at high noise, while the layout is decided

    @classmethod
    def of(cls, mask: Tensor, centred: bool = False) -> "Region":
        """With `centred`, a new subject forms away from the mask's edge and has room to grow whole."""
        if not centred:
            return cls(mask, mask)
        tapers = [blur(item, max(1, round(TAPER * float(item.sum()) ** 0.5))) for item in mask.split(1)]
        return cls(mask, mask * torch.cat([taper / taper.max().clamp(min=1e-6) for taper in tapers]).square())

    def at(self, t: float) -> Tensor:
        return self.early if t >= HIGH_NOISE else self.whole
