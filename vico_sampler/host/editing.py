"""Pictures and words in, finished pictures out: what the VicoEdit node does.

Each stage serves every pass before the next begins, so a batch swaps models no more often than one edit does.
"""

from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

import comfy.sample
import latent_preview
from torch import Tensor

from ..masks import changed_mask
from ..pictures.findings import Findings, examine, kept_but_changed
from ..pictures.framing import Box, bounds
from ..pictures.inputs import item
from ..pictures.painted import Areas
from ..pictures.passes import Pass, Scene, Subject, plan_passes
from ..pictures.stitch import Rendered, stitch
from ..sides import Prediction
from .backdrop import Backdrop
from .loading import Callback, Run
from .locate import locate_concepts
from .memory import check_job_fits
from .models.concepts import Concepts, encode_concepts
from .models.prompts import Prompt, PromptEncoder
from .models.vae import decode_picture, encode_picture, size_multiple
from .request import Request
from .sampling import prepare_edit, sample_edit
from .sigmas import check_sigmas, family_sigmas

SUBJECT_MARGIN = 0.15  # of a found subject's side, on each side, for a new one of another shape


class Latents(NamedTuple):
    scenes: dict[Scene, Tensor]
    references: dict[Subject, list[Tensor]]


class Words(NamedTuple):
    source: Prompt
    targets: dict[Subject, Prompt]
    concepts: Concepts | None


class Sampled(NamedTuple):
    latent: Tensor
    free: Tensor  # 0 where the latent is still the source's
    maps: list[Tensor]


class Outcome(NamedTuple):
    images: Tensor
    masks: Tensor
    passes: list[Pass]
    findings: list[Findings]  # for each pass


def edit_pictures(request: Request) -> Outcome:
    passes = _plan(request, boxes={})
    check_job_fits(request, passes)
    sigmas = _sigmas(request)
    if request.settings.crop == "change":
        passes = _plan(request, _find_subjects(request, passes))
    latents = _encode_pictures(request, passes)
    words = _encode_words(request, latents.references)
    edited = _sample(request, passes, latents.scenes, words, sigmas)
    return _decode_and_stitch(request, edited, latents.scenes)


def _plan(request: Request, boxes: Mapping[int, Box]) -> list[Pass]:
    settings, multiple = request.settings, size_multiple(request.models.vae)
    return plan_passes(request.job, settings.seed, settings.megapixels, multiple, settings.crop != "off", boxes)


def _sigmas(request: Request) -> Tensor:
    sigmas = family_sigmas(request.models.model, request.family.start, request.settings.steps)
    check_sigmas(sigmas.tolist(), guided=not request.family.distilled_steps)
    return sigmas


def _find_subjects(request: Request, passes: list[Pass]) -> dict[int, Box]:
    """A box round what `change` names, in each scene that has no mask."""
    job, model = request.job, request.models.model
    latents = _encode_scenes(request, [each for each in passes if job.mask(each.scene.index) is None])
    words = _encode_words(request, references={})
    assert words.concepts is not None
    boxes = {}
    for scene, latent in latents.items():
        maps = locate_concepts(model, latent, words.source.for_model(model).caption, words.concepts)
        found = changed_mask(maps, words.concepts.phrases, 0.5, job.size)
        if not found.any():
            raise ValueError(
                "crop is set to change, but nothing that change names was found in image. Draw a mask instead."
            )
        boxes[scene.index] = bounds(found).grown(SUBJECT_MARGIN, job.size)
    return boxes


def _encode_scenes(request: Request, passes: list[Pass]) -> dict[Scene, Tensor]:
    scenes = dict.fromkeys(each.scene for each in passes)
    return {scene: encode_picture(request.models.vae, scene.picture(request.job)) for scene in scenes}


def _encode_pictures(request: Request, passes: list[Pass]) -> Latents:
    references = {
        subject: [encode_picture(request.models.vae, picture) for picture in subject.pictures(request.job)]
        for subject in dict.fromkeys(each.subject for each in passes)
    }
    return Latents(_encode_scenes(request, passes), references)


def _encode_words(request: Request, references: dict[Subject, list[Tensor]]) -> Words:
    models, settings, family = request.models, request.settings, request.family
    encoder = PromptEncoder(models.model, models.clip, family)
    source = encoder.source(settings.source_prompt, family.source)
    scale = family.target(settings.task, settings.strength)
    targets = {}
    for subject, latents in references.items():
        pictures = subject.pictures(request.job) if family.vision else []
        targets[subject] = encoder.target(settings.prompt, scale, latents, pictures)
    return Words(source, targets, encode_concepts(models.clip, request.phrases) if request.phrases else None)


def _sample(
    request: Request, passes: list[Pass], scenes: dict[Scene, Tensor], words: Words, sigmas: Tensor
) -> dict[Pass, Sampled]:
    model, steps = request.models.model, request.settings.steps
    progress = latent_preview.prepare_callback(model, len(passes) * steps)
    edited: dict[Pass, Sampled] = {}
    for (scene, seed), group in groupby(passes, lambda each: (each.scene, each.seed)):
        backdrop = _backdrop(request, scene, words.concepts)
        noise = comfy.sample.prepare_noise(scenes[scene], seed)
        sources: list[Prediction] = []
        for each in group:
            edit = prepare_edit(model, words.source, words.targets[each.subject], backdrop, request.preset.effort)
            callback = _part_of(progress, len(edited), len(passes))
            latent, trace = sample_edit(edit, Run(scenes[scene], noise, sigmas, seed, callback=callback), sources)
            edited[each] = Sampled(latent, trace.free.cpu(), [side.cpu() for side in trace.maps])
            sources = trace.sources
    return edited


def _backdrop(request: Request, scene: Scene, concepts: Concepts | None) -> Backdrop:
    method, allowed = request.preset.method, scene.allowed(request.job)
    return Backdrop(
        vae=request.models.guidance_vae or (None if method.latent_pull else request.models.vae),
        alpha=request.family.alpha,
        tau=request.family.tau,
        method=method,
        image=scene.picture(request.job) if method.compares_with_picture else None,
        concepts=concepts,
        areas=Areas("mask", None if allowed is None else scene.frame.mask(allowed) > 0.5),
        task=request.settings.task,
    )


def _part_of(progress: Callback, part: int, parts: int) -> Callback:
    """One bar serves all the passes."""
    return lambda step, preview, latent, steps: progress(part * steps + step, preview, latent, parts * steps)


def _decode_and_stitch(request: Request, edited: dict[Pass, Sampled], scenes: dict[Scene, Tensor]) -> Outcome:
    job, vae = request.job, request.models.vae
    images, masks = job.blank_results()
    findings = []
    for scene, group in groupby(edited, lambda each: each.scene):
        source = scene.picture(job)
        unedited = decode_picture(vae, scenes[scene])
        allowed = scene.allowed(job)
        for each in group:
            latent, free, maps = edited[each]
            rendered = Rendered(source, unedited, decode_picture(vae, latent), free)
            image, mask = item(images, each.result), item(masks, each.result)
            change = stitch(image, mask, scene.frame, rendered, allowed, request.settings.restore_pixels)
            kept = []
            if request.phrases:
                kept = kept_but_changed(change, rendered.edited, maps, request.phrases, request.family.tau)
            findings.append(examine(change, scene.frame, job.size, allowed, kept))
    return Outcome(images.movedim(1, -1), masks[:, 0], list(edited), findings)
