"""Holding what lies outside the edit to the source: straight in latent space, or through the decoder."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .filters import blur, dilate, resize
from .schedule import noise_draws

type Decode = Callable[[Tensor], Tensor]  # latents -> pixels in [-1, 1], differentiable

TRIALS = 4  # step lengths to try before taking no step
PROBE_CELLS = 8
PROBE_NUDGE = 0.2  # large enough to rise above bfloat16's rounding
PROBE_TOLERANCE = 2.0  # a factor: sound decoders bend, and broken gradients are far out


def put_back(z: Tensor, z1: Tensor, edited: Tensor, share: float) -> Tensor:
    """Clear of the edit, the minimum of the paper's loss is known: it is z1. So go there, with no decoder.

    Steering z0_hat there instead pushes z the other way, which strong guidance turns into blotches.
    While no edit is found nothing goes back, so that a faint one can grow.
    """
    found = edited.amax((2, 3), keepdim=True).gt(0)
    return z.lerp(z1, share * found * (1 - dilate(resize(edited, z.shape[-2:], "area"), 1)))


@dataclass(frozen=True)
class DPSGuidance:
    """The paper's guidance term, with the paper's step wherever that lowers the loss and a shorter one elsewhere."""

    decode: Decode
    pixels: Tensor  # x0, in the decoder's range
    alpha: float
    measurement_noise: Iterator[Tensor] | None = None  # the paper's s minus s̃

    def __call__(self, z0_hat: Tensor, edited: Tensor, allowed: Tensor, dt: float) -> Tensor:
        keep = 1 - resize(edited, self.pixels.shape[-2:])
        pixels = self.pixels if self.measurement_noise is None else self.pixels + next(self.measurement_noise)
        allowed = allowed.expand(len(z0_hat), -1, -1, -1)
        # Items go singly, so that a batch needs no more memory and each gets its own step.
        items = zip(z0_hat.split(1), pixels.split(1), keep.split(1), allowed.split(1), strict=True)
        return torch.cat([self._descend(*item, self.alpha * dt) for item in items])

    def _descend(self, z: Tensor, pixels: Tensor, keep: Tensor, allowed: Tensor, step: float) -> Tensor:
        """A decoder's stiffness varies a hundredfold within one picture, so no length is safe without trying it."""
        before, g = loss_and_gradient(self.decode, z, pixels, keep)
        direction = -allowed * g
        slope = float((g * direction).sum())
        for _ in range(TRIALS):
            rise = _loss(self.decode(z + step * direction), pixels, keep) - before
            if rise <= 0:
                return step * direction
            # To the lowest point of the parabola through what is known, or to a tenth if the decoder overflowed.
            step *= -slope * step / (2 * (rise - slope * step)) if math.isfinite(rise) else 0.1
        return torch.zeros_like(z)


def loss_and_gradient(decode: Decode, z: Tensor, pixels: Tensor, keep: Tensor) -> tuple[float, Tensor]:
    """sum((keep·(decode(z) - pixels))²), and its gradient with respect to z."""
    with torch.inference_mode(False), torch.enable_grad():
        z = z.clone().requires_grad_()
        decoded = decode(z)
        (g,) = torch.autograd.grad(decoded, z, 2 * keep.square() * (decoded.detach() - pixels))
    return _loss(decoded.detach(), pixels, keep), g


def _loss(decoded: Tensor, pixels: Tensor, keep: Tensor) -> float:
    return float((keep * (decoded - pixels)).square().sum())


def gradient_is_sound(decode: Decode, like: Tensor) -> bool:
    """Whether autograd agrees with a finite difference, on a fixed latent so that no picture can fail a decoder."""
    draws = noise_draws(0, torch.Size([1, like.shape[1], PROBE_CELLS, PROBE_CELLS]))
    z, direction = next(draws).to(like), blur(next(draws).to(like), 1)
    nudge = direction * (PROBE_NUDGE / direction.abs().max())
    response = (decode(z + nudge) - decode(z - nudge)) / 2
    _, g = loss_and_gradient(decode, z, decode(z) - response / 2, torch.ones_like(response))
    return bool(1 / PROBE_TOLERANCE < (g * nudge).sum() / response.square().sum() < PROBE_TOLERANCE)
