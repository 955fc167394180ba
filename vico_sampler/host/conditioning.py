"""The conditionings of the two sides, and how each family encodes them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import node_helpers
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor

from ..filters import resize
from .architectures import has_embedded_guidance
from .checks import check_text_width
from .families import Family, Scales
from .latents import encode_picture

Conditioning = list[list[Any]]

VISION_SLOT = "<|vision_start|><|image_pad|><|vision_end|>"
EDIT_PLUS_VISION_PIXELS = 384 * 384


@dataclass(frozen=True)
class Side:
    name: str  # "source" or "target", as the nodes' inputs are called
    prompt: Conditioning
    scale: float
    negative: Conditioning | None = None
    reference_negative: Conditioning | None = None  # the empty prompt with the reference, for Eq. 33
    image_scale: float = 1.0

    def for_model(self, model: ModelPatcher) -> "Side":
        """With `scale` as true CFG: a guidance-distilled model takes it as an input, and needs one pass."""
        for name, conditioning in self.named().items():
            for rows, _ in conditioning:
                check_text_width(model, rows, name)
        if has_embedded_guidance(model):
            if unused := list(self.named())[1:]:
                raise ValueError(f"{unused[0]} would be ignored: this model has its guidance built in. Disconnect it.")
            prompt = node_helpers.conditioning_set_values(self.prompt, {"guidance": self.scale})
            return replace(self, prompt=prompt, scale=1.0)
        if self.negative is None and (self.scale if self.reference_negative is None else self.image_scale) != 1:
            raise ValueError(
                f"{self.name}_negative is needed, since this model uses true CFG. "
                "Connect an empty prompt to it or, on a few-step model, set the scales to 1."
            )
        return self

    def named(self) -> dict[str, Conditioning]:
        """By input name. None is called "positive", whose ControlNet the host would spread to the other side."""
        names = (self.name, f"{self.name}_negative", "reference_negative")
        given = (self.prompt, self.negative, self.reference_negative)
        return {name: conditioning for name, conditioning in zip(names, given, strict=True) if conditioning is not None}


class Encoder:
    """Encodes the prompts of one node run, each distinct one once."""

    def __init__(self, model: ModelPatcher, clip: CLIP, vae: VAE, family: Family, scales: Scales) -> None:
        self.clip, self.vae, self.family, self.scales = clip, vae, family, scales
        self.true_cfg = not has_embedded_guidance(model)
        self.texts: dict[str, Conditioning] = {}

    def source(self, prompt: str) -> Side:
        return self._text_side("source", prompt, self.scales.source)

    def target(self, prompt: str, references: list[Tensor]) -> Side:
        if not references:
            return self._text_side("target", prompt, self.scales.target)
        extras: dict[str, Any] = {"reference_latents": [encode_picture(self.vae, picture) for picture in references]}
        if self.family.reference_method:
            extras["reference_latents_method"] = self.family.reference_method

        def with_references(text: str) -> Conditioning:
            encoded = self.with_vision(text, references) if self.family.vision else self._text(text)
            return node_helpers.conditioning_set_values(encoded, extras)

        side = Side("target", with_references(prompt), self.scales.target)
        if not self.true_cfg or (side.scale == 1 and self.scales.image in (None, 1)):
            return side
        if self.scales.image is None:
            return replace(side, negative=self._text(""))
        return replace(
            side, negative=self._text(""), reference_negative=with_references(""), image_scale=self.scales.image
        )

    def _text_side(self, name: str, prompt: str, scale: float) -> Side:
        if self.true_cfg and (scale == 1 or not prompt):  # guiding the empty prompt away from itself does nothing
            return Side(name, self._text(prompt), 1.0)
        return Side(name, self._text(prompt), scale, self._text("") if self.true_cfg else None)

    def _text(self, text: str) -> Conditioning:
        if text not in self.texts:
            self.texts[text] = self.clip.encode_from_tokens_scheduled(self.clip.tokenize(text))
        return self.texts[text]

    def with_vision(self, text: str, pictures: list[Tensor]) -> Conditioning:
        options = {}
        if self.family.vision == "edit_plus":
            pictures = [_to_area(picture, EDIT_PLUS_VISION_PIXELS) for picture in pictures]
            text = "".join(f"Picture {number}: {VISION_SLOT}" for number in range(1, len(pictures) + 1)) + text
            options["llama_template"] = self.clip.tokenizer.llama_template_images.replace(VISION_SLOT, "")
        tokens = self.clip.tokenize(text, images=[picture.movedim(1, -1) for picture in pictures], **options)
        return self.clip.encode_from_tokens_scheduled(tokens)


def _to_area(picture: Tensor, pixels: int) -> Tensor:
    scale = math.sqrt(pixels / math.prod(picture.shape[-2:]))
    return resize(picture, [round(side * scale) for side in picture.shape[-2:]])
