"""The settings that VicoDPSGuidance passes on, and the method's guidance built from them."""

import math
from dataclasses import dataclass

import torch
from comfy.sd import VAE
from torch import Tensor

from ..filters import resize
from ..guidance import DPSGuidance, stable_step
from ..region import Region
from ..schedule import noise_draws
from .concepts import Concepts
from .decoder import Decoder


@dataclass(frozen=True)
class GuidanceSettings:
    vae: VAE
    alpha: float
    tau: float
    image: Tensor | None = None  # x0, [batch, 3, height, width]; without it, the decoded source latent
    concepts: Concepts | None = None
    mask: Tensor | None = None  # [batch, 1, height, width], 1 where the edit may happen
    centred: bool = False  # the mask is for a new subject, not round an old one
    sigma: float = 0.0
    literal: bool = False  # the paper's target-side mask and fixed step
    every: int = 1  # take the gradient on every nth step, counting back from the last

    def check(self, latent: Tensor) -> None:
        ratio = self.vae.spacial_compression_decode()
        if self.image is not None and [side // ratio for side in self.image.shape[-2:]] != list(latent.shape[-2:]):
            raise ValueError("guidance: its image has another size than latent. Give it the picture that was encoded.")
        for name, x in (("image", self.image), ("mask", self.mask)):
            if x is not None and len(x) not in (1, len(latent)):
                raise ValueError(
                    f"guidance: its {name} holds {len(x)} items and latent {len(latent)}. Give one, or as many."
                )

    def build(self, decode: Decoder, z1: Tensor, steps: int, seed: int) -> DPSGuidance:
        if self.image is None:
            pixels = torch.cat([decode(item) for item in z1.split(1)])
        else:
            image = self.vae.vae_encode_crop_pixels(self.image.movedim(1, -1)).movedim(-1, 1)
            pixels = self.vae.process_input(image).to(z1).expand(len(z1), -1, -1, -1)
        guidance = DPSGuidance(decode, pixels, self.alpha)
        if not self.literal:
            guidance.largest_step, guidance.z1 = stable_step(decode, z1), z1
        guidance.decoding = (left % self.every == 0 for left in reversed(range(steps)))
        if self.sigma:
            draws = noise_draws(seed, pixels.shape, stream=1)
            guidance.measurement_noise = (math.sqrt(2) * self.sigma * draw.to(pixels) for draw in draws)
        return guidance

    def region(self, allowed: Tensor) -> Region:
        if self.mask is not None:
            allowed = allowed * resize(self.mask, allowed.shape[-2:]).to(allowed)
        return Region.of(allowed, self.centred)
