"""One side of the edit as a velocity: its conditionings, combined as the host's own guiders would."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import comfy.model_patcher
import comfy.samplers
import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from .concept_stream import ConceptStream
from .hooks import ForwardHook, Options, with_forward_hooks, with_wrapper

Conds = list[dict[str, Any]]  # a conditioning as the host has prepared it


@dataclass
class SideVelocity:
    model: Any  # the host's BaseModel
    options: Options
    prompt: Conds
    negative: Conds | None = None
    reference_negative: Conds | None = None  # Eq. 33's f(∅, reference)
    scale: float = 1.0
    image_scale: float = 1.0
    cfg_until: float = 0.0
    cache: ForwardHook | None = None
    exact_hooks: list[ForwardHook] = field(default_factory=list)
    stream: ConceptStream | None = None
    shares: list[Tensor] = field(default_factory=list)  # receives the stream's maps
    stream_every_draw: bool = False

    def __call__(self, z: Tensor, t: float) -> Tensor:
        x = z.unsqueeze(2) if self.model.latent_format.latent_dimensions == 3 else z
        stream = self.stream if self.stream_every_draw or not self.shares else None
        denoised = self._denoise(x, z.new_full([len(z)], t), guided=t >= self.cfg_until, stream=stream)
        if stream:
            self.shares.append(stream.take(len(z)))
        return (z - denoised.view_as(z)) / t

    def _denoise(self, x: Tensor, sigma: Tensor, guided: bool, stream: ConceptStream | None) -> Tensor:
        sample, options = comfy.samplers.sampling_function, self._options(stream)
        if not guided or self.reference_negative is None:
            return sample(self.model, x, sigma, self.negative, self.prompt, self.scale if guided else 1.0, options)
        # Eq. 33, as the host's DualCFGGuider computes it: CFG patches apply to the image term.
        (with_prompt,) = comfy.samplers.calc_cond_batch(self.model, [self.prompt], x, sigma, options)
        with_reference: list[Tensor] = []

        def note(args: dict[str, Any]) -> Tensor:
            with_reference.append(args["cond_denoised"])
            return args["denoised"]

        options = comfy.model_patcher.set_model_options_post_cfg_function(self._options(None), note)
        image_term = sample(self.model, x, sigma, self.negative, self.reference_negative, self.image_scale, options)
        return image_term + self.scale * (with_prompt - with_reference[0])

    def _options(self, stream: ConceptStream | None) -> Options:
        first = True

        def run_singly(
            executor: WrapperExecutor, model: Any, conds: list[Any], x: Tensor, sigma: Tensor, options: Options
        ) -> list[Tensor]:
            """Batching the passes gains nothing at this size, costs memory, and is refused by some engines."""
            nonlocal first
            # Later calls come from CFG patches that perturb the model, and must not feed the maps or the cache.
            cache, watcher, first = (self.cache, stream, False) if first else (None, None, False)
            outputs = []
            for index, cond in enumerate(conds):
                if cond is None:
                    outputs.append(torch.zeros_like(x))
                    continue
                hooks = [hook for hook in (cache, watcher if index == 0 else None, *self.exact_hooks) if hook]
                alone = [cond if other == index else None for other in range(len(conds))]
                outputs.append(executor(model, alone, x, sigma, with_forward_hooks(options, hooks))[index])
            return outputs

        return with_wrapper(self.options, WrappersMP.CALC_COND_BATCH, run_singly)


class SharedSource:
    """The source side of one scene, computed for the first reference and replayed for the others."""

    def __init__(self) -> None:
        self.passes: list[tuple[Tensor, list[Tensor]]] = []

    def wrap(self, side: SideVelocity) -> Callable[[Tensor, float], Tensor]:
        replay: Iterator[tuple[Tensor, list[Tensor]]] = iter(self.passes[:])

        def velocity(z: Tensor, t: float) -> Tensor:
            if recorded := next(replay, None):
                v, side.shares[:] = recorded
            else:
                v = side(z, t)
                self.passes.append((v, side.shares[:]))
            return v

        return velocity
