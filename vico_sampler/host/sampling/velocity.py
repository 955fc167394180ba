"""One side of the edit as a velocity: its conditionings, combined as the host's own guiders would."""

from dataclasses import dataclass
from typing import Any

import comfy.samplers
import torch
from comfy.model_patcher import set_model_options_post_cfg_function as after_cfg
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from torch import Tensor

from ...method.presets import Scale
from ...method.sides import Prediction
from ..models.prompts import Prompt
from .hooks.attach import Options, with_forward_hooks, with_wrapper
from .hooks.concept_stream import ConceptStream, MapRecorder
from .hooks.token_skipping import TokenSkipper
from .loading import Loaded


@dataclass(frozen=True)
class ModelSide:
    loaded: Loaded
    prompt: Prompt
    cfg_until: float = 0.0
    skipper: TokenSkipper | None = None
    stream: ConceptStream | None = None
    maps_every_draw: bool = False
    gives_unguided: bool = False

    def predict(self, z: Tensor, t: float, draw: int, cells: Tensor | None = None) -> Prediction:
        watching = cells is None and (draw == 0 or self.maps_every_draw)
        recorder = MapRecorder(self.stream) if self.stream and watching else None
        x = z.unsqueeze(2) if self.loaded.run.latent.ndim == 5 else z
        guided = t >= self.cfg_until and self.prompt.scale != Scale(1.0)
        denoised = self._denoise(x, z.new_full([len(z)], t), guided, cells, recorder)
        v, unguided = (z - denoised.view(2, *z.shape)) / t
        maps = recorder.maps(len(z)) if recorder else None
        return Prediction(v, maps, unguided if guided and self.gives_unguided else None)

    def _denoise(
        self, x: Tensor, sigma: Tensor, guided: bool, cells: Tensor | None, recorder: MapRecorder | None
    ) -> Tensor:
        """With CFG and without, stacked."""
        model, conds, scale = self.loaded.model.model, self.loaded.conds, self.prompt.scale
        caption, negative = conds[self.prompt.name], conds.get(f"{self.prompt.name}_negative")
        options = self._options(cells, recorder)
        if not guided or self.prompt.reference_negative is None:
            options = after_cfg(options, lambda args: torch.stack([args["denoised"], args["cond_denoised"]]))
            cfg = scale.text if guided else 1.0
            return comfy.samplers.sampling_function(model, x, sigma, negative, caption, cfg, options)

        # Eq. 33, as the host's DualCFGGuider computes it: CFG patches apply to the image term.
        (with_caption,) = comfy.samplers.calc_cond_batch(model, [caption], x, sigma, options)

        def add_text_term(args: dict[str, Any]) -> Tensor:
            return torch.stack([args["denoised"] + scale.text * (with_caption - args["cond_denoised"]), with_caption])

        options = after_cfg(self._options(cells, None), add_text_term)
        reference_alone = conds["reference_negative"]
        return comfy.samplers.sampling_function(model, x, sigma, negative, reference_alone, scale.image, options)

    def _options(self, cells: Tensor | None, recorder: MapRecorder | None) -> Options:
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
                # Later calls come from CFG patches that perturb the model, and must not feed the maps or the store.
                skipping = self.skipper.hook(cells, perturbed=calls > 1) if self.skipper else None
                own = [skipping, recorder if index == 0 and calls == 1 else None, self.loaded.compiled]
                hooks = [hook for hook in own if hook]
                alone = [cond if other == index else None for other in range(len(conds))]
                outputs.append(executor(model, alone, x, sigma, with_forward_hooks(options, hooks))[index])
            return outputs

        return with_wrapper(self.loaded.options, WrappersMP.CALC_COND_BATCH, run_singly)
