"""Diffusion posterior sampling: pull what lies outside the edit back to the source, through the decoder."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import repeat

import torch
import torch.nn.functional as F
from torch import Tensor

from .filters import blur, dilate, resize
from .schedule import noise_draws

Decode = Callable[[Tensor], Tensor]  # latents -> pixels in [-1, 1], differentiable

PROBE_CELLS = 12
PROBE_ITERATIONS = 4
PROBE_NUDGE = 0.2  # large enough to rise above bfloat16's rounding
PROBE_TOLERANCE = 2.0  # a factor: sound decoders bend, and broken gradients are far out
MARGIN = 0.5  # of the bound 1/λ: a crop, iterated a few times, underestimates λ
LATENT_PULL = 8.0  # per unit of alpha·dt: at alpha 0.5, a departure decays by e⁻⁴ over a run


def gradient(decode: Decode, z: Tensor, pixels: Tensor, keep: Tensor) -> Tensor:
    """Of sum((keep·(decode(z) - pixels))²) with respect to z. Items go singly, so a batch needs no more memory."""
    with torch.inference_mode(False), torch.enable_grad():
        gradients = []
        for item, wanted, weight in zip(z.split(1), pixels.split(1), keep.split(1), strict=True):
            item = item.clone().requires_grad_()
            decoded = decode(item)
            gradients += torch.autograd.grad(decoded, item, 2 * weight.square() * (decoded.detach() - wanted))
        return torch.cat(gradients)


def stable_step(decode: Decode, z: Tensor) -> Tensor:
    """For each item, a step size at which `gradient` still descends: below 1/λ, λ the top eigenvalue of JᵀJ."""
    top, left = (max(0, (side - PROBE_CELLS) // 2) for side in z.shape[-2:])
    crops = z[..., top : top + PROBE_CELLS, left : left + PROBE_CELLS].split(1)
    return MARGIN / torch.stack([_top_eigenvalue(decode, crop) for crop in crops]).view(-1, 1, 1, 1)


def _top_eigenvalue(decode: Decode, z: Tensor) -> Tensor:
    """Power iteration, with J from finite differences and Jᵀ from autograd, so that each checks the other."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = z.clone().requires_grad_()
        z, decoded = leaf.detach(), decode(leaf)
        # The crop's own edges are stiffer than anything in the picture.
        interior = F.pad(torch.ones_like(z[..., 1:-1, 1:-1]), (1, 1, 1, 1)) if min(z.shape[-2:]) > 2 else 1
        u = interior * blur(next(noise_draws(0, z.shape)).to(z), 1)  # a decoder is stiffest at low frequencies
        for iteration in range(PROBE_ITERATIONS):
            nudge = u * (PROBE_NUDGE / u.abs().max())
            response = (decode(z + nudge) - decode(z - nudge)) / 2
            u = interior * torch.autograd.grad(decoded, leaf, response, retain_graph=True)[0]
            agreement = (u * nudge).sum() / response.square().sum()
            # Only the first direction is gentle enough for the decoder to be linear along it.
            if iteration == 0 and not 1 / PROBE_TOLERANCE < agreement < PROBE_TOLERANCE:
                raise ValueError(
                    "vae: its decoder's gradient disagrees with a finite difference, so guidance would damage the "
                    "picture. Use the model's own VAE, in float32."
                )
        return u.norm() / nudge.norm()


@dataclass
class DPSGuidance:
    """The paper's guidance term, as a correction to the latent. One instance serves one run."""

    decode: Decode
    pixels: Tensor  # x0, in the decoder's range
    alpha: float
    largest_step: Tensor | None = None  # from `stable_step`; without it, the paper's fixed step
    z1: Tensor | None = None  # with it, what lies well clear of the edit is also pulled straight to this latent
    decoding: Iterator[bool] = field(default_factory=lambda: repeat(True))  # which steps take the gradient
    measurement_noise: Iterator[Tensor] | None = None  # the paper's s minus s̃
    _pending_step: float = field(default=0.0, init=False)

    def __call__(self, z0_hat: Tensor, edited: Tensor, dt: float) -> Tensor:
        correction = torch.zeros_like(z0_hat)
        if self.z1 is not None:
            # A stable step is too short for the directions in which the decoder is flat, such as dark colours.
            # Away from the edit the minimum is known, so go there directly and leave the border to the decoder.
            clear = 1 - dilate(resize(edited, z0_hat.shape[-2:]), 1)
            correction = -math.expm1(-LATENT_PULL * self.alpha * dt) * clear * (self.z1 - z0_hat)
        self._pending_step += self.alpha * dt
        if not next(self.decoding):
            return correction
        step = self._pending_step if self.largest_step is None else self.largest_step.clamp(max=self._pending_step)
        self._pending_step = 0.0
        keep = 1 - resize(edited, self.pixels.shape[-2:])
        pixels = self.pixels if self.measurement_noise is None else self.pixels + next(self.measurement_noise)
        return correction - step * gradient(self.decode, z0_hat + correction, pixels, keep)
