"""Pictures and words in, finished pictures out: what the VicoEdit node does."""

from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from ..masks import changed_mask
from ..pictures.change import subject_of
from ..pictures.findings import Findings, examine, kept_but_changed
from ..pictures.inputs import item
from ..pictures.job import Job
from ..pictures.passes import Pass
from ..pictures.planning import Planner
from ..pictures.stitch import stitch, stitch_detail
from .finding import with_subjects_found
from .memory import check_job_fits
from .models.vae import size_multiple
from .rendering import render_passes
from .request import Request


class Outcome(NamedTuple):
    images: Tensor  # [results, channels, height, width]
    masks: Tensor
    job: Job  # with the subjects that were found by words
    findings: dict[Pass, Findings]
    details: dict[Pass, bool]  # each detail pass, and whether its work was kept


def edit_pictures(request: Request) -> Outcome:
    passes = _plan(request)
    check_job_fits(request, passes)
    if request.finds_old_subject or request.finds_new_subject:
        request = replace(request, job=with_subjects_found(request))
        passes = _plan(request)
    images, masks = request.job.blank_results({each.result: each.scene.index for each in passes})
    findings, detail_passes = _first_passes(request, passes, images, masks)
    return Outcome(images, masks, request.job, findings, _detail_passes(request, detail_passes, images, masks))


def _first_passes(
    request: Request, passes: list[Pass], images: Tensor, masks: Tensor
) -> tuple[dict[Pass, Findings], list[Pass]]:
    """Writes each into its result, and gives what it did and the detail passes that would gain."""
    job, settings = request.job, request.settings
    findings, detail_passes = {}, []
    for each, rendered, maps in render_passes(request, passes, images):
        frame, allowed = each.scene.frame, each.scene.allowed(job)
        image, mask = item(images, each.result), item(masks, each.result)
        change, changed = stitch(image, mask, frame, rendered, allowed, settings.restore_pixels)
        kept = kept_but_changed(change, rendered.edited, maps, request.phrases, request.family.tau)
        findings[each] = examine(change, frame, job.size, allowed if request.confined else None, kept)
        if settings.detail and request.preset.detail_steps:
            subject = _new_subject(request, subject_of(change, rendered.edited), maps)
            detail_passes.append(_planner(request).detail_pass(each, subject, changed))
    return findings, [each for each in detail_passes if each]


def _detail_passes(request: Request, passes: list[Pass], images: Tensor, masks: Tensor) -> dict[Pass, bool]:
    kept, restore = {}, request.settings.restore_pixels
    for each, rendered, _ in render_passes(request, passes, images):
        assert each.window is not None
        image, mask = item(images, each.result), item(masks, each.result)
        source = item(request.job.images, each.scene.index)
        kept[each] = stitch_detail(image, mask, source, each.scene.frame, rendered, each.window.float(), restore)
    return kept


def _new_subject(request: Request, new_content: Tensor, maps: list[Tensor]) -> Tensor:
    """Words tell it from its reflection, and from the place that the old one left."""
    if not maps or request.phrases is None:
        return new_content
    named = new_content * changed_mask(maps[-1], request.phrases, request.family.tau, new_content.shape[-2:])
    return named if named.any() else new_content


def _planner(request: Request) -> Planner:
    settings = request.settings
    return Planner(
        job=request.job,
        megapixels=settings.megapixels,
        multiple=size_multiple(request.models.vae),
        close_up=settings.crop != "off",
        confined=request.confined,
        together=settings.together,
    )


def _plan(request: Request) -> list[Pass]:
    passes = _planner(request).passes(request.settings.seed, request.settings.takes)
    request.check_regions(max(each.region for each in passes) + 1)
    return passes
