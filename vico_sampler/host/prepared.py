"""Faults in conditionings that the host would pass over in silence."""

from dataclasses import replace

import node_helpers
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from .architectures import SD3, find_architecture
from .conditioning import Conditioning, Side
from .velocity import Conds, SideVelocity

WITHOUT_REFERENCE = " without its reference"


def reference_latents(conds: dict[str, Conds]) -> list[Tensor]:
    return [
        latent for entries in conds.values() for entry in entries for latent in entry.get("reference_latents") or []
    ]


def check_time_ranges(conds: dict[str, Conds], times: list[float]) -> None:
    """Outside its time range a conditioning predicts a blank latent."""
    for name, entries in conds.items():
        for t in times:
            if not any(entry.get("timestep_end", 0) <= t <= entry.get("timestep_start", 1) for entry in entries):
                raise ValueError(
                    f"{name} has no conditioning at noise level {t:.2f}. "
                    "Widen its timestep range, or combine it with one that covers the rest."
                )


def reference_probes(model: ModelPatcher, sides: tuple[Side, Side]) -> dict[str, Conditioning]:
    """Nothing declares whether an unknown model reads references, so those prompts are also prepared without theirs."""
    if find_architecture(model) not in (None, SD3):
        return {}
    return {
        side.name + WITHOUT_REFERENCE: node_helpers.conditioning_set_values(side.prompt, {"reference_latents": None})
        for side in sides
        if any(extras.get("reference_latents") for _, extras in side.prompt)
    }


def check_reads_references(name: str, side: SideVelocity, conds: dict[str, Conds], z: Tensor, t: float) -> None:
    probe = conds.get(name + WITHOUT_REFERENCE)
    if probe and torch.equal(side(z, t), replace(side, prompt=probe)(z, t)):
        raise ValueError(
            f"{name} carries a reference, but model does not read references. "
            "Remove the ReferenceLatent node, or load an editing model such as FLUX.1 Kontext."
        )
