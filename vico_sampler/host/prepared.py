"""Faults in conditionings that the host would pass over in silence."""

from dataclasses import replace

import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from .architectures import SD3, find_architecture
from .velocity import Conds, SideVelocity


def reference_latents(conds: dict[str, Conds]) -> list[Tensor]:
    return [latent for entries in conds.values() for entry in entries for latent in entry.get("reference_latents", [])]


def check_time_ranges(conds: dict[str, Conds], times: list[float]) -> None:
    """Outside its time range a conditioning predicts a blank latent."""
    for name, entries in conds.items():
        for t in times:
            if not any(entry.get("timestep_end", 0) <= t <= entry.get("timestep_start", 1) for entry in entries):
                raise ValueError(
                    f"{name} has no conditioning at noise level {t:.2f}. "
                    "Widen its timestep range, or combine it with one that covers the rest."
                )


def check_reads_references(model: ModelPatcher, side: SideVelocity, z: Tensor, t: float) -> None:
    """Nothing declares whether an unknown model reads reference latents, so try it with and without."""
    if not reference_latents({"": side.prompt}) or find_architecture(model) not in (None, SD3):
        return
    without = [
        {**entry, "model_conds": {key: value for key, value in entry["model_conds"].items() if not key.startswith("ref")}}
        for entry in side.prompt
    ]
    if torch.equal(side(z, t), replace(side, prompt=without)(z, t)):
        raise ValueError(
            "target or source carries a reference, but model does not read references. "
            "Remove the ReferenceLatent node, or load an editing model such as FLUX.1 Kontext."
        )
