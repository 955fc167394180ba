"""What the VicoEdit node was asked for, checked before any model runs."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import NamedTuple

from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor

from ...method.phrases import Phrases, parse_phrases, tidy
from ...method.presets import Preset, Task
from ...pictures.batches import MEGAPIXEL
from ...pictures.job import Job
from ..models.checks import check_clip, check_model, check_phrases, check_readable, check_vae, hookable_architecture
from ..models.families import FAMILIES, Family, pick_family, start_level
from ..models.noise_levels import check_sigmas, family_sigmas
from .ready_made import ReadyMade


class Placement(StrEnum):
    FREE = auto()
    FILL = auto()


class Crop(StrEnum):
    MASK = auto()
    CHANGE = auto()
    OFF = auto()


@dataclass(frozen=True)
class Models:
    model: ModelPatcher
    clip: CLIP
    vae: VAE
    guidance_vae: VAE | None = None


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The node's widgets, under their own names and with their defaults."""

    prompt: str
    source_prompt: str = ""
    keep: str = ""
    change: str = ""
    preset: str = "balanced"
    seed: int = 0
    strength: float = 1.0
    megapixels: float = 1.0
    restore_pixels: bool = True
    family: str = "auto"
    task: Task = Task.REPLACE
    steps: int = 0
    crop: Crop = Crop.MASK
    require_mask: bool = False
    placement: Placement = Placement.FREE
    together: bool = False
    detail: bool = True
    takes: int = 1


class Captions(NamedTuple):
    source: str
    target: str


@dataclass(frozen=True)
class Request:
    models: Models
    job: Job
    settings: Settings  # with `family` and `steps` filled in
    family: Family
    preset: Preset
    phrases: Phrases | None
    sigmas: Tensor
    ready_made: ReadyMade | None  # in the place of the captions, and of the references as the model reads them

    @property
    def mask_marks_subject(self) -> bool:
        """Whose shadow may lie outside it. Otherwise the mask is all that may change."""
        return self.settings.placement == Placement.FILL or self.settings.task == Task.REMOVE

    @property
    def finds_old_subject(self) -> bool:
        return self.job.areas.painted is None and (self.settings.crop == Crop.CHANGE or self.mask_marks_subject)

    @property
    def finds_new_subject(self) -> bool:
        return self.settings.placement == Placement.FILL and bool(self.job.references[0].uncut)

    def captions(self, region: int) -> Captions:
        sources, targets = self._lines(self.settings.source_prompt), self._lines(self.settings.prompt)
        return Captions(sources[region % len(sources)], targets[region % len(targets)])

    def check_regions(self, regions: int) -> None:
        for name in ("prompt", "source_prompt"):
            lines = len(self._lines(getattr(self.settings, name)))
            if lines not in (1, regions):
                raise ValueError(
                    f"{name} has {lines} lines, and there are {regions} places. "
                    "With together on, write one caption for all, or one line for each."
                )

    def _lines(self, text: str) -> list[str]:
        lines = text.splitlines() if self.settings.together else [text]
        return [line for line in map(tidy, lines) if line] or [""]


def make_request(models: Models, job: Job, settings: Settings, ready_made: ReadyMade | None = None) -> Request:
    check_model(models.model)
    family_name = pick_family(models.model, settings.family)
    family = FAMILIES[family_name]
    preset = family.preset(settings.preset)
    settings = replace(settings, family=family_name, steps=settings.steps or preset.steps)
    if family.distilled_steps:
        pixels = round(settings.megapixels * MEGAPIXEL) or math.prod(job.size)
        sigmas = family.levels(models.model, settings.steps, pixels)
    else:
        sigmas = family_sigmas(models.model, _start(models.model, family, ready_made), settings.steps)
    check_sigmas(sigmas.tolist(), guided=not family.distilled_steps)
    phrases = parse_phrases(settings.keep, settings.change)
    request = Request(
        models, job, settings, family, preset, phrases, sigmas, ready_made and ready_made.for_family(family)
    )
    if ready_made:
        _check_ready_made(request, ready_made)
    _check_pictures(request)
    _check_task(request)
    _check_words(request)
    _check_models(request)
    return request


def _start(model: ModelPatcher, family: Family, ready_made: ReadyMade | None) -> float:
    """A family that expects no reference starts too late for one."""
    if ready_made and ready_made.references() and not family.references:
        return start_level(model, with_reference=True)
    return family.start


def _check_ready_made(request: Request, ready_made: ReadyMade) -> None:
    settings, family, carried = request.settings, request.family, ready_made.references()
    ready_made.check(request.models.model, family, close_ups=settings.crop != Crop.OFF)
    for name, side in (("prompt", "target"), ("source_prompt", "source")):
        if tidy(getattr(settings, name)):
            raise ValueError(
                f"{name} would be ignored, since {side} is connected. Empty it, and write the caption there."
            )
    for each in request.job.references:
        if settings.placement != Placement.FILL or each.name != "reference":
            raise ValueError(
                f"{each.name} would be ignored, since target is connected. "
                "Disconnect it, and give the picture to the node that makes target."
            )
        if each.count > 1:
            raise ValueError("reference holds a batch, and target serves one subject. Give it that subject's picture.")
    if carried and settings.task == Task.REMOVE:
        raise ValueError("task is remove, which brings nothing new, but target carries a reference. Leave it out.")
    if family.architecture and carried > family.references:
        raise ValueError(
            f"target carries {carried} references, and family {settings.family} reads {family.references}. "
            "If the model reads more, set family to its own, or to other."
        )


def _check_task(request: Request) -> None:
    settings, job = request.settings, request.job
    if settings.task == Task.REMOVE and (job.references or settings.placement == Placement.FILL):
        raise ValueError("task is remove, which brings nothing new. Disconnect reference, and set placement to free.")
    if settings.placement == Placement.FILL and not job.references:
        raise ValueError("placement is fill, but no reference arrived to place. Connect one, or set placement to free.")
    if settings.placement == Placement.FILL and settings.task == Task.ADD and job.areas.painted is None:
        raise ValueError("placement is fill and task is add, but mask is blank. Paint where the subject goes.")


def _check_words(request: Request) -> None:
    if not (request.ready_made or tidy(request.settings.prompt)):
        raise ValueError('prompt is empty. Describe the finished picture, such as "a red mug on a wooden desk".')
    if request.phrases and not request.phrases.neutral_change:
        return
    if request.settings.crop == Crop.CHANGE:
        raise ValueError("crop is set to change, but change is empty. Name the subject there, or set crop to mask.")
    if request.finds_old_subject:
        raise ValueError("mask and change are both empty, so the old subject is unknown. Paint over it, or name it.")
    if request.finds_new_subject:
        raise ValueError(
            "placement is fill, but reference is not cut out. Paint over its subject, or name the subject in change."
        )


def _check_pictures(request: Request) -> None:
    if request.settings.require_mask and request.job.areas.painted is None:
        raise ValueError("mask is blank, and require_mask is on. Paint where the edit may happen.")
    names, allowed = [each.name for each in request.job.references], request.family.references
    if len(names) > allowed and not request.ready_made:
        raise ValueError(
            f"{names[-1]} would be ignored: family {request.settings.family} reads {allowed} references. "
            "Disconnect it, or load an editing model that reads it and set family."
        )


def _check_models(request: Request) -> None:
    models = request.models
    if request.phrases:
        hookable_architecture(models.model)
    check_vae(models.model, models.vae)
    if models.guidance_vae:
        check_vae(models.model, models.guidance_vae, "guidance_vae")
    check_clip(models.model, models.clip)
    check_readable(models.clip, request.settings.prompt, "prompt")
    check_readable(models.clip, request.settings.source_prompt, "source_prompt")
    if request.phrases:
        check_phrases(models.clip, request.phrases)
