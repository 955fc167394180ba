"""A list of passes through the models.

Each stage serves every pass before the next begins, so a batch swaps models no more often than one edit does.
"""

from collections.abc import Iterator
from itertools import accumulate, groupby
from typing import NamedTuple

import comfy.sample
import latent_preview
from torch import Tensor

from ..pictures.outlines import clear_of_blank
from ..pictures.painted import Areas
from ..pictures.passes import Pass, Scene
from ..pictures.stitch import Rendered
from ..settings import FEW_STEPS, HIGH_NOISE, Effort
from .backdrop import Backdrop
from .edit import Layout, prepare_edit
from .encoding import Latents, encode_pictures, encode_prompts
from .loading import Callback, Run
from .models.concepts import Concepts, encode_concepts
from .models.prompts import Prompt
from .models.vae import decode_picture
from .request import Request
from .sampling import lay_groundwork, sample_edit
from .sigmas import family_sigmas, from_level, levels_below

DETAIL_START = 0.7  # the noise level at which only texture and lettering are still open
DISTILLED_DETAIL_START = 0.8  # the latest level that a few-step model knows may lie above that


class Sampled(NamedTuple):
    latent: Tensor
    free: Tensor  # 0 where the latent is still the source's
    maps: list[Tensor]


def render_passes(
    request: Request, passes: list[Pass], results: Tensor
) -> Iterator[tuple[Pass, Rendered, list[Tensor]]]:
    """Encode all, sample all, and then decode one at a time. With each come its last concept maps."""
    if not passes:
        return
    latents = encode_pictures(request, passes, results)
    prompts = encode_prompts(request, passes, latents.references)
    # Words find a subject that nothing else has marked.
    searching = any(layout.subject is None for layout in latents.layouts.values())
    concepts = encode_concepts(request.models.clip, request.phrases) if request.phrases and searching else None
    sampled = _sample(request, passes, latents, prompts, concepts)
    vae = request.models.vae
    for scene, group in groupby(passes, lambda each: each.scene):
        source = scene.picture(request.job)
        unedited = decode_picture(vae, latents.scenes[scene])
        for each in group:
            latent, free, maps = sampled.pop(each)
            yield each, Rendered(source, unedited, decode_picture(vae, latent), free), maps


def _sample(
    request: Request,
    passes: list[Pass],
    latents: Latents,
    prompts: dict[Pass, tuple[Prompt, Prompt]],
    concepts: Concepts | None,
) -> dict[Pass, Sampled]:
    model, push = request.models.model, request.family.push(request.settings.strength)
    sigmas = {each: _sigmas(request, each, latents.layouts[each]) for each in passes}
    *starts, total = accumulate((len(levels) - 1 for levels in sigmas.values()), initial=0)
    progress = latent_preview.prepare_callback(model, total)
    callbacks = {each: _part_of(progress, start, total) for each, start in zip(passes, starts, strict=True)}
    sampled = {}
    for (scene, seed, _), group in groupby(passes, lambda each: (each.scene, each.seed, each.region)):
        latent = latents.scenes[scene]
        noise = comfy.sample.prepare_noise(latent, seed)
        groundwork = None
        for each in group:
            layout = latents.layouts[each]
            backdrop = _backdrop(request, scene, concepts)
            edit = prepare_edit(model, *prompts[each], backdrop, _effort(request, each), _outlines(request, each), push)
            groundwork = groundwork or lay_groundwork(edit, latent)
            run = Run(latent, noise, sigmas[each], seed, callback=callbacks[each])
            edited, trace = sample_edit(edit, run, layout, groundwork)
            sampled[each] = Sampled(edited, trace.free.cpu(), [side.cpu() for side in trace.maps])
    return sampled


def _sigmas(request: Request, each: Pass, layout: Layout) -> Tensor:
    if layout.draft is None:
        return request.sigmas
    if request.family.distilled_steps:
        return levels_below(request.sigmas, HIGH_NOISE if each.window is None else DISTILLED_DETAIL_START)
    if each.window is None:  # the layout is decided
        return from_level(request.sigmas, HIGH_NOISE)
    return family_sigmas(request.models.model, DETAIL_START, request.preset.detail_steps)


def _effort(request: Request, each: Pass) -> Effort:
    short = request.family.distilled_steps or (request.settings.steps <= FEW_STEPS and each.window is None)
    return request.preset.short_effort if short else request.preset.effort


def _outlines(request: Request, each: Pass) -> tuple[Tensor, ...]:
    if request.ready_made or not request.preset.effort.skips_tokens:
        return ()
    return tuple(map(clear_of_blank, each.subject.pictures(request.job)))


def _backdrop(request: Request, scene: Scene, concepts: Concepts | None) -> Backdrop:
    method, allowed = request.preset.method, scene.allowed(request.job)
    return Backdrop(
        vae=request.models.guidance_vae or (None if method.holds_latent else request.models.vae),
        alpha=request.family.alpha,
        tau=request.family.tau,
        method=method,
        image=scene.picture(request.job) if method.compares_with_picture else None,
        concepts=concepts,
        areas=Areas("mask", None if allowed is None else scene.frame.mask(allowed) > 0.5),
        task=request.settings.task if scene.confined else "replace",
    )


def _part_of(progress: Callback, start: int, total: int) -> Callback:
    """One bar serves all the passes."""
    return lambda step, preview, latent, _: progress(start + step, preview, latent, total)
