"""How the backdrop is to be held, as VicoDPSGuidance passes it on, and the loop's parts that hold it."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE
from torch import Tensor

from ...method.guidance import DPSGuidance, gradient_is_sound
from ...method.presets import Method
from ...method.schedule import noise_draws
from ...pictures.painted import Areas
from ..models.concepts import Concepts
from ..models.decoder import Decoder
from .memory import memory_beside

FULL_HOLD = 0.5  # the least alpha that the paper uses


@dataclass(frozen=True, kw_only=True)
class Backdrop:
    vae: VAE | None  # whose decoder's gradient to follow
    alpha: float
    tau: float
    method: Method
    centred: bool = False  # a new subject keeps clear of the mask's edge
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

    @property
    def hold(self) -> float:
        """How much of any change clear of the edit is undone in each step."""
        return min(1.0, self.alpha / FULL_HOLD) if self.method.holds_latent else 0.0

    def guide(self, z1: Tensor, gradient: "Gradient", seed: int) -> DPSGuidance:
        pixels = gradient.x0.to(z1).expand(len(z1), -1, -1, -1)
        noise = (math.sqrt(2) * self.sigma * draw.to(pixels) for draw in noise_draws(seed, pixels.shape, stream=1))
        return DPSGuidance(gradient.decode, pixels, self.alpha, noise if self.sigma else None)


class Gradient:
    """What guidance through the decoder needs for one latent."""

    def __init__(self, backdrop: Backdrop, model: ModelPatcher, latent: Tensor) -> None:
        assert backdrop.vae is not None
        self.vae, self.image = backdrop.vae, backdrop.image
        self.z1 = model.model.process_latent_in(latent).flatten(1, -3)
        self.decode = Decoder(self.vae, model.get_model_object("latent_format"))
        self.bytes = self.decode.fit(latent.shape[-2:], memory_beside(model, self.decode.device))

    def bytes_on(self, device: torch.device) -> float:
        """With --cpu-vae the decoder takes none of the model's device."""
        return self.bytes if device == self.decode.device else 0

    @cached_property
    def x0(self) -> Tensor:
        """Worked out on first use, by when the host has made room for the decoder."""
        if not gradient_is_sound(self.decode, self.z1):
            raise ValueError(
                "vae: its decoder's gradient disagrees with a finite difference, so it cannot guide the edit. "
                "Load the model's own VAE with the stock Load VAE node, or start ComfyUI with --fp32-vae."
            )
        if self.image is None:
            return torch.cat([self.decode(item) for item in self.z1.split(1)])
        return self.vae.process_input(self.vae.vae_encode_crop_pixels(self.image.movedim(1, -1)).movedim(-1, 1))
