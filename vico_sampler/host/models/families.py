"""What each family of weights needs. A new family is one entry here and one in tests/test_families.py."""

from dataclasses import dataclass, replace

from comfy.model_patcher import ModelPatcher

from ...settings import METHODS, PRESETS, Effort, Preset, Scale
from .architectures import FLUX1, FLUX2, QWEN, SD3, Architecture, find_architecture, has_embedded_guidance, model_config
from .vision import Vision, qwen_edit, qwen_edit_plus

NATIVE_SCALE = 2.5  # as in the host's own editing templates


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
    references: int = 0
    vision: Vision | None = None  # the host's node that shows the text encoder the references
    reference_method: str | None = None

    @property
    def gentle(self) -> Scale:
        """For passes that have no old subject to push out."""
        return Scale(min(self.replace.text, NATIVE_SCALE))

    def preset(self, name: str) -> Preset:
        preset = self.paper if name == "paper" else PRESETS[name]
        if self.distilled_steps:
            return replace(preset, steps=self.distilled_steps, detail_steps=min(2, preset.detail_steps))
        return preset

    def target(self, task: str, strength: float = 1.0) -> Scale:
        scale = {"replace": self.replace, "add": self.add, "remove": self.gentle}[task]
        # Any scale but 1 would turn on CFG in a model that was distilled without it.
        return scale if self.distilled_steps else replace(scale, text=scale.text * strength)


def _published(steps: int, draws: int) -> Preset:
    return Preset(steps, Effort(draws=draws), METHODS["paper"])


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
# Nothing is published for the rest. Each takes its nearest published relative's settings.
_QWEN_2509 = replace(_QWEN, references=3, vision=qwen_edit_plus)
_QWEN_2511 = replace(_QWEN_2509, reference_method="index_timestep_zero")
_FLUX2 = replace(_KONTEXT, architecture=FLUX2)
_OTHER = replace(_FLUX1_DEV, architecture=None)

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


def start_level(model: ModelPatcher, with_reference: bool) -> float:
    """Where an edit on this model begins. A reference needs VicoEdit's early start; captions alone take FlowEdit's."""
    family = FAMILIES[pick_family(model, "auto")]
    return max(family.start, _QWEN.start) if with_reference else min(family.start, _FLUX1_DEV.start)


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
