"""The host's real model classes with random weights: small for the tests, full size for the benchmark."""

from typing import Any

import comfy.ldm.models.autoencoder
import comfy.ldm.wan.vae
import comfy.model_management
import comfy.ops
import comfy.sd
import comfy.supported_models
import comfy.text_encoders.flux
import comfy.text_encoders.qwen_image
import torch
from comfy.model_patcher import ModelPatcher
from comfy.supported_models_base import ClipTarget
from comfy.text_encoders.qwen_vl import Qwen2VLVisionTransformer
from torch import nn

FLUX1 = {
    "image_model": "flux", "in_channels": 16, "out_channels": 16, "vec_in_dim": 768, "context_in_dim": 4096,
    "hidden_size": 3072, "mlp_ratio": 4.0, "num_heads": 24, "depth": 19, "depth_single_blocks": 38,
    "axes_dim": [16, 56, 56], "theta": 10000, "patch_size": 2, "qkv_bias": True, "guidance_embed": True,
    "txt_ids_dims": [],
}  # fmt: skip
QWEN = {"image_model": "qwen_image", "in_channels": 64, "num_layers": 60}


@torch.no_grad()
def randomise(module: nn.Module) -> nn.Module:
    """Weights that keep activations near 1, the same on every run."""
    generators: dict[torch.device, torch.Generator] = {}
    for name, weight in module.state_dict().items():
        if weight.is_meta or not weight.is_floating_point() or not weight.numel():
            continue
        generator = generators.setdefault(weight.device, torch.Generator(weight.device).manual_seed(0))
        noise = torch.randn(weight.shape, generator=generator, device=weight.device)
        if name.endswith(("bias", "mean")):
            weight.copy_(0.02 * noise)
        elif weight.squeeze().ndim <= 1:
            weight.fill_(1)
        else:
            weight.copy_(noise * weight[0].numel() ** -0.5)
    return module


def random_model(
    kind: str, config: dict[str, Any], dtype: torch.dtype = torch.float32, device: torch.device | None = None
) -> ModelPatcher:
    """`kind` names a class in comfy.supported_models. Weights narrower than 16 bits are computed in bfloat16."""
    description = getattr(comfy.supported_models, kind)(config)
    description.set_inference_dtype(dtype, torch.bfloat16 if dtype.itemsize == 1 else None)
    model = description.get_model({}, device=device)
    randomise(model.diffusion_model)
    return ModelPatcher(model, device or comfy.model_management.get_torch_device(), torch.device("cpu"))


def random_flux_vae(width: int = 128, flux2: bool = False) -> comfy.sd.VAE:
    """The host builds the encoder at its released width whatever the file holds, so `width` is the decoder's."""
    shape = {
        "double_z": True, "z_channels": 32 if flux2 else 16, "resolution": 256, "in_channels": 3, "out_ch": 3,
        "ch": 128, "ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "batch_norm_latent": flux2,
    }  # fmt: skip
    module = comfy.ldm.models.autoencoder.AutoencoderKL(
        ddconfig=shape, decoder_ddconfig=shape | {"ch": width}, embed_dim=shape["z_channels"]
    )
    weights = randomise(module).state_dict()
    return comfy.sd.VAE({name: x for name, x in weights.items() if flux2 or "quant_conv" not in name})


def random_qwen_vae(width: int = 96) -> comfy.sd.VAE:
    module = comfy.ldm.wan.vae.WanVAE(dim=width, z_dim=16, temperal_downsample=[False, True, True])
    return comfy.sd.VAE(randomise(module).state_dict())


def random_clip(
    tokenizer: type, encoder: Any, tokenizer_data: dict[str, Any] | None = None, **options: Any
) -> comfy.sd.CLIP:
    options["dtype"] = torch.float32
    clip = comfy.sd.CLIP(ClipTarget(tokenizer, encoder), tokenizer_data=tokenizer_data or {}, model_options=options)
    randomise(clip.cond_stage_model)
    return clip


def random_flux_clip(width: int = 4096, pooled: int = 768, tokens: int = 256) -> comfy.sd.CLIP:
    """Both text encoders here have one thin layer: they give rows of the right shape at next to no cost."""
    t5 = {"d_model": width, "d_ff": 32, "d_kv": 16, "num_heads": 2, "num_layers": 1}
    clip_l = {"hidden_size": pooled, "intermediate_size": 4, "num_attention_heads": 1, "num_hidden_layers": 1}
    text, configs = comfy.text_encoders.flux, {"t5xxl_model_config": t5, "clip_l_model_config": clip_l}
    return random_clip(text.FluxTokenizer, text.flux_clip(), {"t5xxl_min_length": tokens}, **configs)


def random_qwen_clip(width: int = 3584) -> comfy.sd.CLIP:
    text = comfy.text_encoders.qwen_image
    return random_vision_clip(text.QwenImageTokenizer, text.te(), "qwen25_7b", qwen2_tower(width), width)


def qwen2_tower(width: int) -> nn.Module:
    return Qwen2VLVisionTransformer(32, width, 32, num_heads=2, num_layers=1, ops=comfy.ops.manual_cast)


def random_vision_clip(tokenizer: type, encoder: Any, name: str, tower: nn.Module, width: int) -> comfy.sd.CLIP:
    """A language model of two thin layers, under the key `name`, that sees through `tower`."""
    config = {"hidden_size": width, "intermediate_size": 32, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 1, "num_key_value_heads": 1}
    with torch.device("meta"):  # the host fixes the vision tower's size, so it is built on nothing and then replaced
        module = encoder(device="meta", model_options={f"{name}_model_config": config})
    getattr(module, name).transformer.visual = tower
    return random_clip(tokenizer, lambda **_: module.to_empty(device="cpu"))
