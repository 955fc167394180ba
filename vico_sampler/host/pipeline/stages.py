"""Pictures and words in, finished pictures out: what the VicoEdit node does.

Each stage serves every pass before the next begins, so a batch swaps models no more often than one edit does.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import comfy.sample
import latent_preview
from torch import Tensor

from ...method.sides import Remembered
from ...pictures.batches import item
from ...pictures.outlines import clear_of_blank
from ...pictures.painted import Areas
from ...restore.findings import Findings, examine, kept_but_changed, new_subject
from ...restore.stitch import Rendered
from ..models.concepts import Concepts
from ..models.vae import decode_picture
from ..sampling.backdrop import Backdrop
from ..sampling.brief import make_brief
from ..sampling.loading import Callback, Run
from ..sampling.sample import Trace, sample_edit
from .encoding import Encoded, encode_passes
from .ram import check_job_fits
from .recipes import FirstPass, Pass, detail, first_passes
from .request import Request
from .word_search import with_subjects_found


class Outcome(NamedTuple):
    images: Tensor  # [results, channels, height, width]
    masks: Tensor
    findings: dict[FirstPass, Findings]
    details: dict[Pass[bool], bool]  # each detail pass, and whether its work was kept


def edit_pictures(request: Request) -> Outcome:
    passes = first_passes(request)
    check_job_fits(request, [each.shot for each in passes])
    if request.finds_old_subject or request.finds_new_subject:
        request = replace(request, job=with_subjects_found(request))
        passes = first_passes(request)
    images, masks = request.job.blank_results({each.shot.result: each.shot.scene.index for each in passes})
    findings, details, tau = {}, [], request.family.tau
    for each, rendered, (change, changed) in _run(request, passes, images, masks):
        scene = each.shot.scene
        kept = kept_but_changed(change, rendered, each.phrases, tau)
        findings[each] = examine(
            change, scene.frame, scene.job.size, scene.marked() if each.within_mask else None, kept
        )
        if each.detailed and request.settings.detail and request.preset.detail_steps:
            subject = new_subject(change, rendered, each.phrases, tau)
            details.append(detail(request, each, subject, changed, item(images, each.shot.result)))
    redrawn = _run(request, [each for each in details if each], images, masks)
    return Outcome(images, masks, findings, {each: kept for each, _, kept in redrawn})


def _run[Stitched](
    request: Request, passes: list[Pass[Stitched]], images: Tensor, masks: Tensor
) -> Iterator[tuple[Pass[Stitched], Rendered, Stitched]]:
    """Encode all, sample all, and then decode and stitch one at a time."""
    if not passes:
        return
    encoded, vae = encode_passes(request, passes), request.models.vae
    sampled = _sample(request, encoded)
    for scene, group in groupby(passes, lambda each: each.shot.scene):
        of_scene = list(group)
        source, unedited = scene.picture(), decode_picture(vae, encoded[of_scene[0]].latent)
        for each in of_scene:
            latent, trace = sampled.pop(each)
            rendered = Rendered(source, unedited, decode_picture(vae, latent), trace.free, trace.maps)
            yield each, rendered, each.stitch(item(images, each.shot.result), item(masks, each.shot.result), rendered)


def _sample(request: Request, encoded: dict[Pass[Any], Encoded]) -> dict[Pass[Any], tuple[Tensor, Trace]]:
    model, push = request.models.model, request.family.push(request.settings.strength)
    *starts, total = accumulate((len(each.sigmas) - 1 for each in encoded), initial=0)
    progress = latent_preview.prepare_callback(model, total)
    callbacks = {each: _part_of(progress, start, total) for each, start in zip(encoded, starts, strict=True)}
    sampled = {}
    for (_, seed, _), group in groupby(encoded, lambda each: (each.shot.scene, each.shot.seed, each.shot.region)):
        known: Remembered = {}
        for each in group:
            latent, layout, source, target, concepts = encoded[each]
            backdrop, outlines = _backdrop(request, each, concepts), _outlines(request, each)
            brief = make_brief(model, source, target, backdrop, each.effort, outlines, push)
            run = Run(latent, comfy.sample.prepare_noise(latent, seed), each.sigmas, seed, callback=callbacks[each])
            edited, trace = sample_edit(brief, run, layout, known)
            sampled[each] = edited, trace._replace(path=[])  # a batch's steps would fill the memory
    return sampled


def _outlines(request: Request, each: Pass[Any]) -> tuple[Tensor, ...]:
    if request.ready_made or not each.effort.skips_tokens:
        return ()
    return tuple(map(clear_of_blank, each.shot.subject.pictures()))


def _backdrop(request: Request, each: Pass[Any], concepts: Concepts | None) -> Backdrop:
    method, scene = request.preset.method, each.shot.scene
    writable = each.writable(scene)
    if scene.job.protect.painted is not None:  # held too, so that the model draws round it
        writable = scene.job.unprotected(scene.index, writable)
    return Backdrop(
        vae=request.models.guidance_vae or (None if method.holds_latent else request.models.vae),
        alpha=request.family.alpha,
        tau=request.family.tau,
        method=method,
        image=scene.picture() if method.compares_with_picture else None,
        concepts=concepts,
        areas=Areas("mask", None if writable is None else scene.frame.mask(writable) > 0.5),
        centred=each.centred,
    )


def _part_of(progress: Callback, start: int, total: int) -> Callback:
    """One bar serves all the passes."""
    return lambda step, preview, latent, _: progress(start + step, preview, latent, total)
