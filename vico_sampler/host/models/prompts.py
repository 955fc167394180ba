"""The conditionings of the two sides, and how each family encodes them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import comfy.utils
import node_helpers
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP
from torch import Tensor

from ...settings import Scale
from ..checks import check_text_width
from .architectures import has_embedded_guidance
from .families import Family

Conditioning = list[list[Any]]

VISION_SLOT = "<|vision_start|><|image_pad|><|vision_end|>"
VISION_PIXELS: dict[str | None, int] = {"edit": 1024 * 1024, "edit_plus": 384 * 384}


@dataclass(frozen=True)
class Prompt:
    """All that one side is told."""

    name: str  # "source" or "target", as the nodes' inputs are called
    caption: Conditioning
    scale: Scale
    negative: Conditioning | None = None
    reference_negative: Conditioning | None = None  # the empty prompt with the reference, for Eq. 33

    @property
    def negative_scale(self) -> float | None:
        """The scale of the CFG term that `negative` enters."""
        return self.scale.text if self.reference_negative is None else self.scale.image

    def for_model(self, model: ModelPatcher) -> "Prompt":
        """With `scale` as true CFG: a guidance-distilled model takes it as an input, and needs one pass."""
        for name, conditioning in self.named().items():
            for rows, _ in conditioning:
                check_text_width(model, rows, name)
        if has_embedded_guidance(model):
            _, *negatives = self.named()
            if negatives:
                raise ValueError(
                    f"{negatives[0]} would be ignored: this model has its guidance built in. Disconnect it."
                )
            caption = node_helpers.conditioning_set_values(self.caption, {"guidance": self.scale.text})
            return Prompt(self.name, caption, Scale(1.0))
        if self.negative is None and self.negative_scale != 1:
            raise ValueError(
                f"{self.name}_negative is needed, since this model uses true CFG. "
                "Connect an empty prompt to it or, on a few-step model, set the scales to 1."
            )
        return self

    def named(self) -> dict[str, Conditioning]:
        """By input name. None is called "positive", whose ControlNet the host would spread to the other side."""
        inputs = {
            self.name: self.caption,
            f"{self.name}_negative": self.negative,
            "reference_negative": self.reference_negative,
        }
        return {name: conditioning for name, conditioning in inputs.items() if conditioning is not None}

    def reference_latents(self) -> list[Tensor]:
        entries = (extras for conditioning in self.named().values() for _, extras in conditioning)
        return [latent for extras in entries for latent in extras.get("reference_latents") or []]


class PromptEncoder:
    """Encodes the prompts of one node run, each distinct text once."""

    def __init__(self, model: ModelPatcher, clip: CLIP, family: Family) -> None:
        self.model = model
        self.clip = clip
        self.family = family
        self.true_cfg = not has_embedded_guidance(model)
        self.texts: dict[str, Conditioning] = {}

    def source(self, text: str, scale: Scale) -> Prompt:
        return self._without_references("source", text, scale)

    def target(
        self, text: str, scale: Scale, latents: Sequence[Tensor] = (), pictures: Sequence[Tensor] = ()
    ) -> Prompt:
        """`latents` are the references'. Only a family with a vision encoder needs their `pictures` too."""
        if not latents:
            return self._without_references("target", text, scale)
        extras: dict[str, Any] = {"reference_latents": list(latents)}
        if self.family.reference_method:
            extras["reference_latents_method"] = self.family.reference_method

        def with_references(text: str) -> Conditioning:
            encoded = self._with_vision(text, pictures) if self.family.vision else self._text(text)
            return node_helpers.conditioning_set_values(encoded, extras)

        prompt = Prompt("target", with_references(text), scale)
        if not self.true_cfg or (scale.text == 1 and scale.image in (None, 1)):
            return prompt
        reference_negative = None if scale.image is None else with_references("")
        return replace(prompt, negative=self._text(""), reference_negative=reference_negative)

    def _without_references(self, name: str, text: str, scale: Scale) -> Prompt:
        if self.true_cfg and (scale.text == 1 or not text):  # guiding the empty prompt away from itself does nothing
            return Prompt(name, self._text(text), Scale(1.0))
        return Prompt(name, self._text(text), scale, self._text("") if self.true_cfg else None)

    def _text(self, text: str) -> Conditioning:
        if text not in self.texts:
            self.texts[text] = self.clip.encode_from_tokens_scheduled(self.clip.tokenize(text))
            check_text_width(self.model, self.texts[text][0][0], "clip")
        return self.texts[text]

    def _with_vision(self, text: str, pictures: Sequence[Tensor]) -> Conditioning:
        pictures = [_to_area(picture, VISION_PIXELS[self.family.vision]) for picture in pictures]
        options = {}
        if self.family.vision == "edit_plus":
            text = "".join(f"Picture {number}: {VISION_SLOT}" for number in range(1, len(pictures) + 1)) + text
            options["llama_template"] = self.clip.tokenizer.llama_template_images.replace(VISION_SLOT, "")
        tokens = self.clip.tokenize(text, images=[picture.movedim(1, -1) for picture in pictures], **options)
        return self.clip.encode_from_tokens_scheduled(tokens)


def _to_area(picture: Tensor, pixels: int) -> Tensor:
    """As the host's own Qwen nodes scale a picture for the vision encoder."""
    scale = math.sqrt(pixels / math.prod(picture.shape[-2:]))
    height, width = (round(side * scale) for side in picture.shape[-2:])
    return comfy.utils.common_upscale(picture, width, height, "area", "disabled")
