"""Conditionings from a model's own nodes, in the place of VicoEdit's captions and references."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import node_helpers
from comfy.model_patcher import ModelPatcher

from ...method.presets import Scale
from ..models.architectures import has_embedded_guidance
from ..models.families import Family
from ..models.prompts import Prompt, PromptEncoder
from ..models.vision import Conditioning

LAID_OVER_THE_PICTURE = ("control", "area", "mask", "concat_latent_image")


@dataclass(frozen=True)
class ReadyMade:
    inputs: dict[str, Conditioning]  # the connected ones, by name

    def references(self, name: str = "target") -> int:
        return max(len(extras.get("reference_latents") or []) for _, extras in self.inputs[name])

    def without_references(self, name: str) -> Conditioning:
        return node_helpers.conditioning_set_values(self.inputs[name], {"reference_latents": None})

    def prompt(self, name: str, scale: Scale, encoder: PromptEncoder) -> Prompt:
        """One side. Where true CFG needs a negative and none was given, it is the empty prompt."""
        negative = self.inputs.get(f"{name}_negative")
        if negative is None and encoder.true_cfg and scale.text != 1:
            negative = encoder.source("", Scale(1.0)).caption
        return Prompt(name, self.inputs[name], scale, negative)

    def for_family(self, family: Family) -> "ReadyMade":
        """The host's encoding nodes leave the references' method to a node of its own, which is easily forgotten."""
        if family.reference_method is None:
            return self
        method = {"reference_latents_method": family.reference_method}
        inputs = {
            name: [[rows, method | extras if extras.get("reference_latents") else extras] for rows, extras in entries]
            for name, entries in self.inputs.items()
        }
        return replace(self, inputs=inputs)

    def check(self, model: ModelPatcher, family: Family, close_ups: bool) -> None:
        guided = not (has_embedded_guidance(model) or family.distilled_steps)
        for name, conditioning in self.inputs.items():
            if name.endswith("_negative") and not guided:
                raise ValueError(f"{name} would be ignored: this model has its guidance built in. Disconnect it.")
            if name.startswith("source") and self.references(name):
                raise ValueError(
                    f"{name} carries a reference, which would cancel the target's. Encode it without pictures."
                )
            for rows, extras in conditioning:
                if any(len(batch) > 1 for batch in (rows, *(extras.get("reference_latents") or []))):
                    raise ValueError(
                        f"{name} holds a batch, and serves one subject. Pass the pictures through VicoEdit Reference, "
                        "which runs the edit once for each."
                    )
                if close_ups and any(extras.get(key) is not None for key in LAID_OVER_THE_PICTURE):
                    raise ValueError(
                        f"{name} carries a control picture, an area or a mask, which cannot follow a close-up. "
                        "Remove it, or set crop to off."
                    )


def read_ready_made(inputs: Mapping[str, Conditioning | None]) -> ReadyMade | None:
    connected = {name: conditioning for name, conditioning in inputs.items() if conditioning is not None}
    if not connected:
        return None
    for name in ("source", "target"):
        if name not in connected:
            raise ValueError(
                f"{next(iter(connected))} is connected, but {name} is not. "
                "Connect both source and target, or no conditioning at all."
            )
    return ReadyMade(connected)
