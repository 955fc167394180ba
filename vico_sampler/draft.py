"""A picture to start from, where the layout is already decided."""

from dataclasses import dataclass

from torch import Tensor

from .region import Region

HELD_UNTIL = 0.6  # the noise level at which the model may begin to light a placed subject and join it up


@dataclass(frozen=True)
class Draft:
    latent: Tensor
    held: Region | None = None  # where it overrules the model, down to HELD_UNTIL

    def start(self, z1: Tensor, t: float) -> Tensor:
        """Where z would be at t, had it been heading for the draft all along."""
        return z1.lerp(self.latent, 1 - t)

    def steer(self, z: Tensor, v: Tensor, t: float) -> Tensor:
        return v.lerp((z - self.latent) / t, self.held.at(t)) if self.held and t > HELD_UNTIL else v
