"""Released autoencoders, as the stock loader builds them."""

from pathlib import Path

import comfy.latent_formats
import comfy.sd
import comfy.utils
import torch

# By a VAE's channels and dimensions.
FORMATS = {
    (4, 2): comfy.latent_formats.SD15,
    (16, 2): comfy.latent_formats.Flux,
    (16, 3): comfy.latent_formats.Wan21,
    (128, 2): comfy.latent_formats.Flux2,
}


def load_vae(path: Path) -> comfy.sd.VAE:
    """One file or, for a tiny autoencoder, its NAME_decoder file with NAME_encoder beside it."""
    if not path.stem.endswith("_decoder") or not path.stem.startswith("tae"):
        vae = comfy.sd.VAE(comfy.utils.load_torch_file(str(path)))
    else:
        vae = _load_tiny(path)
    if vae.first_stage_model is None or (vae.latent_channels, vae.latent_dim) not in FORMATS:
        raise ValueError(f"{path} is not a VAE of the SD, FLUX.1, FLUX.2 or Qwen-Image family. Give one that is.")
    return vae


def _load_tiny(decoder: Path) -> comfy.sd.VAE:
    weights = {}
    for part in ("encoder", "decoder"):
        state = comfy.utils.load_torch_file(str(decoder.with_name(decoder.name.replace("decoder", part))))
        weights |= {f"taesd_{part}.{name}": x for name, x in state.items()}
    channels = weights["taesd_decoder.1.weight"].shape[1]
    channels = 128 if channels == 32 else channels  # FLUX.2 packs 2×2 cells into one
    latents = FORMATS[channels, 2]()
    weights["vae_scale"] = torch.tensor(latents.scale_factor)
    weights["vae_shift"] = torch.tensor(getattr(latents, "shift_factor", 0.0))
    return comfy.sd.VAE(weights, metadata={"tae_latent_channels": channels})


def latent_format(vae: comfy.sd.VAE) -> comfy.latent_formats.LatentFormat:
    return FORMATS[vae.latent_channels, vae.latent_dim]()
