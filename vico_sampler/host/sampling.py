"""One edit of a latent: reserve its memory, have the host load the model, and run the loop."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain
from typing import NamedTuple

import comfy.model_management
import comfy.utils
from torch import Tensor
from tqdm import tqdm

from ..chained import chained_edit
from ..departure import ANY_EDIT, ONE_SUBJECT, DepartureMask
from ..draft import Draft
from ..filters import resize
from ..focus import Locate
from ..masks import ConceptMask, OutlineMask
from ..region import Region
from ..sampler import Step, vico_edit
from ..schedule import Schedule, in_opposite_pairs, noise_draws
from ..sides import Forgetting, Prediction, Remembering, Side
from .backdrop import Gradient
from .checks import check_prediction
from .edit import Edit, Layout, allowed_cells, checked_batch
from .hooks.concept_stream import ConceptStream
from .loading import Loaded, Run, with_model_loaded
from .memory import memory_for_storing, with_reservation
from .models.vae import pixel_size, rough_colours
from .reference_probe import check_reads_references, probe_conditionings
from .sigmas import check_sigmas
from .skipping import Skipping, plan_skipping
from .velocity import ModelSide

KEPT_CONTRAST = 0.4  # in the live preview
UNKNOWN = Layout()


class Trace(NamedTuple):
    mask: Tensor  # the last whole pass's, [batch, 1, any, any]
    free: Tensor  # that, and all that has moved without it, at the latent's size
    maps: list[Tensor]  # its concept maps, the source's first
    path: list[Tensor]  # the latent after each step


class Groundwork(NamedTuple):
    """What all edits of one latent with one noise can share, whatever their targets. The source has no reference."""

    gradient: Gradient | None
    sources: dict[tuple[float, int], Prediction]  # the source side's whole passes, filled by the first edit


def lay_groundwork(edit: Edit, latent: Tensor) -> Groundwork:
    if edit.backdrop and edit.backdrop.vae and edit.backdrop.alpha:
        return Groundwork(Gradient(edit.backdrop, edit.model, latent), {})
    return Groundwork(None, {})


def sample_edit(
    edit: Edit, run: Run, layout: Layout = UNKNOWN, groundwork: Groundwork | None = None
) -> tuple[Tensor, Trace]:
    run = checked_batch(edit, run)
    check_sigmas(run.sigmas.tolist(), edit.guided)
    allowed = allowed_cells(edit, run)
    gradient, known = groundwork or lay_groundwork(edit, run.latent)
    working = edit.model.model.memory_required(run.latent.shape)
    # The gradient and the transformer take turns in the same memory.
    reserved = max(0, gradient.bytes_on(edit.model.load_device) - working) if gradient else 0
    skipping = plan_skipping(edit, len(run.latent), memory_for_storing(edit.model, working + reserved))
    schedule = Schedule(run.sigmas.tolist(), **asdict(skipping.effort))
    if layout.forgotten is not None:
        schedule = replace(schedule, draws=2, draws_until=0.0)

    def loop(loaded: Loaded) -> tuple[Tensor, Trace]:
        z1 = loaded.run.latent.flatten(1, -3)
        model_source, target = _sides(edit, loaded, skipping)
        source: Side = Remembering(model_source, known) if groundwork else model_source
        noise = _noise(loaded.run)
        if layout.forgotten is not None:
            source, noise = Forgetting(source, z1, layout.forgotten.to(z1)), in_opposite_pairs(noise)
        region = Region.of(allowed.to(z1), centred=edit.backdrop is not None and edit.backdrop.task == "add")
        region = replace(region, early=edit.push * region.early)
        steps = (chained_edit if schedule.chained else vico_edit)(
            z1,
            source,
            target,
            schedule,
            noise,
            _locate(edit, z1, region, layout.subject),
            edit.backdrop.guide(z1, gradient, run.seed) if edit.backdrop and gradient else None,
            region,
            _draft(loaded, layout, z1),
            edit.backdrop.hold if edit.backdrop else 0.0,
        )
        return _follow(steps, schedule.steps, loaded)

    probes = probe_conditionings(edit.model, edit.source) | probe_conditionings(edit.model, edit.target)
    options = with_reservation(edit.model.model_options, int(reserved + skipping.bytes))
    latent, trace = with_model_loaded(edit.model, edit.conditionings | probes, run, loop, options)
    return latent.to(comfy.model_management.intermediate_device()), trace


def _sides(edit: Edit, loaded: Loaded, skipping: Skipping) -> tuple[ModelSide, ModelSide]:
    for prompt in (edit.source, edit.target):
        check_reads_references(loaded, prompt)
    source = ModelSide(loaded, edit.source, edit.effort.cfg_until, skipping.skipper(loaded.model))
    target = ModelSide(loaded, edit.target, edit.effort.cfg_until, skipping.skipper(loaded.model, edit.outlines))
    if edit.references and edit.backdrop and edit.backdrop.hold:  # without a reference, guidance itself is the edit
        source, target = replace(source, gives_unguided=True), replace(target, gives_unguided=True)
    if not (edit.backdrop and edit.backdrop.concepts):
        return source, target
    method = edit.backdrop.method
    stream = ConceptStream(loaded.model, edit.backdrop.concepts, loaded.run.latent.shape[-2:], raw=method.raw_scores)
    if method.source_maps:
        source = replace(source, stream=stream)
    return source, replace(target, stream=stream, maps_every_draw=method.maps_every_draw)


def _noise(run: Run) -> Iterator[Tensor]:
    """The host's noise is the first draw, unless DisableNoise left it blank."""
    first = run.noise.flatten(1, -3)
    for draw in chain([first] if first.any() else [], noise_draws(run.seed, first.shape)):
        yield comfy.model_management.cast_to_device(draw, first.device, first.dtype)


def _locate(edit: Edit, z1: Tensor, region: Region, subject: Tensor | None) -> Locate:
    tolerance = ONE_SUBJECT if edit.references or subject is not None else ANY_EDIT
    departure = DepartureMask(z1, tolerance, region.whole, rough_colours(edit.model))
    if subject is not None:
        return OutlineMask(subject, departure)
    if not (edit.backdrop and edit.backdrop.concepts):
        return departure
    phrases, size = edit.backdrop.concepts.phrases, pixel_size(edit.model, z1)
    return ConceptMask(phrases, edit.backdrop.tau, size, departure)


def _draft(loaded: Loaded, layout: Layout, z1: Tensor) -> Draft | None:
    if layout.draft is None:
        return None
    latent = loaded.model.model.process_latent_in(layout.draft.to(z1)).flatten(1, -3)
    return Draft(latent, None if layout.held is None else layout.held.to(z1))


def _follow(steps: Iterator[Step], count: int, loaded: Loaded) -> tuple[Tensor, Trace]:
    """Take the steps, with the host's cancelling, progress and preview."""
    like, callback = loaded.run.latent, loaded.run.callback
    path = []
    for i, step in enumerate(tqdm(steps, total=count, disable=not comfy.utils.PROGRESS_BAR_ENABLED)):
        comfy.model_management.throw_exception_if_processing_interrupted()
        last = i == count - 1
        if i == 0 or last:  # looking waits for the GPU, and a NaN never leaves z
            check_prediction(step.z)
        path.append(step.z.view_as(like))
        if callback:  # SamplerCustomAdvanced gives the last preview as its denoised output
            callback(i, path[-1] if last else _faded(step).view_as(like), path[-1], count)
    device = comfy.model_management.intermediate_device()
    frames = [loaded.model.model.process_latent_out(z).to(device) for z in path]
    maps = [side.to(device) for side in step.maps if side is not None]
    free = resize(step.edited, step.z.shape[-2:], "area").maximum(DepartureMask(like.flatten(1, -3))(step.z))
    return path[-1], Trace(step.edited.to(device), free.to(device), maps, frames)


def _faded(step: Step) -> Tensor:
    """What is being kept fades, so that the mask can be watched as it forms."""
    return step.z0_hat * (KEPT_CONTRAST + (1 - KEPT_CONTRAST) * resize(step.edited, step.z.shape[-2:]))
