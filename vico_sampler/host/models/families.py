"""What each family of weights needs. A new family is one entry here and one in tests/test_families.py."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...method.presets import METHODS, PRESETS, Effort, Preset, Scale, Task
from .architectures import (
    BOOGU,
    FLUX1,
    FLUX2,
    JOY_IMAGE,
    LONGCAT,
    MAGE_FLOW,
    OMNIGEN2,
    QWEN,
    SD3,
    Architecture,
    find_architecture,
    has_embedded_guidance,
    model_config,
)
from .noise_levels import flux2_levels, simple_levels
from .vision import Vision, boogu_edit, joy_image_edit, mage_flow_edit, qwen_edit, qwen_edit_plus

NATIVE_SCALE = 2.5  # as in the host's own editing templates
TIMESTEP_ZERO = "index_timestep_zero"  # the reference is modulated as a clean picture
FLUX_REFERENCE_METHOD = "diffusion_model.params.default_ref_method"


@dataclass(frozen=True, kw_only=True)
class Family:
    architecture: Architecture | None  # None fits any model, and hooks nothing
    source: Scale
    replace: Scale  # the target's, for each task
    add: Scale
    start: float  # noise level of the first step
    paper: Preset
    alpha: float = 0.5
    tau: float = 0.25
    distilled_steps: int | None = None  # a few-step model's own, which hold in every preset
    levels: Callable[[ModelPatcher, int, int], Tensor] = simple_levels  # for so many steps and pixels, if distilled
    references: int = 0
    vision: Vision | None = None  # the host's node that shows the text encoder the references
    reference_method: str | None = None

    @property
    def gentle(self) -> Scale:
        """For passes that have no old subject to push out."""
        return Scale(min(self.replace.text, NATIVE_SCALE))

    def preset(self, name: str) -> Preset:
        preset = self.paper if name == "paper" else PRESETS[name]
        return replace(preset, steps=self.distilled_steps or preset.steps)

    def target(self, task: Task, strength: float = 1.0) -> Scale:
        scale = {Task.REPLACE: self.replace, Task.ADD: self.add, Task.REMOVE: self.gentle}[task]
        # Any scale but 1 would turn on CFG in a model that was distilled without it.
        return scale if self.distilled_steps else replace(scale, text=scale.text * strength)

    def push(self, strength: float) -> float:
        """With no guidance to scale, `strength` scales the edit's own velocity while the layout is decided."""
        return strength if self.distilled_steps else 1.0


def _published(steps: int, draws: int) -> Preset:
    return Preset(steps, Effort(draws=draws), Effort(draws=draws), METHODS["paper"])


def _few_step(parent: Family, steps: int = 4) -> Family:
    return replace(parent, source=Scale(1.0), replace=Scale(1.0), add=Scale(1.0), distilled_steps=steps)


# Table 4 of VicoEdit: 47 and 45 of 50 steps.
_KONTEXT = Family(
    architecture=FLUX1,
    source=Scale(1.5),
    replace=Scale(5.5),
    add=Scale(6.0),
    start=0.98019,
    paper=_published(47, draws=3),
    references=3,
)
_QWEN = Family(
    architecture=QWEN,
    source=Scale(1.5),
    replace=Scale(7.5, image=2.5),
    add=Scale(8.0, image=3.0),
    start=0.96601,
    paper=_published(45, draws=2),
    alpha=1.0,
    references=1,
    vision=qwen_edit,
)
# FlowEdit's supplement: 24 of 28 steps, and 33 of 50.
_FLUX1_DEV = replace(_KONTEXT, add=Scale(5.5), start=0.94987, paper=_published(24, draws=1), references=0)
_SD3 = Family(
    architecture=SD3,
    source=Scale(3.5),
    replace=Scale(13.5),
    add=Scale(13.5),
    start=0.85345,
    paper=_published(33, draws=1),
)
# Nothing is published for these. Each takes its nearest published relative's settings.
_QWEN_2509 = replace(_QWEN, references=3, vision=qwen_edit_plus)
_QWEN_2511 = replace(_QWEN_2509, reference_method=TIMESTEP_ZERO)
_FLUX2 = replace(_KONTEXT, architecture=FLUX2, levels=flux2_levels)
_OTHER = replace(_FLUX1_DEV, architecture=None)


def _from_template(architecture: Architecture, scale: Scale, steps: int, vision: Vision | None) -> Family:
    """The target's scales and the steps of the host's own template. What it cannot give is Qwen-Image-Edit's."""
    paper = _published(steps, draws=2)
    return replace(_QWEN_2509, architecture=architecture, replace=scale, add=scale, paper=paper, vision=vision)


# A template whose negative prompt keeps the reference is Eq. 33 with an image scale of 1.
_LONGCAT = replace(
    _from_template(LONGCAT, Scale(4.5, image=1.0), 50, qwen_edit), references=1, reference_method="index"
)
_MAGE_FLOW = _from_template(MAGE_FLOW, Scale(5.0, image=1.0), 30, mage_flow_edit)
_JOY_IMAGE = _from_template(JOY_IMAGE, Scale(4.0, image=1.0), 40, joy_image_edit)
_FIRERED = _from_template(QWEN, Scale(4.0, image=1.0), 40, qwen_edit_plus)
_OMNIGEN2 = _from_template(OMNIGEN2, Scale(5.0, image=2.0), 20, vision=None)
_BOOGU = _from_template(BOOGU, Scale(3.5, image=1.0), 25, boogu_edit)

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
    "flux2-klein-kv": replace(_few_step(_FLUX2), reference_method=TIMESTEP_ZERO),
    "firered-image-edit": _FIRERED,
    "firered-image-edit-lightning": _few_step(_FIRERED, steps=8),
    "longcat-image-edit": _LONGCAT,
    "longcat-image-edit-turbo": _few_step(_LONGCAT, steps=8),
    "mage-flow-edit": _MAGE_FLOW,
    "mage-flow-edit-turbo": _few_step(_MAGE_FLOW),
    "joyai-image-edit": _JOY_IMAGE,
    "omnigen2": _OMNIGEN2,
    "boogu-image-edit": _BOOGU,
}


def start_level(model: ModelPatcher, with_reference: bool) -> float:
    """Where an edit on this model begins. A reference needs VicoEdit's early start; captions alone take FlowEdit's."""
    family = FAMILIES[pick_family(model, "auto")]
    return max(family.start, _QWEN.start) if with_reference else min(family.start, _FLUX1_DEV.start)


def pick_family(model: ModelPatcher, name: str) -> str:
    """`name`, checked against the model; for "auto", what the weights tell, or else their architecture's first."""
    architecture = find_architecture(model)
    if name != "auto":
        wanted = FAMILIES[name].architecture
        if wanted not in (None, architecture):
            raise ValueError(f"family is {name}, but model is not a {wanted.name} model. Set family to auto.")
        return name
    if architecture is FLUX1:
        return "flux1-kontext" if has_embedded_guidance(model) else "flux1-schnell"
    if architecture is FLUX2:
        if has_embedded_guidance(model):
            return "flux2-dev"
        # The KV weights look like any klein's, but their template applies FluxKVCache, which sets this.
        return "flux2-klein-kv" if model.object_patches.get(FLUX_REFERENCE_METHOD) == TIMESTEP_ZERO else "flux2-klein"
    if architecture is QWEN:
        marked_2511 = model_config(model).get("default_ref_method") == TIMESTEP_ZERO
        return "qwen-image-edit-2511" if marked_2511 else "qwen-image-edit"
    return next(name for name, family in FAMILIES.items() if family.architecture is architecture)
