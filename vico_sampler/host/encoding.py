"""The passes' pictures through the VAE, and their words through the text encoder."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import node_helpers
from torch import Tensor

from ..filters import resize
from ..pictures.inputs import MEGAPIXEL
from ..pictures.passes import Pass, Scene, Subject
from ..pictures.sketches import Sketch, placed, redrawn, removed
from ..settings import Scale
from .edit import Layout
from .models.prompts import Conditioning, Prompt, PromptEncoder
from .models.vae import encode_picture
from .ready_made import ReadyMade
from .request import Request


class Latents(NamedTuple):
    scenes: dict[Scene, Tensor]
    references: dict[Subject, list[Tensor]]
    layouts: dict[Pass, Layout]


def encode_pictures(request: Request, passes: list[Pass], results: Tensor) -> Latents:
    job, vae = request.job, request.models.vae
    scenes = {scene: encode_picture(vae, scene.picture(job)) for scene in dict.fromkeys(each.scene for each in passes)}
    references = {
        subject: [] if request.ready_made else [encode_picture(vae, picture) for picture in subject.pictures(job)]
        for subject in dict.fromkeys(each.subject for each in passes)
    }
    layouts = {each: _layout(request, _sketch(request, each, results), scenes[each.scene].shape) for each in passes}
    return Latents(scenes, references, layouts)


def _sketch(request: Request, each: Pass, results: Tensor) -> Sketch:
    if each.window is not None:
        return redrawn(each, results)
    if request.settings.task == "remove":
        return removed(each, request.job)
    if request.settings.placement == "fill":
        return placed(each, request.job, replacing=request.settings.task == "replace")
    return Sketch()


def _layout(request: Request, sketch: Sketch, shape: Iterable[int]) -> Layout:
    *_, height, width = shape
    masks = (
        None if mask is None else resize(mask, (height, width), "area")
        for mask in (sketch.held, sketch.subject, sketch.forgotten)
    )
    draft = None if sketch.picture is None else encode_picture(request.models.vae, sketch.picture)
    return Layout(draft, *masks)


def encode_prompts(
    request: Request, passes: list[Pass], references: dict[Subject, list[Tensor]]
) -> dict[Pass, tuple[Prompt, Prompt]]:
    """Each pass's source and target."""
    family = request.family
    encoder = PromptEncoder(request.models.model, request.models.clip, family)
    if request.ready_made:
        return {each: _ready_made_sides(request, request.ready_made, each, encoder) for each in passes}
    targets: dict[tuple[str, Scale, Subject], Prompt] = {}
    prompts = {}
    for each in passes:
        caption = request.captions(each.region).target
        scale = _scale(request, each, request.settings.strength)
        shown = replace(each.subject, pixels=MEGAPIXEL)  # at one size, so that one encoding serves every working size
        key = (caption, scale, shown)
        if key not in targets:
            pictures = shown.pictures(request.job) if family.vision else []
            targets[key] = encoder.target(caption, scale, references[each.subject], pictures)
        target = _with_latents(targets[key], references[each.subject])
        prompts[each] = encoder.source(*_source_words(request, each)), target
    return prompts


def _ready_made_sides(
    request: Request, ready_made: ReadyMade, each: Pass, encoder: PromptEncoder
) -> tuple[Prompt, Prompt]:
    source = _even_scale(request, each) or request.family.source
    target = _scale(request, each, request.settings.strength)
    return ready_made.prompt("source", source, encoder), ready_made.prompt("target", target, encoder)


def _with_latents(prompt: Prompt, latents: list[Tensor]) -> Prompt:
    """With `latents` in the place of its references, wherever it carries them."""

    def swapped(conditioning: Conditioning) -> Conditioning:
        if "reference_latents" not in conditioning[0][1]:
            return conditioning
        return node_helpers.conditioning_set_values(conditioning, {"reference_latents": latents})

    return replace(
        prompt,
        caption=swapped(prompt.caption),
        negative=prompt.negative and swapped(prompt.negative),
        reference_negative=prompt.reference_negative and swapped(prompt.reference_negative),
    )


def _scale(request: Request, each: Pass, strength: float) -> Scale:
    return request.family.target(request.settings.task, strength) if each.window is None else request.family.gentle


def _even_scale(request: Request, each: Pass) -> Scale | None:
    """The captions describe more than a close-up shows. Both sides must want the rest alike, so that it cancels."""
    close_up = request.preset.method.even_close_ups and each.scene.is_close_up(request.job)
    if close_up or request.settings.task == "remove":
        return Scale(_scale(request, each, strength=1.0).text)
    return None


def _source_words(request: Request, each: Pass) -> tuple[str, Scale]:
    captions, removing = request.captions(each.region), request.settings.task == "remove"
    # With a reference, or a subject that is forgotten, even equal captions make an edit.
    caption = captions.source or (captions.target if request.job.references or removing else "")
    scale = _even_scale(request, each)
    return (caption, scale) if caption and scale else (captions.source, request.family.source)
