"""One edit of a latent as the sampler is given it, and the checks that need no loaded model."""

from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..filters import resize
from ..pictures.painted import check_thickness, read_areas, same_proportions
from ..settings import METHODS, Effort
from .backdrop import Backdrop
from .checks import check_concepts, check_latent, check_vae
from .loading import Run, prepare_model
from .models.architectures import has_embedded_guidance
from .models.families import FAMILIES, pick_family
from .models.prompts import Conditioning, Prompt
from .models.vae import pixel_size


@dataclass(frozen=True)
class Edit:
    """All of an edit but its latent, noise and noise levels. The host caches it, so it holds no state of a run."""

    model: ModelPatcher
    source: Prompt
    target: Prompt
    backdrop: Backdrop | None
    effort: Effort
    guided: bool  # by CFG or by the model's own input
    outlines: tuple[Tensor, ...] = ()  # of the target's references in turn: beyond them is blank ground
    push: float = 1.0  # scales the edit's velocity at high noise

    @property
    def references(self) -> list[Tensor]:
        return self.source.reference_latents() + self.target.reference_latents()

    @property
    def conditionings(self) -> dict[str, Conditioning]:
        return self.source.named() | self.target.named()


class Layout(NamedTuple):
    """A pass's `Sketch`, with its picture encoded and its masks at the latent's size."""

    draft: Tensor | None = None
    held: Tensor | None = None
    subject: Tensor | None = None
    forgotten: Tensor | None = None


def prepare_edit(
    model: ModelPatcher,
    source: Prompt,
    target: Prompt,
    backdrop: Backdrop | None,
    effort: Effort,
    outlines: tuple[Tensor, ...] = (),
    push: float = 1.0,
) -> Edit:
    model = prepare_model(model)
    if backdrop is None and target.reference_latents():  # or the reference's own backdrop would repaint the picture
        family = FAMILIES[pick_family(model, "auto")]
        backdrop = Backdrop(vae=None, alpha=family.alpha, tau=family.tau, method=METHODS["balanced"], task="replace")
    if backdrop and backdrop.vae:
        check_vae(model, backdrop.vae, "guidance: its vae")
    if backdrop and backdrop.concepts:
        check_concepts(model, backdrop.concepts.rows)
    for outline, latent in zip_longest(outlines, target.reference_latents()[: len(outlines)]):
        if latent is None or not same_proportions(outline.shape, latent.shape):
            raise ValueError("cut_out is not target's first reference. Connect the picture that was encoded, or none.")
    guided = has_embedded_guidance(model) or target.scale.text != 1
    return Edit(model, source.for_model(model), target.for_model(model), backdrop, effort, guided, outlines, push)


def checked_batch(edit: Edit, run: Run) -> Run:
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


def allowed_cells(edit: Edit, run: Run) -> Tensor:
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
