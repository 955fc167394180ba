"""The transformers that the pack knows, and how they differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import comfy.model_base
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from .scoring import FLUX1_SCORING, FLUX2_SCORING, UNPUBLISHED_SCORING, Scoring


def _embed_flux(transformer: Any, rows: Tensor) -> Tensor:
    return transformer.txt_in(rows if transformer.txt_norm is None else transformer.txt_norm(rows))


def _without_pooled_text(transformer: Any, vec: Tensor, pooled: Tensor | None) -> Tensor:
    """ConceptAttention modulates its concepts with a zero pooled vector, so that the prompt does not colour them."""
    if pooled is None or transformer.vector_in is None:
        return vec
    pooled = pooled[:, : transformer.params.vec_in_dim].to(vec)
    return vec - transformer.vector_in(pooled) + transformer.vector_in(torch.zeros_like(pooled))


@dataclass(frozen=True)
class Architecture:
    name: str
    text_encoder: str  # what to tell a user who loaded another
    tokenizers: tuple[set[str], ...]  # the keys that its text encoders' tokens come under
    text_width: Callable[[dict[str, Any]], int]  # from the model's configuration
    double_blocks: str | None  # attribute names on the transformer; None where the host offers no hook
    single_blocks: str | None = None
    embed: Callable[[Any, Tensor], Tensor] = _embed_flux  # text rows -> the blocks' width
    modulate: Callable[[Any, Any, Tensor | None], Any] = lambda transformer, vec, pooled: vec
    scoring: Scoring = UNPUBLISHED_SCORING
    tokenizer_class: str | None = None  # where one encoder's file serves several models, each with its own template
    patch_size: Callable[[Any], int] = lambda transformer: transformer.patch_size
    width: Callable[[Any], int] = lambda transformer: transformer.txt_in.out_features
    text_first: bool = True  # in attention; text that comes last has no rows in the blocks' rotary table
    prompt_holds_reference: bool = False  # as a vision encoder's rows, before the caption's

    def blocks(self, transformer: Any) -> tuple[int, int]:
        """How many double and single blocks can be hooked: none, where another engine stands in for the host's."""
        double, single = (
            len(getattr(transformer, name or "", ())) for name in (self.double_blocks, self.single_blocks)
        )
        return double, single

    def block_keys(self, transformer: Any) -> list[tuple[str, int]]:
        double, single = self.blocks(transformer)
        return [("double_block", i) for i in range(double)] + [("single_block", i) for i in range(single)]


FLUX1 = Architecture(
    "FLUX.1",
    "clip_l and t5xxl in DualCLIPLoader, type flux",
    ({"l", "t5xxl"},),
    lambda config: config["context_in_dim"],
    "double_blocks",
    "single_blocks",
    modulate=_without_pooled_text,
    scoring=FLUX1_SCORING,
)
FLUX2 = Architecture(
    "FLUX.2",
    "the model's own Mistral or Qwen3 encoder in CLIPLoader, type flux2",
    ({"mistral3_24b"}, {"qwen3_4b"}, {"qwen3_8b"}),
    lambda config: config["context_in_dim"],
    "double_blocks",
    "single_blocks",
    scoring=FLUX2_SCORING,
)
QWEN = Architecture(
    "Qwen-Image",
    "qwen_2.5_vl_7b in CLIPLoader, type qwen_image",
    ({"qwen25_7b"},),
    lambda config: config.get("joint_attention_dim", 3584),
    "transformer_blocks",
    tokenizer_class="QwenImageTokenizer",
    prompt_holds_reference=True,
)
SD3 = Architecture(
    "SD3",
    "the checkpoint's own encoders, or TripleCLIPLoader",
    ({"g", "l", "t5xxl"},),
    lambda config: config["context_embedder_config"]["params"]["in_features"],
    "joint_blocks",
    embed=lambda transformer, rows: transformer.context_embedder(rows),
    width=lambda transformer: transformer.context_embedder.out_features,
)
LONGCAT = Architecture(
    "LongCat-Image",
    "qwen_2.5_vl_7b in CLIPLoader, type longcat_image",
    ({"qwen25_7b"},),
    lambda config: config["context_in_dim"],
    "double_blocks",
    "single_blocks",
    tokenizer_class="LongCatImageTokenizer",
)
MAGE_FLOW = Architecture(
    "Mage-Flow",
    "qwen3vl_4b in CLIPLoader, type mage",
    ({"qwen3vl_4b"},),
    lambda config: config.get("joint_attention_dim", 2560),
    "transformer_blocks",
    tokenizer_class="MageFlowTokenizer",
    prompt_holds_reference=True,
)
JOY_IMAGE = Architecture(
    "JoyAI-Image",
    "qwen3vl_8b_joyimage_edit in CLIPLoader, type joyimage",
    ({"qwen3vl_8b"},),
    lambda config: config["text_dim"],
    "double_blocks",
    embed=lambda transformer, rows: transformer.condition_embedder.text_embedder(rows),
    tokenizer_class="JoyImageTokenizer",
    patch_size=lambda transformer: transformer.patch_size[-1],
    width=lambda transformer: transformer.img_in.out_channels,
    text_first=False,
    prompt_holds_reference=True,
)
OMNIGEN2 = Architecture(
    "OmniGen2",
    "qwen_2.5_vl (3B) in CLIPLoader, type omnigen2",
    ({"qwen25_3b"},),
    lambda config: config["text_feat_dim"],
    double_blocks=None,
)
BOOGU = Architecture(
    "Boogu-Image",
    "qwen3vl_8b in CLIPLoader, type boogu",
    ({"qwen3vl_8b"},),
    lambda config: config["instruction_feat_dim"],
    double_blocks=None,
    tokenizer_class="BooguTokenizer",
)
BY_IMAGE_MODEL = {
    "flux2": FLUX2,
    "qwen_image": QWEN,
    "mage_flow": MAGE_FLOW,
    "joyimage": JOY_IMAGE,
    "omnigen2": OMNIGEN2,
    "boogu": BOOGU,
}


def model_config(model: ModelPatcher) -> dict[str, Any]:
    return model.model.model_config.unet_config


def find_architecture(model: ModelPatcher) -> Architecture | None:
    config = model_config(model)
    if isinstance(model.model, comfy.model_base.SD3):
        return SD3
    if isinstance(model.model, comfy.model_base.LongCatImage):
        return LONGCAT
    if config.get("image_model") == "flux":
        return None if config.get("txt_ids_dims") else FLUX1  # Ovis-Image borrows FLUX.1's blocks
    return BY_IMAGE_MODEL.get(config.get("image_model", ""))


def has_embedded_guidance(model: ModelPatcher) -> bool:
    return bool(model_config(model).get("guidance_embed"))
