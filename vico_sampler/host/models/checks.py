"""Inputs that do not belong together are refused here, by name and as early as they can be told."""

import unicodedata
from typing import Any

import comfy.model_sampling
import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor

from ...method.phrases import Phrases
from .architectures import Architecture, find_architecture, model_config

T5_UNKNOWN = 2
UNHOOKABLE = (
    "keep and change need attention blocks that can be hooked, and this model has none. "
    "Leave keep and change empty (or concepts unconnected): the word-free mask works on any model."
)


def check_model(model: ModelPatcher) -> None:
    sampling = model.get_model_object("model_sampling")
    # Some image-to-image samplings derive from the host's rectified flow and then predict something else.
    if type(sampling).calculate_denoised is not comfy.model_sampling.CONST.calculate_denoised:
        raise ValueError(
            f"model ({type(model.model).__name__}) is not a rectified flow, which VicoEdit needs. "
            "Load a FLUX, Qwen-Image or SD3 model; SD 1.5 and SDXL cannot be used."
        )


def hookable_architecture(model: ModelPatcher) -> Architecture:
    architecture = find_architecture(model)
    if architecture is None or not any(architecture.blocks(model.get_model_object("diffusion_model"))):
        raise ValueError(UNHOOKABLE)
    return architecture


def check_concepts(model: ModelPatcher, rows: Tensor, blocks: range | None = None) -> None:
    depth, _ = hookable_architecture(model).blocks(model.get_model_object("diffusion_model"))
    check_text_width(model, rows, "concepts")
    if blocks is not None and (not blocks or blocks.stop > depth):
        raise ValueError(f"blocks must lie among this model's double blocks, 0 to {depth - 1}. Or leave it empty.")


def check_vae(model: ModelPatcher, vae: VAE, name: str = "vae") -> None:
    latents = model.get_model_object("latent_format")
    if (vae.latent_channels, vae.latent_dim) != (latents.latent_channels, latents.latent_dimensions):
        raise ValueError(
            f"{name} belongs to another family: it makes {vae.latent_channels}-channel {vae.latent_dim}-D latents, "
            f"and model takes {latents.latent_channels}-channel {latents.latent_dimensions}-D ones. "
            "Load the model's own VAE."
        )


def check_clip(model: ModelPatcher, clip: CLIP) -> None:
    architecture = find_architecture(model)
    if architecture is None:
        return
    classes = [kind.__name__ for kind in type(clip.tokenizer).__mro__]
    if set(clip.tokenize("")) not in architecture.tokenizers or architecture.tokenizer_class not in (None, *classes):
        raise ValueError(f"clip is not a text encoder for {architecture.name}. Load {architecture.text_encoder}.")


def check_readable(clip: CLIP, text: str, name: str) -> None:
    """T5 has one token for all that it does not know. A stray accent or emoji costs little, but a script does not."""
    only_symbols = not any(character.isalnum() for character in text)
    for word in text.split():
        foreign = any(letter.isalpha() and "LATIN" not in unicodedata.name(letter, "") for letter in word)
        if (foreign or only_symbols) and _has_unknown_token(clip, word):
            raise ValueError(
                f'{name} holds "{word}", which the text encoder cannot read. This model needs English, so translate it.'
            )


def check_phrases(clip: CLIP, phrases: Phrases) -> None:
    for name, listed in (("keep", phrases.keep), ("change", phrases.change)):
        for phrase in listed:
            check_readable(clip, phrase, name)


def _has_unknown_token(clip: CLIP, word: str) -> bool:
    return any(token[0] == T5_UNKNOWN for chunk in clip.tokenize(word).get("t5xxl", []) for token in chunk)


def check_text_width(model: ModelPatcher, rows: Tensor, name: str) -> None:
    architecture = find_architecture(model)
    if architecture and rows.shape[-1] != architecture.text_width(model_config(model)):
        raise ValueError(f"{name} came from another model's text encoder. For clip, load {architecture.text_encoder}.")


def check_latent(model: ModelPatcher, latent: Tensor) -> None:
    latents = model.get_model_object("latent_format")
    remedy = "Connect the source picture through VAE Encode, with the model's own VAE."
    if not latent.flatten(1).any(1).all():
        raise ValueError(f"latent is empty, so there is nothing to edit. {remedy}")
    if (latent.shape[1], latent.ndim - 2) != (latents.latent_channels, latents.latent_dimensions):
        raise ValueError(f"latent came from a VAE of another family. {remedy}")
    if latent.ndim == 5 and latent.shape[2] > 1:
        raise ValueError(
            "latent holds several frames: this VAE takes a batch for a video. Encode one picture at a time."
        )
    check_finite(latent, "vae", "Start ComfyUI with --fp32-vae, and check that the picture holds no NaN.")


def check_time_ranges(conds: dict[str, list[dict[str, Any]]], times: list[float]) -> None:
    """Outside its time range a conditioning predicts a blank latent, and the host says nothing."""
    for name, entries in conds.items():
        for t in times:
            if not any(entry.get("timestep_end", 0) <= t <= entry.get("timestep_start", 1) for entry in entries):
                raise ValueError(
                    f"{name} has no conditioning at noise level {t:.2f}. "
                    "Widen its timestep range, or combine it with one that covers the rest."
                )


def check_finite(x: Tensor, name: str, remedy: str) -> None:
    if not torch.isfinite(x).all():
        raise ValueError(f"{name} produced NaN or infinite values. {remedy}")


def check_prediction(x: Tensor) -> None:
    check_finite(
        x,
        "model",
        "Load it with weight_dtype default, try without LoRAs and --fast or Sage attention, or use bf16 weights.",
    )
