"""The rows of the table: each turns a case into a picture."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from miniature.scenes import SIZE
from vicoedit.nodes import VicoConceptEncode, VicoDPSGuidance, VicoEdit, VicoEditSampler
from vicoedit.vico_sampler.host.models.families import FAMILIES
from vicoedit.vico_sampler.host.models.vae import decode_picture
from vicoedit.vico_sampler.method.filters import resize
from vicoedit.vico_sampler.pictures.batches import MEGAPIXEL
from vicoedit.vico_sampler.pictures.framing import Box, bounds

from ..host import run_node
from ..manifest import TASKS
from . import baselines
from .cases import CASES_PER_SEED, Case, miniature_case
from .models import STAND_IN_FAMILIES, Models

PAPER_STEPS = 50
LATE_START = 40  # of 50: t = 0.93
CANVAS = 2048
PASTED_AT = Box(900, 900 + SIZE, 700, 700 + SIZE)


@dataclass(frozen=True)
class Row:
    edit: Callable[[Models, Case], Tensor]
    tasks: tuple[str, ...] = TASKS
    needs_truth: bool = False  # only the miniature's cases have it


def one_node(models: Models, case: Case, **overrides: Any) -> Tensor:
    """Without pixel restore, which would hide what the sampler does to the backdrop."""
    inputs = {
        "model": models.model, "clip": models.clip, "vae": models.vae, "family": models.family_name,
        "image": case.source, "reference": case.reference, "prompt": case.prompt, "source_prompt": case.source_prompt,
        "keep": case.keep, "change": case.change, "task": case.node_task, "seed": case.seed,
        "megapixels": 0, "restore_pixels": False,
    }  # fmt: skip
    if case.task == "remove":
        del inputs["reference"]
    with patch.dict(FAMILIES, STAND_IN_FAMILIES):
        return run_node(VicoEdit, **inputs | overrides)[0]


def separate_nodes(models: Models, case: Case, with_reference: bool = True, **inputs: Any) -> Tensor:
    source, target = models.prompts(case, models.family.source, models.family.target(case.node_task), with_reference)
    (latent, *_) = run_node(
        VicoEditSampler, model=models.model, latent={"samples": models.vae.encode(case.source)}, seed=case.seed,
        source=source.caption, source_negative=source.negative, source_scale=source.scale.text,
        target=target.caption, target_negative=target.negative, target_scale=target.scale.text,
        reference_negative=target.reference_negative, image_scale=target.scale.image, draws_until=0, **inputs,
    )  # fmt: skip
    return decode_picture(models.vae, latent["samples"]).movedim(1, -1)


def ablation(models: Models, case: Case, draws: int = 1, start: int = 0, tau: float = 0, alpha: float = 1) -> Tensor:
    """The paper's algorithm with one draw, and one setting changed. `alpha` multiplies the family's."""
    family = models.family
    concepts = run_node(VicoConceptEncode, clip=models.clip, keep=case.keep, change=case.change)[0]
    guidance = run_node(
        VicoDPSGuidance, vae=models.vae, image=case.source, concepts=concepts, method="paper",
        strength=alpha * family.alpha, threshold=tau or family.tau,
    )[0]  # fmt: skip
    return separate_nodes(
        models,
        case,
        steps=PAPER_STEPS,
        start=start or family.paper.steps,
        draws=draws,
        guidance=guidance if alpha else None,
    )


def cut_out(models: Models, case: Case) -> Tensor:
    return one_node(models, case, reference_mask=case.new_outline()[0])


def placed(models: Models, case: Case) -> Tensor:
    """Inside a 108×112 mask, left or right of centre by turns."""
    mask, left = torch.zeros(1, SIZE, SIZE), 10 if case.seed % 2 else 74
    mask[:, 56:168, left : left + 108] = 1
    return one_node(models, case, mask=mask, restore_pixels=True)


def pasted(models: Models, case: Case) -> Tensor:
    """The scene as a small part of a large picture (its own reference, enlarged), with a mask round its subject."""
    assert case.truth is not None
    canvas, mask = resize(case.reference.movedim(-1, 1), (CANVAS, CANVAS)), torch.zeros(1, CANVAS, CANVAS)
    PASTED_AT.of(canvas).copy_(case.truth.source)
    bounds(case.truth.old_mask).grown(0.15, (SIZE, SIZE)).of(PASTED_AT.of(mask)).fill_(1)
    edited = one_node(
        models, case, image=canvas.movedim(1, -1), mask=mask, megapixels=SIZE**2 / MEGAPIXEL, restore_pixels=True
    )
    return PASTED_AT.of(edited.movedim(-1, 1)).movedim(1, -1)


def filled(models: Models, case: Case, by_words: bool = False) -> Tensor:
    """In the box of `case.place`. With `by_words`, neither that nor the reference's subject is given."""
    masks = {} if by_words else {"mask": case.place().mask((SIZE, SIZE))[0], "reference_mask": case.new_outline()[0]}
    return one_node(models, case, placement="fill", restore_pixels=True, **masks)


def enlarged(models: Models, case: Case, detail: bool) -> Tensor:
    """With the source at three times the working size."""
    large = resize(case.source.movedim(-1, 1), (3 * SIZE, 3 * SIZE), "bicubic").clamp(0, 1).movedim(1, -1)
    edited = one_node(models, case, image=large, megapixels=SIZE**2 / MEGAPIXEL, restore_pixels=True, detail=detail)
    return resize(edited.movedim(-1, 1), (SIZE, SIZE), "bicubic").movedim(1, -1)


def two_subjects(models: Models, case: Case) -> Tensor:
    """As the second of two edits made together in one wide picture. `alone` is the same edit by itself."""
    other = miniature_case(case.seed // CASES_PER_SEED, case.seed % CASES_PER_SEED + CASES_PER_SEED // 2, case.task)
    return _in_a_wide_picture(models, [other, case])


def alone(models: Models, case: Case) -> Tensor:
    return _in_a_wide_picture(models, [case])


def _in_a_wide_picture(models: Models, cases: list[Case]) -> Tensor:
    """The last case stands at the right of a picture three scenes wide."""
    wide, masks = torch.full((1, SIZE, 3 * SIZE, 3), 0.5), torch.zeros(len(cases), SIZE, 3 * SIZE)
    for case, mask, left in zip(cases, masks, (0, 2 * SIZE)[-len(cases) :], strict=True):
        wide[:, :, left : left + SIZE] = case.source
        case.place().grown(0.15, (SIZE, SIZE)).moved(0, left).of(mask).fill_(1)
    captions = {name: "\n".join(getattr(case, name) for case in cases) for name in ("prompt", "source_prompt")}
    edited = one_node(
        models, cases[-1], image=wide, mask=masks, reference=torch.cat([case.reference for case in cases]), keep="",
        change="", together=True, megapixels=SIZE**2 / MEGAPIXEL, restore_pixels=True, **captions,
    )  # fmt: skip
    return edited[:, :, -SIZE:]


def _ablation(**changes: Any) -> Row:
    return Row(partial(ablation, **changes), ("replace",))


ROWS = {
    "balanced": Row(one_node, (*TASKS, "same kind", "remove")),
    "fast": Row(partial(one_node, preset="fast")),
    "exact": Row(partial(one_node, preset="exact")),
    "paper": Row(partial(one_node, preset="paper")),
    "prompt-only": Row(partial(one_node, source_prompt="", keep="", change="", task="replace"), ("add",)),
    "4-steps": Row(partial(one_node, steps=4), ("replace",)),
    "8-steps": Row(partial(one_node, steps=8), ("replace",)),
    "weak": Row(partial(one_node, strength=0.5), ("replace",)),
    "strong": Row(partial(one_node, strength=1.5), ("replace",)),
    "cut-out": Row(cut_out, ("replace",), needs_truth=True),
    "placed": Row(placed, ("add",), needs_truth=True),
    "pasted": Row(pasted, ("replace",), needs_truth=True),
    "fill": Row(filled, needs_truth=True),
    "fill-by-words": Row(partial(filled, by_words=True), ("replace",), needs_truth=True),
    "detail": Row(partial(enlarged, detail=True), ("add",), needs_truth=True),
    "no-detail": Row(partial(enlarged, detail=False), ("add",), needs_truth=True),
    "two-subjects": Row(two_subjects, ("replace",), needs_truth=True),
    "alone": Row(alone, ("replace",), needs_truth=True),
    "K=2": _ablation(draws=2),
    "K=1": _ablation(),
    "no-alignment": _ablation(alpha=0),
    "late-start": _ablation(start=LATE_START),
    "tau=0.1": _ablation(tau=0.1),
    "tau=0.5": _ablation(tau=0.5),
    "half-alpha": _ablation(alpha=0.5),
    "double-alpha": _ablation(alpha=2),
    "flowedit": Row(partial(separate_nodes, with_reference=False, steps=28, start=24, draws=1)),
    "image-to-image": Row(baselines.image_to_image),
    "inversion": Row(baselines.inversion),
    "inpainting": Row(baselines.inpainting, (*TASKS, "remove"), needs_truth=True),
}
