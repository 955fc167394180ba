"""What the sampler is told about one edit, and the checks that need no loaded model."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ...method.filters import resize
from ...method.presets import METHODS, Effort
from ...pictures.painted import check_thickness, read_areas, same_proportions
from ..models.architectures import has_embedded_guidance
from ..models.checks import check_concepts, check_latent, check_vae
from ..models.families import FAMILIES, pick_family
from ..models.prompts import Prompt
from ..models.vae import pixel_size
from ..models.vision import Conditioning
from .backdrop import Backdrop
from .loading import Run, prepare_model


@dataclass(frozen=True)
class Brief:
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


def make_brief(
    model: ModelPatcher,
    source: Prompt,
    target: Prompt,
    backdrop: Backdrop | None,
    effort: Effort,
    outlines: tuple[Tensor, ...] = (),
    push: float = 1.0,
) -> Brief:
    model = prepare_model(model)
    if backdrop is None and target.reference_latents():  # or the reference's own backdrop would repaint the picture
        family = FAMILIES[pick_family(model, "auto")]
        backdrop = Backdrop(vae=None, alpha=family.alpha, tau=family.tau, method=METHODS["balanced"])
    if backdrop and backdrop.vae:
        check_vae(model, backdrop.vae, "guidance: its vae")
    if backdrop and backdrop.concepts:
        check_concepts(model, backdrop.concepts.rows)
    for outline, latent in zip_longest(outlines, target.reference_latents()[: len(outlines)]):
        if latent is None or not same_proportions(outline.shape, latent.shape):
            raise ValueError("cut_out is not target's first reference. Connect the picture that was encoded, or none.")
    guided = has_embedded_guidance(model) or target.scale.text != 1
    return Brief(model, source.for_model(model), target.for_model(model), backdrop, effort, guided, outlines, push)


def checked_batch(brief: Brief, run: Run) -> Run:
    """One latent serves a batch of references."""
    check_latent(brief.model, run.latent)
    counts = {len(run.latent), *map(len, brief.references)}
    if counts - {1, max(counts)}:
        raise ValueError("latent and the reference latents hold different numbers of items. Give one, or as many.")
    shape = (max(counts), *run.latent.shape[1:])
    run = replace(run, latent=run.latent.expand(shape), noise=run.noise.expand(shape))
    if brief.backdrop:
        brief.backdrop.check(run.latent, pixel_size(brief.model, run.latent))
    return run


def allowed_cells(brief: Brief, run: Run) -> Tensor:
    """Where the latent may change, by its own noise mask and by the guidance's."""
    masks = [brief.backdrop.areas] if brief.backdrop else []
    if run.noise_mask is not None:
        masks.append(read_areas(run.noise_mask, "latent's noise mask"))
        if masks[-1].painted is None:
            raise ValueError("latent's noise mask is blank, so nothing may change. Paint it, or remove it.")
    allowed = torch.ones(len(run.latent), 1, *run.latent.shape[-2:])
    for areas in masks:
        for index in range(len(allowed)):
            mask = areas.at(index, tuple(pixel_size(brief.model, run.latent)))
            if mask is not None:
                check_thickness(mask, areas.name)
                allowed[index] *= resize(mask, allowed.shape[-2:], "area")[0]
    if not allowed.flatten(1).any(1).all():
        raise ValueError("latent's noise mask and the guidance's mask do not overlap. Keep only one of them.")
    return allowed
