"""A picture to start from, where the layout is already decided."""

from dataclasses import dataclass

from torch import Tensor

from .filters import blur

# The noise levels down to which a draft overrules the model.
HELD_UNTIL = 0.6  # then it may light a placed subject and join it up
LAYOUT_HELD_UNTIL = 0.5


@dataclass(frozen=True)
class Draft:
    latent: Tensor
    held: Tensor | None = None  # where all of it holds; without this, only its layout does, everywhere

    def start(self, z1: Tensor, t: float) -> Tensor:
        """Where z would be at t, had it been heading for the draft all along."""
        return z1.lerp(self.latent, 1 - t)

    def steer(self, z: Tensor, v: Tensor, t: float) -> Tensor:
        correction = (z - self.latent) / t - v
        if self.held is None:
            return v + blur(correction, 1) if t > LAYOUT_HELD_UNTIL else v
        return v + self.held * correction if t > HELD_UNTIL else v
