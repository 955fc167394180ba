"""Whether a run can leave tokens out, and in how many blocks there is memory to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import comfy.model_management
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...method.presets import Effort
from ..models.architectures import Architecture, find_architecture
from .brief import Brief
from .hooks.token_skipping import TokenSkipper, reference_tokens, reused_rows

# What makes a conditioning's passes differ from step to step, or ties a mask to all its tokens.
IRREGULAR = {"area", "mask", "start_percent", "end_percent", "attention_mask_img_shape"}


class Skipping(NamedTuple):
    effort: Effort  # without the levers that cannot be had
    blocks: int = 0  # the last so many leave tokens out
    bytes: int = 0  # of stored keys and values
    reachable: bool = False

    def skipper(self, model: ModelPatcher, outlines: Sequence[Tensor] = ()) -> TokenSkipper | None:
        if not (self.reachable and (self.blocks or outlines)):
            return None
        return TokenSkipper(model, self.effort.reference_refresh, self.blocks, outlines)


def plan_skipping(brief: Brief, batch: int, available: float) -> Skipping:
    """In as many blocks as there is memory for the references' keys and values. The others compute every token."""
    whole = replace(brief.effort, whole_every=1, reference_refresh=1)
    architecture, transformer = find_architecture(brief.model), brief.model.get_model_object("diffusion_model")
    depth = len(architecture.block_keys(transformer)) if architecture else 0
    if architecture is None or not depth or _counts_on_every_token(brief):
        return Skipping(whole)
    if brief.effort == whole:
        return Skipping(whole, reachable=True)
    per_block = batch * _bytes_per_block(brief, architecture)
    blocks = min(depth, int(max(0, available) // per_block)) if per_block else depth
    return Skipping(brief.effort if blocks else whole, blocks, blocks * per_block, reachable=True)


def _counts_on_every_token(brief: Brief) -> bool:
    """Both sides must be cut alike, so one such patch or conditioning keeps all passes whole."""
    options = brief.model.model_options["transformer_options"]
    irregular = any(len(entries) > 1 or IRREGULAR & entries[0][1].keys() for entries in brief.conditionings.values())
    return bool(options.get("patches") or options.get("patches_replace") or irregular)


def _bytes_per_block(brief: Brief, architecture: Architecture) -> int:
    transformer, tokens = brief.model.get_model_object("diffusion_model"), 0
    for prompt, outlines in ((brief.source, ()), (brief.target, brief.outlines)):
        for ((rows, extras),) in prompt.named().values():
            if latents := extras.get("reference_latents"):
                tokens += int(reference_tokens(latents, outlines, architecture.patch_size(transformer)).sum())
                tokens += reused_rows(rows) if architecture.prompt_holds_reference else 0
    size = comfy.model_management.dtype_size(brief.model.model.get_dtype_inference())
    return 2 * tokens * architecture.width(transformer) * size
