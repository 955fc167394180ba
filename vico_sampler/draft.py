"""A picture to start from, where the layout is already decided."""

from dataclasses import dataclass

from torch import Tensor

HELD_UNTIL = 0.6  # below this noise level the model may light a placed subject and join it up


@dataclass(frozen=True)
class Draft:
    latent: Tensor
    held: Tensor | None = None  # where it overrules the model for a while

    def start(self, z1: Tensor, t: float) -> Tensor:
        """Where z would be at t, had it been heading for the draft all along."""
        return z1.lerp(self.latent, 1 - t)

    def steer(self, z: Tensor, v: Tensor, t: float) -> Tensor:
        return v.lerp((z - self.latent) / t, self.held) if self.held is not None and t > HELD_UNTIL else v
