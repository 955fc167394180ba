"""Each kind of pass is one recipe, which decides all about it. Later stages read the record, and never ask its kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from ...method.layout import Layout
from ...method.phrases import Phrases
from ...method.presets import FEW_STEPS, HIGH_NOISE, Effort, Scale, Task
from ...pictures.batches import item, split_alpha
from ...pictures.paste import old_subject, pasted
from ...pictures.planning import Planner, detail_window
from ...pictures.shots import Scene, Shot
from ...restore.change import Change
from ...restore.detail import stitch_detail
from ...restore.stitch import Rendered, stitch
from ..models.noise_levels import family_sigmas, from_level, levels_below
from ..models.vae import size_multiple
from .request import Crop, Placement, Request

SHADOW_CONTEXT = 3.0  # a frame's side, in sides of a subject whose shadow it must hold
DETAIL_START = 0.7  # the noise level at which only texture and lettering are still open
DISTILLED_DETAIL_START = 0.8  # the latest level that a few-step model knows may lie above that

type Writable = Callable[[Scene], Tensor | None]  # at the source's size; None is anywhere
type Stitch[Stitched] = Callable[[Tensor, Tensor, Rendered], Stitched]  # into one result's picture and its mask
type FirstPass = Pass[tuple[Change, Tensor]]


class Words(NamedTuple):
    caption: str
    scale: Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class Pass[Stitched]:
    """One run of the loop. What takes memory is a function, so a long list is cheap."""

    shot: Shot
    source: Words
    target: Words
    sigmas: Tensor
    effort: Effort
    writable: Writable
    stitch: Stitch[Stitched]
    layout: Callable[[], Layout] = Layout  # at the working size
    phrases: Phrases | None = None  # find the subject, where the layout does not know it
    within_mask: bool = False  # `writable` is the user's own
    detailed: bool = True  # a closer pass may follow
    centred: bool = False  # a new subject keeps clear of its edge


def first_passes(request: Request) -> list[FirstPass]:
    match request.settings.task, request.settings.placement:
        case Task.REMOVE, _:
            return list(remove(request))
        case _, Placement.FILL:
            return list(place(request))
    return list(edit(request))


def edit(request: Request) -> Iterator[FirstPass]:
    """The model decides the layout, inside the mask if there is one."""
    for shot in _shots(request):
        yield Pass(
            shot=shot,
            source=_source(request, shot),
            target=_target(request, shot),
            sigmas=request.sigmas,
            effort=_effort(request),
            writable=Scene.marked,
            stitch=_stitch(request, shot.scene, Scene.marked),
            phrases=request.phrases,
            within_mask=True,
            centred=request.settings.task == Task.ADD,
        )


def place(request: Request) -> Iterator[FirstPass]:
    """The cut-out is pasted into the mask's box, so the model starts late: it lights it and joins it up."""
    late = levels_below if request.family.distilled_steps else from_level
    for shot in _shots(request, context=SHADOW_CONTEXT, joins_islands=False):
        yield Pass(
            shot=shot,
            source=_source(request, shot),
            target=_target(request, shot),
            sigmas=late(request.sigmas, HIGH_NOISE),
            effort=_effort(request),
            writable=Scene.interior,
            stitch=_stitch(request, shot.scene, Scene.interior),
            layout=partial(pasted, shot, replacing=request.settings.task == Task.REPLACE),
        )


def remove(request: Request) -> Iterator[FirstPass]:
    """The marked subject is forgotten, so that even equal captions take it away."""

    def layout(scene: Scene) -> Layout:
        old = old_subject(scene)
        return Layout(subject=old, forgotten=old)

    for shot in _shots(request, context=SHADOW_CONTEXT, joins_islands=False):
        captions = request.captions(shot.region)
        yield Pass(
            shot=shot,
            source=Words(captions.source or captions.target, request.family.gentle),
            target=_target(request, shot),
            sigmas=request.sigmas,
            effort=replace(_effort(request), draws=2, draws_until=0.0),  # in opposite pairs, at every step
            writable=Scene.interior,
            stitch=_stitch(request, shot.scene, Scene.interior),
            layout=partial(layout, shot.scene),
            detailed=False,  # there is nothing new to sharpen, and the old edges would be drawn again
        )


def detail(request: Request, first: FirstPass, subject: Tensor, changed: Tensor, result: Tensor) -> Pass[bool] | None:
    """The `subject` of a first pass's `result` is redrawn close up, from late, inside what that pass `changed`."""
    family, preset, shot = request.family, request.preset, _planner(request).closer(first.shot, subject)
    if shot is None:
        return None
    frame, window = shot.scene.frame, detail_window(shot.scene, changed).half()
    source, restore = item(request.job.images, shot.scene.index), request.settings.restore_pixels
    target = Words(first.target.caption, family.gentle)
    return Pass(
        shot=shot,
        source=_evenly(request, first.source, target),
        target=target,
        sigmas=levels_below(request.sigmas, DISTILLED_DETAIL_START)
        if family.distilled_steps
        else family_sigmas(request.models.model, DETAIL_START, preset.detail_steps),
        effort=preset.short_effort if family.distilled_steps else preset.effort,
        writable=first.writable,
        stitch=lambda picture, mask, rendered: stitch_detail(
            picture, mask, source, frame, rendered, window.float(), restore
        ),
        # All that the first pass changed stays free, or its faintest parts would be pulled back to the source.
        layout=lambda: Layout(draft=frame.picture(*split_alpha(result)), subject=window.float()),
        detailed=False,
        centred=first.centred,
    )


def _planner(request: Request, **framing: Any) -> Planner:
    settings = request.settings
    return Planner(
        job=request.job,
        megapixels=settings.megapixels,
        multiple=size_multiple(request.models.vae),
        close_up=settings.crop != Crop.OFF,
        together=settings.together,
        **framing,
    )


def _shots(request: Request, **framing: Any) -> list[Shot]:
    shots = _planner(request, **framing).shots(request.settings.seed, request.settings.takes)
    request.check_regions(max(shot.region for shot in shots) + 1)
    return shots


def _target(request: Request, shot: Shot) -> Words:
    settings = request.settings
    return Words(request.captions(shot.region).target, request.family.target(settings.task, settings.strength))


def _source(request: Request, shot: Shot) -> Words:
    captions, family = request.captions(shot.region), request.family
    source = Words(captions.source, family.source)
    if shot.scene.is_close_up and request.preset.method.even_close_ups:
        return _evenly(request, source, Words(captions.target, family.target(request.settings.task)))
    return source


def _evenly(request: Request, source: Words, target: Words) -> Words:
    """The captions describe more than a close-up shows. Both sides must want the rest alike, so that it cancels."""
    caption = source.caption or (target.caption if request.job.references else "")  # a reference alone makes an edit
    return Words(caption, Scale(target.scale.text)) if caption or request.ready_made else source


def _effort(request: Request) -> Effort:
    short = request.family.distilled_steps or request.settings.steps <= FEW_STEPS
    return request.preset.short_effort if short else request.preset.effort


def _stitch(request: Request, scene: Scene, writable: Writable) -> Stitch[tuple[Change, Tensor]]:
    restore = request.settings.restore_pixels
    return lambda picture, mask, rendered: stitch(
        picture, mask, scene.frame, rendered, writable(scene), scene.job.protected(scene.index), restore
    )
