"""One edit of a latent: reserve its memory, have the host load the model, and run the loop."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain
from typing import NamedTuple

import comfy.model_management
import comfy.utils
from torch import Tensor
from tqdm import tqdm

from ...method.departure import ANY_EDIT, ONE_SUBJECT, DepartureMask
from ...method.few_steps import chained_edit
from ...method.filters import resize
from ...method.focus import Locate
from ...method.layout import OPEN, Layout
from ...method.loop import Step, vico_edit
from ...method.masks import ConceptMask, OutlineMask
from ...method.region import Region
from ...method.schedule import Schedule, in_opposite_pairs, noise_draws
from ...method.sides import Forgetting, Remembered, Remembering, Side
from ..models.checks import check_prediction
from ..models.noise_levels import check_sigmas
from ..models.vae import latent_unit, pixel_size, rough_colours
from .approximations import Skipping, plan_skipping
from .backdrop import Gradient
from .brief import Brief, allowed_cells, checked_batch
from .hooks.concept_stream import ConceptStream
from .loading import Loaded, Run, with_model_loaded
from .memory import memory_for_storing, with_reservation
from .probes import check_reads_references, probe_conditionings
from .velocity import ModelSide

KEPT_CONTRAST = 0.4  # in the live preview


class Trace(NamedTuple):
    """On the CPU."""

    mask: Tensor  # the last whole pass's, [batch, 1, any, any]
    free: Tensor  # that, and all that has moved without it, at the latent's size
    maps: list[Tensor]  # its concept maps, the source's first
    path: list[Tensor]  # the latent after each step


def sample_edit(brief: Brief, run: Run, layout: Layout = OPEN, known: Remembered | None = None) -> tuple[Tensor, Trace]:
    """`known` holds the source side's whole passes, which all edits of one latent with one noise can share."""
    run = checked_batch(brief, run)
    check_sigmas(run.sigmas.tolist(), brief.guided)
    allowed = allowed_cells(brief, run)
    backdrop = brief.backdrop
    gradient = Gradient(backdrop, brief.model, run.latent) if backdrop and backdrop.vae and backdrop.alpha else None
    working = brief.model.model.memory_required(run.latent.shape)
    # The gradient and the transformer take turns in the same memory.
    reserved = max(0, gradient.bytes_on(brief.model.load_device) - working) if gradient else 0
    skipping = plan_skipping(brief, len(run.latent), memory_for_storing(brief.model, working + reserved))
    schedule = Schedule(run.sigmas.tolist(), **asdict(skipping.effort))

    def loop(loaded: Loaded) -> tuple[Tensor, Trace]:
        z1, into_model = loaded.run.latent.flatten(1, -3), loaded.model.model.process_latent_in
        known_layout = layout.map(lambda z: into_model(z.to(z1)).flatten(1, -3), lambda mask: mask.to(z1))
        model_source, target = _sides(brief, loaded, skipping)
        source: Side = model_source if known is None else Remembering(model_source, known)
        noise = _noise(loaded.run)
        if known_layout.forgotten is not None:
            source, noise = Forgetting(source, z1, known_layout.forgotten), in_opposite_pairs(noise)
        region = Region.of(allowed.to(z1), centred=backdrop is not None and backdrop.centred)
        region = replace(region, early=brief.push * region.early)
        steps = (chained_edit if schedule.chained else vico_edit)(
            z1,
            source,
            target,
            schedule,
            noise,
            _locate(brief, z1, region, layout.subject),
            backdrop.guide(z1, gradient, run.seed) if backdrop and gradient else None,
            region,
            known_layout,
            backdrop.hold if backdrop else 0.0,
        )
        return _follow(steps, schedule.steps, loaded)

    probes = probe_conditionings(brief.model, brief.source) | probe_conditionings(brief.model, brief.target)
    options = with_reservation(brief.model.model_options, int(reserved + skipping.bytes))
    latent, trace = with_model_loaded(brief.model, brief.conditionings | probes, run, loop, options)
    return latent.to(comfy.model_management.intermediate_device()), trace


def _sides(brief: Brief, loaded: Loaded, skipping: Skipping) -> tuple[ModelSide, ModelSide]:
    for prompt in (brief.source, brief.target):
        check_reads_references(loaded, prompt)
    source = ModelSide(loaded, brief.source, brief.effort.cfg_until, skipping.skipper(loaded.model))
    target = ModelSide(loaded, brief.target, brief.effort.cfg_until, skipping.skipper(loaded.model, brief.outlines))
    if brief.references and brief.backdrop and brief.backdrop.hold:  # without a reference, guidance itself is the edit
        source, target = replace(source, gives_unguided=True), replace(target, gives_unguided=True)
    if not (brief.backdrop and brief.backdrop.concepts):
        return source, target
    method = brief.backdrop.method
    stream = ConceptStream(loaded.model, brief.backdrop.concepts, loaded.run.latent.shape[-2:], raw=method.raw_scores)
    if method.source_maps:
        source = replace(source, stream=stream)
    return source, replace(target, stream=stream, maps_every_draw=method.maps_every_draw)


def _noise(run: Run) -> Iterator[Tensor]:
    """The host's noise is the first draw, unless DisableNoise left it blank."""
    first = run.noise.flatten(1, -3)
    for draw in chain([first] if first.any() else [], noise_draws(run.seed, first.shape)):
        yield comfy.model_management.cast_to_device(draw, first.device, first.dtype)


def _locate(brief: Brief, z1: Tensor, region: Region, subject: Tensor | None) -> Locate:
    tolerance = ONE_SUBJECT if brief.references or subject is not None else ANY_EDIT
    departure = DepartureMask(z1, tolerance, region.whole, rough_colours(brief.model), latent_unit(brief.model))
    if subject is not None:
        return OutlineMask(subject, departure)
    if not (brief.backdrop and brief.backdrop.concepts):
        return departure
    phrases, size = brief.backdrop.concepts.phrases, pixel_size(brief.model, z1)
    return ConceptMask(phrases, brief.backdrop.tau, size, departure)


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
    frames = [loaded.model.model.process_latent_out(z).cpu() for z in path]
    maps = [side.cpu() for side in step.maps if side is not None]
    moved = DepartureMask(like.flatten(1, -3), unit=latent_unit(loaded.model))(step.z)
    free = resize(step.edited, step.z.shape[-2:], "area").maximum(moved)
    return path[-1], Trace(step.edited.cpu(), free.cpu(), maps, frames)


def _faded(step: Step) -> Tensor:
    """What is being kept fades, so that the mask can be watched as it forms."""
    return step.z0_hat * (KEPT_CONTRAST + (1 - KEPT_CONTRAST) * resize(step.edited, step.z.shape[-2:]))
