"""Every family's transformer, text encoder and VAE: the host's real classes, small, with random weights."""

import base64
import json
from functools import cache
from importlib import import_module
from typing import NamedTuple

import comfy.ops
import comfy.sd
import comfy.text_encoders.flux as flux_text
import comfy.text_encoders.longcat_image as longcat_text
import comfy.text_encoders.omnigen2 as omnigen2_text
import comfy.text_encoders.sd3_clip as sd3_text
import torch
from comfy.taesd.taehv import TAEHV
from comfy.taesd.taesd import TAESD, Block
from comfy.text_encoders import qwen3vl

from miniature import load
from tools.random_weights import (
    FLUX1,
    QWEN,
    qwen2_tower,
    random_clip,
    random_flux_clip,
    random_flux_vae,
    random_model,
    random_qwen_clip,
    random_qwen_vae,
    random_vision_clip,
    randomise,
)

WIDTH = 32
# Shows the text encoder a seventh of the pixels that qwen-image-edit does, and is otherwise the same.
QUICK_QWEN = "qwen-image-edit-2509"
LLM = {"hidden_size": WIDTH, "intermediate_size": 32, "num_attention_heads": 1, "num_key_value_heads": 1}
SMALL_FLUX = FLUX1 | {
    "hidden_size": 64, "num_heads": 2, "axes_dim": [8, 12, 12], "depth": 3, "depth_single_blocks": 1,
    "context_in_dim": load.T5["d_model"], "vec_in_dim": load.CLIP_L["hidden_size"],
}  # fmt: skip
SMALL_FLUX2 = SMALL_FLUX | {
    "image_model": "flux2", "in_channels": 128, "out_channels": 128, "patch_size": 1, "axes_dim": [8, 8, 8, 8],
    "context_in_dim": 3 * WIDTH, "vec_in_dim": None, "global_modulation": True, "mlp_silu_act": True, "qkv_bias": False,
    "ops_bias": False, "default_ref_method": "index", "ref_index_scale": 10.0, "txt_ids_dims": [3],
}  # fmt: skip
SMALL_QWEN = QWEN | {
    "num_layers": 3, "attention_head_dim": 32, "num_attention_heads": 2, "axes_dims_rope": (8, 12, 12),
    "joint_attention_dim": WIDTH,
}  # fmt: skip
SMALL_SD3 = {
    "in_channels": 16, "patch_size": 2, "depth": 2, "input_size": None, "num_patches": 256, "pos_embed_max_size": 16,
    "pos_embed_scaling_factor": None, "qk_norm": "rms", "x_block_self_attn_layers": [0],
    "context_embedder_config": {"target": "torch.nn.Linear", "params": {"in_features": 4096, "out_features": 128}},
}  # fmt: skip
SMALL_LUMINA = {
    "image_model": "lumina2", "patch_size": 2, "in_channels": 16, "dim": 96, "cap_feat_dim": load.T5["d_model"],
    "n_layers": 1, "n_heads": 1, "n_kv_heads": 1, "qk_norm": True, "axes_dims": [32, 32, 32],
    "axes_lens": [300, 512, 512],
}  # fmt: skip
SMALL_LONGCAT = SMALL_FLUX | {
    "guidance_embed": False,
    "vec_in_dim": None,
    "context_in_dim": WIDTH,
    "txt_ids_dims": [1, 2],
}
SMALL_MAGE_FLOW = SMALL_QWEN | {"image_model": "mage_flow", "in_channels": 128}
SMALL_JOY_IMAGE = {
    "image_model": "joyimage", "in_channels": 16, "hidden_size": 128, "patch_size": [1, 2, 2], "num_layers": 3,
    "num_attention_heads": 1, "text_dim": WIDTH,
}  # fmt: skip
OMNIGEN_BLOCKS = {
    "hidden_size": 48, "num_layers": 1, "num_refiner_layers": 1, "num_attention_heads": 2, "num_kv_heads": 1,
    "multiple_of": 16, "axes_dim_rope": [8, 8, 8],
}  # fmt: skip
SMALL_OMNIGEN2 = OMNIGEN_BLOCKS | {"image_model": "omnigen2", "text_feat_dim": WIDTH}
SMALL_BOOGU = OMNIGEN_BLOCKS | {"image_model": "boogu", "instruction_feat_dim": WIDTH, "num_double_stream_layers": 1}


class Models(NamedTuple):
    model: object
    clip: object
    vae: object


def _tekken():
    """A vocabulary of single bytes, in the form that Mistral's weights carry theirs."""
    special = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
    special += [f"<{rank}>" for rank in range(len(special), 12)]
    return json.dumps({
        "config": {"default_vocab_size": 256 + len(special), "default_num_special_tokens": len(special)},
        "vocab": [{"rank": byte, "token_bytes": base64.b64encode(bytes([byte])).decode()} for byte in range(256)],
        "special_tokens": [{"rank": rank, "token_str": text} for rank, text in enumerate(special)],
    })  # fmt: skip


@cache
def flux_clip():
    return random_flux_clip(load.T5["d_model"], load.CLIP_L["hidden_size"], tokens=16)


@cache
def qwen_clip():
    return random_qwen_clip(WIDTH)


@cache
def flux_vae():
    return random_flux_vae(32)


@cache
def thin_flux_vae():
    """The miniature's without its residual blocks, for large pictures whose looks do not matter."""
    vae = load.load_vae()
    for layers in (vae.first_stage_model.taesd_encoder, vae.first_stage_model.taesd_decoder):
        for index, layer in enumerate(layers):
            if isinstance(layer, Block):
                layers[index] = torch.nn.Identity()
    return vae


@cache
def tiny_qwen_vae():
    return comfy.sd.VAE(randomise(TAEHV(latent_channels=16)).state_dict())


@cache
def tiny_flux2_vae():
    weights = randomise(TAESD(latent_channels=128)).state_dict() | {"vae_shift": torch.tensor(0.0)}
    return comfy.sd.VAE(weights, metadata={"tae_latent_channels": 128})


@cache
def miniature():
    return Models(load.load_model(), load.load_clip(), load.load_vae())


@cache
def flux1(guidance=True):
    model = random_model("Flux" if guidance else "FluxSchnell", SMALL_FLUX | {"guidance_embed": guidance})
    return Models(model, flux_clip(), miniature().vae)


@cache
def flux2(klein):
    if klein:
        config = {"qwen3_4b_model_config": LLM | {"num_hidden_layers": 28}}
        clip = random_clip(flux_text.KleinTokenizer, flux_text.klein_te(), {"qwen3_4b_min_length": 32}, **config)
    else:
        config = {"mistral3_24b_model_config": LLM | {"num_hidden_layers": 31, "vocab_size": 512}}
        clip = random_clip(flux_text.Flux2Tokenizer, flux_text.flux2_te(), {"tekken_model": _tekken()}, **config)
    return Models(
        random_model("Flux2", SMALL_FLUX2 | {"guidance_embed": not klein}), clip, random_flux_vae(32, flux2=True)
    )


@cache
def qwen():
    return Models(random_model("QwenImage", SMALL_QWEN), qwen_clip(), random_qwen_vae(8))


@cache
def longcat():
    clip = random_vision_clip(
        longcat_text.LongCatImageTokenizer, longcat_text.te(), "qwen25_7b", qwen2_tower(WIDTH), WIDTH
    )
    return Models(random_model("LongCatImage", SMALL_LONGCAT), clip, miniature().vae)


def _qwen3_vl_clip(module, tokenizer, name):
    text = import_module(f"comfy.text_encoders.{module}")
    config = qwen3vl.QWEN3VL_VISION_COMMON | {
        "hidden_size": 32, "intermediate_size": 32, "num_heads": 1, "depth": 1, "deepstack_visual_indexes": [0],
        "out_hidden_size": WIDTH,
    }  # fmt: skip
    tower = qwen3vl.Qwen3VLVisionModel(config, ops=comfy.ops.manual_cast)
    return random_vision_clip(getattr(text, tokenizer), text.te(), name, tower, WIDTH)


def _mage_vae():
    """The host fixes its size, so it is built without weights and most of its blocks are dropped."""
    vae = comfy.sd.VAE({"student.dconv_encoder.proj_out.weight": torch.zeros(256, 384, 1, 1)})
    encoder, decoder = vae.first_stage_model.dconv_encoder, vae.first_stage_model.decoder_model
    del encoder.head_blocks[:], encoder.blocks[1:], decoder.blocks[1:], decoder.y_embedder.decoder.block[2:]
    randomise(vae.first_stage_model)
    return vae


@cache
def mage_flow():
    clip = _qwen3_vl_clip("mage_flow", "MageFlowTokenizer", "qwen3vl_4b")
    return Models(random_model("MageFlow", SMALL_MAGE_FLOW), clip, _mage_vae())


@cache
def joy_image():
    clip = _qwen3_vl_clip("joyimage", "JoyImageTokenizer", "qwen3vl_8b")
    return Models(random_model("JoyImage", SMALL_JOY_IMAGE), clip, qwen().vae)


@cache
def omnigen2():
    config = {"qwen25_3b_model_config": LLM | {"num_hidden_layers": 1}}
    clip = random_clip(omnigen2_text.Omnigen2Tokenizer, omnigen2_text.te(), **config)
    return Models(random_model("Omnigen2", SMALL_OMNIGEN2), clip, miniature().vae)


@cache
def boogu():
    clip = _qwen3_vl_clip("boogu", "BooguTokenizer", "qwen3vl_8b")
    return Models(random_model("Boogu", SMALL_BOOGU), clip, miniature().vae)


@cache
def sd3(t5=True):
    configs = {
        "t5xxl_model_config": load.T5 | {"d_model": 4096},
        "clip_l_model_config": load.CLIP_L | {"num_hidden_layers": 3},
    }
    clip = random_clip(sd3_text.SD3Tokenizer, sd3_text.sd3_clip(clip_g=False, t5=t5), **configs)
    return Models(random_model("SD3", SMALL_SD3), clip, miniature().vae)


@cache
def lumina():
    """A rectified flow that the pack knows nothing about."""
    return Models(random_model("Lumina2", SMALL_LUMINA), flux_clip(), miniature().vae)
