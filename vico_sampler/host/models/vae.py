"""Pictures, as [1, 3, height, width], through the host's VAE. Singly: Qwen's takes a batch for a video."""

import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from comfy.sd import VAE
from torch import Tensor

from ...method.departure import FLUX_UNIT, Colours
from .checks import check_finite

NAN_REMEDY = "Start ComfyUI with --fp32-vae, or load the VAE file again."


def encode_picture(vae: VAE, picture: Tensor) -> Tensor:
    latent = vae.encode(picture.movedim(1, -1)).float()
    check_finite(latent, "vae", NAN_REMEDY)
    return latent


def decode_picture(vae: VAE, latent: Tensor) -> Tensor:
    picture = vae.decode(latent).float().cpu().flatten(0, -4).movedim(-1, 1)[:, :3]
    check_finite(picture, "vae", NAN_REMEDY)
    return picture


def size_multiple(vae: VAE) -> int:
    """Sides that are multiples of this are neither cropped by the VAE nor padded by the model."""
    return max(16, 2 * vae.spacial_compression_encode())


def pixel_size(model: ModelPatcher, latent: Tensor) -> list[int]:
    ratio = model.get_model_object("latent_format").spacial_downscale_ratio
    return [side * ratio for side in latent.shape[-2:]]


def rough_colours(model: ModelPatcher) -> Colours | None:
    """The linear map by which the host previews this model's latents, if it has one."""
    latents = model.get_model_object("latent_format")
    if latents.latent_rgb_factors is None:
        return None
    factors = torch.tensor(latents.latent_rgb_factors).T
    bias = torch.tensor(latents.latent_rgb_factors_bias or [0.0] * 3)

    def colours(z: Tensor) -> Tensor:
        z = latents.latent_rgb_factors_reshape(z) if latents.latent_rgb_factors_reshape else z
        return (F.linear(z.movedim(1, -1), factors, bias).movedim(-1, 1) + 1) / 2

    return colours


def latent_unit(model: ModelPatcher) -> float:
    """The least that this model's latent moves when a picture darkens by 1, by the host's preview factors."""
    factors = model.get_model_object("latent_format").latent_rgb_factors
    if factors is None:
        return FLUX_UNIT
    return float((torch.linalg.pinv(torch.tensor(factors).T) @ torch.full((3,), 2.0)).square().mean().sqrt())
