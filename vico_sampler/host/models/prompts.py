"""The conditionings of the two sides, and how each family encodes them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import node_helpers
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP
from torch import Tensor

from ...method.presets import Scale
from .architectures import has_embedded_guidance
from .checks import check_text_width
from .families import Family
from .vision import Conditioning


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
    """Encodes the prompts of one node run, each distinct text once with each set of pictures."""

    def __init__(self, model: ModelPatcher, clip: CLIP, family: Family) -> None:
        self.model = model
        self.clip = clip
        self.family = family
        self.true_cfg = not has_embedded_guidance(model)
        self.encoded: dict[tuple[Any, ...], Conditioning] = {}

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
            return node_helpers.conditioning_set_values(self._encode(text, pictures), extras)

        prompt = Prompt("target", with_references(text), scale)
        if not self.true_cfg or (scale.text == 1 and scale.image in (None, 1)):
            return prompt
        reference_negative = None if scale.image is None else with_references("")
        return replace(prompt, negative=self._encode(""), reference_negative=reference_negative)

    def _without_references(self, name: str, text: str, scale: Scale) -> Prompt:
        if self.true_cfg and (scale.text == 1 or not text):  # guiding the empty prompt away from itself does nothing
            return Prompt(name, self._encode(text), Scale(1.0))
        return Prompt(name, self._encode(text), scale, self._encode("") if self.true_cfg else None)

    def _encode(self, text: str, pictures: Sequence[Tensor] = ()) -> Conditioning:
        """A family's node serves prompts without pictures too: a system prompt that differed would enter the edit."""
        vision = self.family.vision
        images = [picture.movedim(1, -1) for picture in pictures] if vision else []
        key = (text, *map(_fingerprint, images))
        if key not in self.encoded:
            self.encoded[key] = (
                vision(self.clip, text, images)
                if vision
                else self.clip.encode_from_tokens_scheduled(self.clip.tokenize(text))
            )
            check_text_width(self.model, self.encoded[key][0][0], "clip")
        return self.encoded[key]


def _fingerprint(image: Tensor) -> tuple[Any, ...]:
    """Callers frame a reference anew for each prompt, so it is known by its pixels."""
    return image.shape, hashlib.sha256(image.cpu().numpy().tobytes()).digest()
