"""One edit of a latent: check it, reserve its memory, have the host load the model, and run the loop."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import NamedTuple

import comfy.model_management
import comfy.utils
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor
from tqdm import tqdm

from ..departure import ANY_EDIT, ONE_SUBJECT, DepartureMask
from ..draft import Draft
from ..filters import resize
from ..masks import ConceptMask, OutlineMask
from ..pictures.painted import check_thickness, read_areas
from ..region import Region
from ..sampler import Locate, Step, vico_edit
from ..schedule import Schedule, in_opposite_pairs, noise_draws
from ..settings import METHODS, Effort
from ..sides import Forgetting, Prediction, Replay, Side, mean_maps
from .backdrop import Backdrop
from .checks import check_concepts, check_latent, check_prediction, check_vae
from .hooks.concept_stream import ConceptStream
from .hooks.reference_cache import ReferenceCache, cache_bytes
from .loading import Loaded, Run, prepare_model, with_model_loaded
from .memory import memory_beside, with_reservation
from .models.architectures import has_embedded_guidance
from .models.decoder import Decoder
from .models.families import FAMILIES, pick_family
from .models.prompts import Conditioning, Prompt
from .models.vae import pixel_size, rough_colours
from .reference_probe import check_reads_references, probe_conditionings
from .sigmas import check_sigmas
from .velocity import ModelSide

KEPT_CONTRAST = 0.4  # in the live preview


@dataclass(frozen=True)
class Edit:
    """All of an edit but its latent, noise and noise levels. The host caches it, so it holds no state of a run."""

    model: ModelPatcher
    source: Prompt
    target: Prompt
    backdrop: Backdrop | None
    effort: Effort
    guided: bool  # by CFG or by the model's own input

    @property
    def references(self) -> list[Tensor]:
        return self.source.reference_latents() + self.target.reference_latents()


class Layout(NamedTuple):
    """A pass's `Sketch`, with its picture encoded and its masks at the latent's size."""

    draft: Tensor | None = None
    held: Tensor | None = None
    subject: Tensor | None = None
    forgotten: Tensor | None = None


UNKNOWN = Layout()


class Trace(NamedTuple):
    mask: Tensor  # the last step's, [batch, 1, any, any]
    free: Tensor  # that, and all that has moved without it, at the latent's size
    maps: list[Tensor]  # the last step's concept maps, the source's first
    path: list[Tensor]  # the latent after each step
    sources: list[Prediction]  # for another edit of the same latent, with the same noise


def prepare_edit(
    model: ModelPatcher, source: Prompt, target: Prompt, backdrop: Backdrop | None, effort: Effort
) -> Edit:
    model = prepare_model(model)
    if backdrop is None and target.reference_latents():  # or the reference's own backdrop would repaint the picture
        family = FAMILIES[pick_family(model, "auto")]
        backdrop = Backdrop(vae=None, alpha=family.alpha, tau=family.tau, method=METHODS["balanced"], task="replace")
    if backdrop and backdrop.vae:
        check_vae(model, backdrop.vae, "guidance: its vae")
    if backdrop and backdrop.concepts:
        check_concepts(model, backdrop.concepts.rows)
    guided = has_embedded_guidance(model) or target.scale.text != 1
    return Edit(model, source.for_model(model), target.for_model(model), backdrop, effort, guided)


def sample_edit(
    edit: Edit, run: Run, sources: Sequence[Prediction] = (), layout: Layout = UNKNOWN
) -> tuple[Tensor, Trace]:
    """The edited latent. `sources`, from an earlier trace, saves the source side's passes."""
    run = _checked_batch(edit, run)
    check_sigmas(run.sigmas.tolist(), edit.guided)
    allowed = _allowed(edit, run)
    schedule = Schedule(run.sigmas.tolist(), **asdict(edit.effort))
    if layout.forgotten is not None:
        schedule = replace(schedule, draws=2, draws_until=0.0)

    cached = cache_bytes(edit.model, edit.references) if schedule.reference_refresh > 1 else 0
    cache = ReferenceCache(schedule.reference_refresh) if cached else None
    working = edit.model.model.memory_required(run.latent.shape)
    decoder = None
    if edit.backdrop and edit.backdrop.vae and edit.backdrop.alpha > 0:
        decoder = Decoder(edit.backdrop.vae, edit.model.get_model_object("latent_format"))
        working = max(working, decoder.fit(run.latent.shape[-2:], memory_beside(edit.model) - cached))

    def loop(loaded: Loaded) -> tuple[Tensor, Trace]:
        z1 = loaded.run.latent.flatten(1, -3)
        model_source, target = _sides(edit, loaded, cache)
        source: Side = Replay(sources) if sources else model_source
        noise = _noise(loaded.run)
        if layout.forgotten is not None:
            source, noise = Forgetting(source, z1, layout.forgotten.to(z1)), in_opposite_pairs(noise)
        region = Region.of(allowed.to(z1), centred=edit.backdrop is not None and edit.backdrop.task == "add")
        steps = vico_edit(
            z1,
            source,
            target,
            schedule,
            noise,
            _locate(edit, z1, region, layout.subject),
            edit.backdrop.guide(z1, decoder, run.seed) if edit.backdrop else None,
            region,
            _draft(loaded, layout, z1),
        )
        return _follow(steps, schedule.steps, loaded)

    conditionings: dict[str, Conditioning] = {}
    for prompt in (edit.source, edit.target):
        conditionings |= prompt.named() | probe_conditionings(edit.model, prompt)
    options = with_reservation(edit.model.model_options, working + cached)
    latent, trace = with_model_loaded(edit.model, conditionings, run, loop, options)
    return latent.to(comfy.model_management.intermediate_device()), trace


def _checked_batch(edit: Edit, run: Run) -> Run:
    """One latent serves a batch of references."""
    check_latent(edit.model, run.latent)
    counts = {len(run.latent), *map(len, edit.references)}
    if counts - {1, max(counts)}:
        raise ValueError("latent and the reference latents hold different numbers of items. Give one, or as many.")
    shape = (max(counts), *run.latent.shape[1:])
    run = replace(run, latent=run.latent.expand(shape), noise=run.noise.expand(shape))
    if edit.backdrop:
        edit.backdrop.check(run.latent, pixel_size(edit.model, run.latent))
    return run


def _sides(edit: Edit, loaded: Loaded, cache: ReferenceCache | None) -> tuple[ModelSide, ModelSide]:
    for prompt in (edit.source, edit.target):
        check_reads_references(loaded, prompt)
    source = ModelSide(loaded, edit.source, edit.effort.cfg_until, cache)
    target = replace(source, prompt=edit.target)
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


def _allowed(edit: Edit, run: Run) -> Tensor:
    """Where the latent may change, by its own noise mask and by the guidance's."""
    masks = [edit.backdrop.areas] if edit.backdrop else []
    if run.noise_mask is not None:
        masks.append(read_areas(run.noise_mask, "latent's noise mask"))
        if masks[-1].painted is None:
            raise ValueError("latent's noise mask is blank, so nothing may change. Paint it, or remove it.")
    allowed = torch.ones(len(run.latent), 1, *run.latent.shape[-2:])
    for areas in masks:
        for index in range(len(allowed)):
            mask = areas.at(index, tuple(pixel_size(edit.model, run.latent)))
            if mask is not None:
                check_thickness(mask, areas.name)
                allowed[index] *= resize(mask, allowed.shape[-2:], "area")[0]
    if not allowed.flatten(1).any(1).all():
        raise ValueError("latent's noise mask and the guidance's mask do not overlap. Keep only one of them.")
    return allowed


def _follow(steps: Iterator[Step], count: int, loaded: Loaded) -> tuple[Tensor, Trace]:
    """Take the steps, with the host's cancelling, progress and preview."""
    like, callback = loaded.run.latent, loaded.run.callback
    path, sources = [], []
    for i, step in enumerate(tqdm(steps, total=count, disable=not comfy.utils.PROGRESS_BAR_ENABLED)):
        comfy.model_management.throw_exception_if_processing_interrupted()
        last = i == count - 1
        if i == 0 or last:  # looking waits for the GPU, and a NaN never leaves z
            check_prediction(step.z)
        path.append(step.z.view_as(like))
        sources += step.sources
        if callback:  # SamplerCustomAdvanced gives the last preview as its denoised output
            callback(i, path[-1] if last else _faded(step).view_as(like), path[-1], count)
    device = comfy.model_management.intermediate_device()
    frames = [loaded.model.model.process_latent_out(z).to(device) for z in path]
    maps = [side.to(device) for side in map(mean_maps, (step.sources, step.targets)) if side is not None]
    free = resize(step.edited, step.z.shape[-2:], "area").maximum(DepartureMask(like.flatten(1, -3))(step.z))
    return path[-1], Trace(step.edited.to(device), free.to(device), maps, frames, sources)


def _faded(step: Step) -> Tensor:
    """What is being kept fades, so that the mask can be watched as it forms."""
    return step.z0_hat * (KEPT_CONTRAST + (1 - KEPT_CONTRAST) * resize(step.edited, step.z.shape[-2:]))
