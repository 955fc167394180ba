"""How the backdrop is to be held, as VicoDPSGuidance passes it on, and the loop's parts that hold it."""

import math
from dataclasses import dataclass, field

import torch
from comfy.sd import VAE
from torch import Tensor

from ..guidance import DPSGuidance, LatentPull, gradient_is_sound, in_turn
from ..pictures.painted import Areas
from ..sampler import Guide
from ..schedule import noise_draws
from ..settings import Method
from .models.concepts import Concepts
from .models.decoder import Decoder


@dataclass(frozen=True, kw_only=True)
class Backdrop:
    vae: VAE | None  # whose decoder's gradient to follow
    alpha: float
    tau: float
    method: Method
    task: str
    image: Tensor | None = None  # x0, [batch, 3, height, width]; without it, the decoded source latent
    concepts: Concepts | None = None
    areas: Areas = field(default_factory=lambda: Areas("mask", None))
    sigma: float = 0.0

    def check(self, latent: Tensor, size: list[int]) -> None:
        """`size` is the latent's, in pixels."""
        cell = size[0] // latent.shape[-2]
        if self.image is not None and [side // cell * cell for side in self.image.shape[-2:]] != size:
            raise ValueError("guidance: its image has another size than latent. Give it the picture that was encoded.")
        for name, x in (("image", self.image), ("mask", self.areas.painted)):
            if x is not None and len(x) not in (1, len(latent)):
                raise ValueError(
                    f"guidance: its {name} holds {len(x)} items and latent {len(latent)}. Give one, or as many."
                )

    def guide(self, z1: Tensor, decode: Decoder | None, seed: int) -> Guide:
        pull = LatentPull(z1, self.alpha)
        if decode is None:
            return pull
        through_decoder = self._through_decoder(z1, decode, seed)
        return in_turn(pull, through_decoder) if self.method.latent_pull else through_decoder

    def _through_decoder(self, z1: Tensor, decode: Decoder, seed: int) -> DPSGuidance:
        assert self.vae is not None
        if not gradient_is_sound(decode, z1):
            raise ValueError(
                "vae: its decoder's gradient disagrees with a finite difference, so it cannot guide the edit. "
                "Load the model's own VAE with the stock Load VAE node, or start ComfyUI with --fp32-vae."
            )
        if self.image is None:
            pixels = torch.cat([decode(item) for item in z1.split(1)])
        else:
            image = self.vae.vae_encode_crop_pixels(self.image.movedim(1, -1)).movedim(-1, 1)
            pixels = self.vae.process_input(image).to(z1).expand(len(z1), -1, -1, -1)
        noise = (math.sqrt(2) * self.sigma * draw.to(pixels) for draw in noise_draws(seed, pixels.shape, stream=1))
        return DPSGuidance(decode, pixels, self.alpha, noise if self.sigma else None)
