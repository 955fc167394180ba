"""What each family of weights needs. A new family is one entry here and one in tests/test_families.py."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from comfy.model_patcher import ModelPatcher

from .architectures import FLUX1, FLUX2, QWEN, SD3, Architecture, find_architecture, has_embedded_guidance, model_config


class Scales(NamedTuple):
    source: float
    target: float
    image: float | None = None  # Eq. 33's c_I; None scales text and image together


@dataclass(frozen=True)
class Family:
    architecture: Architecture | None  # None fits any model, and hooks nothing
    replace: Scales
    add: Scales
    start: float  # noise level of the first step
    steps: int  # the steps that run in the `paper` preset
    draws: int = 1
    alpha: float = 0.5
    tau: float = 0.25
    few_step: bool = False  # distilled for `steps`, which then holds for every preset
    references: int = 0
    vision: Literal["edit", "edit_plus"] | None = None  # how the text encoder is shown the references
    reference_method: str | None = None


_UNGUIDED = Scales(1.0, 1.0)

# Table 4 of VicoEdit: 47 and 45 of 50 steps.
_KONTEXT = Family(FLUX1, Scales(1.5, 5.5), Scales(1.5, 6.0), start=0.98019, steps=47, draws=3, references=3)
_QWEN = Family(
    QWEN, Scales(1.5, 7.5, 2.5), Scales(1.5, 8.0, 3.0), start=0.96601, steps=45, draws=2, alpha=1.0,
    references=1, vision="edit",
)  # fmt: skip
# FlowEdit's supplement: 24 of 28 steps, and 33 of 50.
_FLUX1_DEV = Family(FLUX1, Scales(1.5, 5.5), Scales(1.5, 5.5), start=0.94987, steps=24)
_SD3 = Family(SD3, Scales(3.5, 13.5), Scales(3.5, 13.5), start=0.85345, steps=33)
# Nothing is published for the rest. Each takes its nearest published relative's settings.
_QWEN_2509 = replace(_QWEN, references=3, vision="edit_plus")
_QWEN_2511 = replace(_QWEN_2509, reference_method="index_timestep_zero")
_FLUX2 = replace(_KONTEXT, architecture=FLUX2)
_OTHER = replace(_FLUX1_DEV, architecture=None)


def _few_step(parent: Family, steps: int = 4) -> Family:
    return replace(parent, replace=_UNGUIDED, add=_UNGUIDED, steps=steps, few_step=True)


FAMILIES = {
    "flux1-kontext": _KONTEXT,
    "flux1-dev": _FLUX1_DEV,
    "flux1-schnell": _few_step(_FLUX1_DEV),
    "flux2-dev": _FLUX2,
    "flux2-klein": _few_step(_FLUX2),
    "flux2-klein-base": _FLUX2,
    "qwen-image-edit": _QWEN,
    "qwen-image-edit-lightning": _few_step(_QWEN),
    "qwen-image-edit-2509": _QWEN_2509,
    "qwen-image-edit-2509-lightning": _few_step(_QWEN_2509),
    "qwen-image-edit-2511": _QWEN_2511,
    "qwen-image-edit-2511-lightning": _few_step(_QWEN_2511),
    "sd3": _SD3,
    "other": _OTHER,
    "other-few-step": _few_step(_OTHER, steps=8),
}


def pick_family(model: ModelPatcher, name: str) -> str:
    """`name`, checked against the model; for "auto", the paper's model or else the commonest of that architecture."""
    architecture = find_architecture(model)
    if name != "auto":
        wanted = FAMILIES[name].architecture
        if wanted not in (None, architecture):
            raise ValueError(f"family is {name}, but model is not a {wanted.name} model. Set family to auto.")
        return name
    if architecture is FLUX1:
        return "flux1-kontext" if has_embedded_guidance(model) else "flux1-schnell"
    if architecture is FLUX2:
        return "flux2-dev" if has_embedded_guidance(model) else "flux2-klein"
    if architecture is QWEN:
        marked_2511 = model_config(model).get("default_ref_method") == _QWEN_2511.reference_method
        return "qwen-image-edit-2511" if marked_2511 else "qwen-image-edit"
    return "sd3" if architecture is SD3 else "other"
