"""The edit as a ComfyUI guider and sampler, so that the host loads, patches and cleans up as for any other run."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

import comfy.model_management
import comfy.samplers
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ..masks import ANY_EDIT, ONE_SUBJECT, ConceptMask, DepartureMask
from ..region import Region
from ..sampler import Locate, Step, Velocity, vico_edit
from ..schedule import Schedule, noise_draws
from .acceleration import exact_hooks
from .checks import check_latent, check_prediction, check_vae
from .concept_stream import ConceptStream
from .conditioning import Side
from .decoder import Decoder
from .guidance import GuidanceSettings
from .hooks import Options, with_wrapper
from .patches import prepare_model
from .prepared import check_reads_references, check_time_ranges, reference_latents, reference_probes
from .reference_cache import ReferenceCache, cache_bytes
from .velocity import SharedSource, SideVelocity


@dataclass(frozen=True)
class LoopSettings:
    draws: int = 1
    draws_until: float = 0.0
    n_min: int = 0
    reference_refresh: int = 1
    cfg_until: float = 0.0


class EditGuider(comfy.samplers.CFGGuider):
    def __init__(
        self,
        model: ModelPatcher,
        source: Side,
        target: Side,
        loop: LoopSettings,
        guidance: GuidanceSettings | None = None,
    ) -> None:
        super().__init__(prepare_model(model))
        self.source, self.target = source.for_model(model), target.for_model(model)
        self.loop, self.guidance = loop, guidance
        self.inner_set_conds(
            self.source.named() | self.target.named() | reference_probes(model, (self.source, self.target))
        )
        if guidance:
            check_vae(model, guidance.vae, "guidance: its vae")

    def sample(
        self, noise: Tensor, latent_image: Tensor, sampler: Any, sigmas: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        if not isinstance(sampler, EditSampler):
            raise ValueError(
                "sampler must be the SAMPLER output of VicoEdit Guider: a stock sampler cannot run the edit."
            )
        check_latent(self.model_patcher, latent_image)
        counts = {len(latent_image), *map(len, reference_latents(self.original_conds))}
        if counts - {1, batch := max(counts)}:
            raise ValueError("latent and the reference latents hold different numbers of items. Give one, or as many.")
        noise, latent_image = (x.expand(batch, *x.shape[1:]) for x in (noise, latent_image))
        # The host caches this guider between runs, so what a run holds goes on a copy and ends with the run.
        run = copy.copy(self)
        run.schedule = Schedule(sigmas.tolist(), self.loop.draws, self.loop.draws_until, self.loop.n_min)
        run._prepare(latent_image)
        return comfy.samplers.CFGGuider.sample(run, noise, latent_image, sampler, sigmas, *args, **kwargs)

    def _prepare(self, latent: Tensor) -> None:
        model, size, guidance = self.model_patcher, latent.shape[-2:], self.guidance
        self.stream = None
        if guidance and guidance.concepts:
            self.stream = ConceptStream(model, guidance.concepts, size, raw=guidance.literal)
        cached = cache_bytes(model, reference_latents(self.original_conds)) if self.loop.reference_refresh > 1 else 0
        self.cache = ReferenceCache(self.loop.reference_refresh) if cached else None
        needed = model.model.memory_required(latent.shape)
        self.decoder = None
        if guidance:
            guidance.check(latent)
        if guidance and guidance.alpha > 0:
            self.decoder = Decoder(guidance.vae, model.get_model_object("latent_format"))
            spare = comfy.model_management.get_total_memory(model.load_device) - model.model_size() - cached
            needed = max(needed, self.decoder.fit(size, spare - comfy.model_management.minimum_inference_memory()))

        def reserve(
            executor: WrapperExecutor, model: ModelPatcher, shape: torch.Size, *args: Any, **kwargs: Any
        ) -> Any:
            """The host sets memory aside by batch size, so ask for the batch that would need as much."""
            batch = math.ceil((needed + cached) / model.model.memory_required([1, *shape[1:]]))
            return executor(model, [batch, *shape[1:]], *args, **kwargs)

        self.model_options = with_wrapper(self.model_options, WrappersMP.PREPARE_SAMPLING, reserve)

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
        source, target = (self._velocity(side, options) for side in (self.source, self.target))
        check_time_ranges(self.conds, self.schedule.times[:-1])
        for name, side in (("source", source), ("target", target)):
            check_reads_references(name, side, self.conds, z1, self.schedule.times[0])
        departure = DepartureMask(z1, ONE_SUBJECT if reference_latents(self.conds) else ANY_EDIT)
        locate: Locate = departure
        guide, region = None, Region.of(allowed)
        if guidance := self.guidance:
            region = guidance.region(allowed)
            if self.decoder:
                guide = guidance.build(self.decoder, z1, self.schedule.steps, seed)
            if self.stream:
                size = [side * guidance.vae.spacial_compression_decode() for side in z1.shape[-2:]]
                locate = mask = ConceptMask(self.stream.concepts.phrases, guidance.tau, size, departure)
                target.stream, target.shares, target.stream_every_draw = self.stream, mask.target, guidance.literal
                if not guidance.literal:
                    source.stream, source.shares = self.stream, mask.source
        source_velocity: Velocity = shared.wrap(source) if shared else source
        return vico_edit(z1, source_velocity, target, self.schedule, noise, locate, guide, region)

    def _velocity(self, side: Side, options: Options) -> SideVelocity:
        negative = self.conds.get(f"{side.name}_negative")
        reference_negative = self.conds["reference_negative"] if side.reference_negative else None
        return SideVelocity(
            self.inner_model, options, self.conds[side.name], negative, reference_negative, side.scale, side.image_scale,
            self.loop.cfg_until, self.cache, exact_hooks(self.model_patcher),
        )  # fmt: skip


@dataclass
class EditSampler(comfy.samplers.Sampler):
    """Not a KSAMPLER, which would mix noise into the source before handing it over."""

    on_step: Callable[[int, Step], None] | None = None
    shared: SharedSource | None = None

    def sample(
        self, guider: Any, sigmas: Tensor, extra_args: dict[str, Any], callback: Callable[..., None] | None, noise: Tensor,
        latent: Tensor, denoise_mask: Tensor | None = None, *args: Any, **kwargs: Any,
    ) -> Tensor:  # fmt: skip
        if not isinstance(guider, EditGuider):
            raise ValueError("guider must be the GUIDER output of VicoEdit Guider, in SamplerCustomAdvanced.")
        z1, seed, last = latent.flatten(1, -3), extra_args["seed"] or 0, guider.schedule.steps - 1
        # The host's noise is the first draw, unless DisableNoise left it blank.
        draws = chain([noise.flatten(1, -3)] if noise.any() else [], noise_draws(seed, z1.shape))
        draws_on_device = (comfy.model_management.cast_to_device(draw, z1.device, z1.dtype) for draw in draws)
        allowed = (torch.ones_like(latent) if denoise_mask is None else denoise_mask).flatten(1, -3)[:, :1]
        for i, step in enumerate(
            guider.steps(z1, draws_on_device, allowed, extra_args["model_options"], seed, self.shared)
        ):
            comfy.model_management.throw_exception_if_processing_interrupted()
            if i in (0, last):  # looking waits for the GPU, and a NaN never leaves z
                check_prediction(step.z)
            if self.on_step:
                self.on_step(i, step)
            if callback:
                callback(i, (step.z if i == last else step.z0_hat).view_as(latent), step.z.view_as(latent), last + 1)
        return step.z.view_as(latent)
