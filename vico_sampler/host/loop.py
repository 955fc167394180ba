"""One run of the method's loop on the host: its memory, its two velocities, its mask and its guidance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import comfy.model_management
import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ..masks import ANY_EDIT, ONE_SUBJECT, ConceptMask, DepartureMask
from ..region import Region
from ..sampler import Locate, Step, vico_edit
from ..schedule import Schedule
from .acceleration import exact_hooks
from .concept_stream import ConceptStream
from .conditioning import Side
from .decoder import Decoder
from .guidance import GuidanceSettings
from .hooks import Options, with_wrapper
from .latents import pixel_size
from .prepared import check_reads_references, check_time_ranges, reference_latents
from .reference_cache import ReferenceCache, cache_bytes
from .velocity import SharedSource, SideVelocity


@dataclass(frozen=True)
class Recipe:
    """All of an edit but its latent, noise and noise levels."""

    source: Side
    target: Side
    guidance: GuidanceSettings | None = None
    draws: int = 1
    draws_until: float = 0.0
    n_min: int = 0
    reference_refresh: int = 1
    cfg_until: float = 0.0


class EditLoop(comfy.samplers.CFGGuider):
    """Lives for one run. The host caches guiders between runs, so they hold nothing that this does."""

    def __init__(self, guider: comfy.samplers.CFGGuider, recipe: Recipe, latent: Tensor, sigmas: Tensor) -> None:
        super().__init__(model := guider.model_patcher)
        self.original_conds, self.recipe = guider.original_conds, recipe
        self.schedule = Schedule(sigmas.tolist(), recipe.draws, recipe.draws_until, recipe.n_min)
        self.references = reference_latents(self.original_conds)
        cached = cache_bytes(model, self.references) if recipe.reference_refresh > 1 else 0
        self.cache = ReferenceCache(recipe.reference_refresh) if cached else None
        self.stream, self.decoder, size = None, None, latent.shape[-2:]
        working = model.model.memory_required(latent.shape)
        if guidance := recipe.guidance:
            guidance.check(latent)
            if guidance.concepts:
                self.stream = ConceptStream(model, guidance.concepts, size, raw=guidance.literal)
            if guidance.alpha > 0:
                self.decoder = Decoder(guidance.vae, model.get_model_object("latent_format"))
                working = max(working, self.decoder.fit(size, _memory_beside(model) - cached))
        self.model_options = _reserving(guider.model_options, working + cached)

    def steps(
        self,
        z1: Tensor,
        noise: Iterator[Tensor],
        allowed: Tensor,
        options: Options,
        seed: int,
        shared: SharedSource | None,
    ) -> Iterator[Step]:
        """The loop, once the host has loaded the model and prepared the conditionings."""
        check_time_ranges(self.conds, self.schedule.times[:-1])
        source, target = (self._velocity(side, options, z1) for side in (self.recipe.source, self.recipe.target))
        guidance, guide = self.recipe.guidance, None
        if guidance and self.decoder:
            guide = guidance.build(self.decoder, z1, self.schedule.steps, seed)
        region = guidance.region(allowed) if guidance else Region.of(allowed)
        locate = self._mask(z1, source, target)
        return vico_edit(
            z1, shared.wrap(source) if shared else source, target, self.schedule, noise, locate, guide, region
        )

    def _velocity(self, side: Side, options: Options, z1: Tensor) -> SideVelocity:
        velocity = SideVelocity(
            self.inner_model,
            options,
            prompt=self.conds[side.name],
            negative=self.conds.get(f"{side.name}_negative"),
            reference_negative=self.conds["reference_negative"] if side.reference_negative else None,
            scale=side.scale,
            image_scale=side.image_scale,
            cfg_until=self.recipe.cfg_until,
            cache=self.cache,
            exact_hooks=exact_hooks(self.model_patcher),
        )
        check_reads_references(side.name, velocity, self.conds, z1, self.schedule.times[0])
        return velocity

    def _mask(self, z1: Tensor, source: SideVelocity, target: SideVelocity) -> Locate:
        """With concepts, also sets the sides to feed it."""
        guidance, departure = self.recipe.guidance, DepartureMask(z1, ONE_SUBJECT if self.references else ANY_EDIT)
        if not (guidance and guidance.concepts):
            return departure
        mask = ConceptMask(guidance.concepts.phrases, guidance.tau, pixel_size(self.model_patcher, z1), departure)
        target.stream, target.shares, target.stream_every_draw = self.stream, mask.target, guidance.literal
        if not guidance.literal:
            source.stream, source.shares = self.stream, mask.source
        return mask


def _memory_beside(model: ModelPatcher) -> float:
    """The bytes that the device has left with the whole model on it."""
    total = comfy.model_management.get_total_memory(model.load_device)
    return total - model.model_size() - comfy.model_management.minimum_inference_memory()


def _reserving(model_options: Options, needed: float) -> Options:
    """The host sets memory aside by batch size, so ask it for the batch that would need as many bytes."""

    def reserve(executor: WrapperExecutor, model: ModelPatcher, shape: torch.Size, *args: Any, **kwargs: Any) -> Any:
        batch = math.ceil(needed / model.model.memory_required([1, *shape[1:]]))
        return executor(model, [batch, *shape[1:]], *args, **kwargs)

    return with_wrapper(model_options, WrappersMP.PREPARE_SAMPLING, reserve)
