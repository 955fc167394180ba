"""Finding by the `change` words what the user did not paint: the old subject, and the new one in its reference."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from ...method.filters import resize
from ...method.masks import changed_mask
from ...pictures.framing import bounds, frame_reference, plan_frame
from ...pictures.job import Job
from ...pictures.outlines import refine_outline
from ...pictures.painted import Areas, Outline
from ..models.concepts import encode_concepts
from ..models.prompts import Prompt, PromptEncoder
from ..models.vae import encode_picture, size_multiple
from ..sampling.probes import locate_concepts
from .request import Request

FOUND = 0.6  # the changed concepts' share of a token
SUBJECT_MARGIN = 0.15  # of a found subject's side, on each side, for a new one of another shape


def with_subjects_found(request: Request) -> Job:
    """The job as if the user had painted them."""
    job = request.job
    if request.finds_old_subject:
        job = replace(job, areas=Areas("mask", _old_subjects(request)))
    if request.finds_new_subject:
        first, *others = job.references
        job = replace(job, references=(replace(first, outlines=_new_subjects(request)), *others))
    return job


def _old_subjects(request: Request) -> Tensor:
    job = request.job
    frame = plan_frame(job.size, None, request.settings.megapixels, size_multiple(request.models.vae))
    pictures = [frame.picture(*job.scene(index)) for index in range(job.scenes)]
    masks = []
    for picture, rough in zip(pictures, _locate(request, pictures, "source", 0, "image"), strict=True):
        if request.mask_marks_subject:
            masks.append(resize(refine_outline(picture, rough).float(), job.size) > 0.5)
        else:
            masks.append(bounds(resize(rough, job.size)).grown(SUBJECT_MARGIN, job.size).mask(job.size).bool())
    return torch.cat(masks)


def _new_subjects(request: Request) -> list[Outline | None]:
    job, multiple = request.job, size_multiple(request.models.vae)
    references = job.references[0]
    pixels = math.prod(plan_frame(job.size, None, request.settings.megapixels, multiple).size)
    outlines = [references.outline(index) for index in range(references.count)]
    for index in references.uncut:
        picture = frame_reference(*references.cut_out(index), pixels, multiple)
        (rough,) = _locate(request, [picture], "target", index, references.name)
        outlines[index] = Outline(refine_outline(picture, rough), guessed=False)
    return outlines


def _words(request: Request, side: str, region: int) -> Prompt:
    """That side's caption, with no reference."""
    models, scale = request.models, request.family.source
    encoder = PromptEncoder(models.model, models.clip, request.family)
    if request.ready_made:
        prompt = request.ready_made.prompt(side, scale, encoder)
        return replace(prompt, caption=request.ready_made.without_references(side))
    return encoder.source(getattr(request.captions(region), side), scale)


def _locate(request: Request, pictures: Iterable[Tensor], side: str, region: int, name: str) -> list[Tensor]:
    models, phrases = request.models, request.phrases
    assert phrases is not None
    latents = [(encode_picture(models.vae, picture), picture.shape[-2:]) for picture in pictures]
    prompt = _words(request, side, region)
    concepts = encode_concepts(models.clip, phrases)
    found = []
    for latent, size in latents:
        maps = locate_concepts(models.model, latent, prompt.for_model(models.model).caption, concepts)
        found.append(changed_mask(maps, phrases, FOUND, size))
        if not found[-1].any():
            raise ValueError(f"change names nothing that was found in {name}. Paint over the subject there instead.")
    return found
