"""One side of the edit as a velocity: its conditionings, combined as the host's own guiders would."""

from dataclasses import dataclass
from typing import Any

import comfy.model_patcher
import comfy.samplers
import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ..sides import Prediction
from .hooks.chaining import ForwardHook, Options, with_forward_hooks, with_wrapper
from .hooks.concept_stream import ConceptStream, MapRecorder
from .hooks.kernels import exact_hooks
from .loading import Loaded
from .models.prompts import Prompt


@dataclass(frozen=True)
class ModelSide:
    loaded: Loaded
    prompt: Prompt
    cfg_until: float = 0.0
    cache: ForwardHook | None = None
    stream: ConceptStream | None = None
    maps_every_draw: bool = False

    def predict(self, z: Tensor, t: float, draw: int) -> Prediction:
        watching = draw == 0 or self.maps_every_draw
        recorder = MapRecorder(self.stream) if self.stream and watching else None
        x = z.unsqueeze(2) if self.loaded.run.latent.ndim == 5 else z
        denoised = self._denoise(x, z.new_full([len(z)], t), t >= self.cfg_until, recorder)
        return Prediction((z - denoised.view_as(z)) / t, recorder.maps(len(z)) if recorder else None)

    def _denoise(self, x: Tensor, sigma: Tensor, guided: bool, recorder: MapRecorder | None) -> Tensor:
        model, conds, scale = self.loaded.model.model, self.loaded.conds, self.prompt.scale
        caption = conds[self.prompt.name]
        negative = conds.get(f"{self.prompt.name}_negative")
        options = self._options(recorder)
        if not guided or self.prompt.reference_negative is None:
            cfg = scale.text if guided else 1.0
            return comfy.samplers.sampling_function(model, x, sigma, negative, caption, cfg, options)

        # Eq. 33, as the host's DualCFGGuider computes it: CFG patches apply to the image term.
        (with_caption,) = comfy.samplers.calc_cond_batch(model, [caption], x, sigma, options)

        def add_text_term(args: dict[str, Any]) -> Tensor:
            return args["denoised"] + scale.text * (with_caption - args["cond_denoised"])

        options = comfy.model_patcher.set_model_options_post_cfg_function(self._options(None), add_text_term)
        reference_alone = conds["reference_negative"]
        return comfy.samplers.sampling_function(model, x, sigma, negative, reference_alone, scale.image, options)

    def _options(self, recorder: MapRecorder | None) -> Options:
        exact = exact_hooks(self.loaded.model)
        calls = 0

        def run_singly(
            executor: WrapperExecutor, model: Any, conds: list[Any], x: Tensor, sigma: Tensor, options: Options
        ) -> list[Tensor]:
            """Batching the passes gains nothing at this size, costs memory, and is refused by some engines."""
            nonlocal calls
            calls += 1
            outputs = []
            for index, cond in enumerate(conds):
                if cond is None:
                    outputs.append(torch.zeros_like(x))
                    continue
                # Later calls come from CFG patches that perturb the model, and must not feed the maps or the cache.
                own = [self.cache, recorder if index == 0 else None] if calls == 1 else []
                hooks = [hook for hook in own if hook] + exact
                alone = [cond if other == index else None for other in range(len(conds))]
                outputs.append(executor(model, alone, x, sigma, with_forward_hooks(options, hooks))[index])
            return outputs

        return with_wrapper(self.loaded.options, WrappersMP.CALC_COND_BATCH, run_singly)
