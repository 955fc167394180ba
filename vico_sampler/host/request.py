"""What the VicoEdit node was asked for, checked before any model runs."""

from dataclasses import dataclass, replace

from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE

from ..phrases import Phrases, parse_phrases, tidy
from ..pictures.job import Job
from ..settings import Preset
from .checks import check_clip, check_model, check_phrases, check_readable, check_vae, hookable_architecture
from .models.families import FAMILIES, Family, pick_family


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
    task: str = "replace"
    steps: int = 0
    crop: str = "mask"
    require_mask: bool = False


@dataclass(frozen=True)
class Request:
    models: Models
    job: Job
    settings: Settings  # with tidy captions, and `family` and `steps` filled in
    family: Family
    preset: Preset
    phrases: Phrases | None


def make_request(models: Models, job: Job, settings: Settings) -> Request:
    check_model(models.model)
    family_name = pick_family(models.model, settings.family)
    family = FAMILIES[family_name]
    preset = family.preset(settings.preset)
    settings = replace(
        settings,
        prompt=tidy(settings.prompt),
        source_prompt=tidy(settings.source_prompt),
        family=family_name,
        steps=settings.steps or preset.steps,
    )
    request = Request(models, job, settings, family, preset, parse_phrases(settings.keep, settings.change))
    _check_words(request)
    _check_pictures(request)
    _check_models(request)
    return request


def _check_words(request: Request) -> None:
    if not request.settings.prompt:
        raise ValueError('prompt is empty. Describe the finished picture, such as "a red mug on a wooden desk".')
    if request.settings.crop == "change" and (request.phrases is None or request.phrases.neutral == "change"):
        raise ValueError("crop is set to change, but change is empty. Name the subject there, or set crop to mask.")


def _check_pictures(request: Request) -> None:
    if request.settings.require_mask and request.job.areas.painted is None:
        raise ValueError("mask is blank, and require_mask is on. Paint where the edit may happen.")
    names, allowed = [each.name for each in request.job.references], request.family.references
    if len(names) > allowed:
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
