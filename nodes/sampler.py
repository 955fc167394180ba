from typing import Any

import comfy.sample
import comfy.samplers
import torch
from comfy_api.latest import io

from ..vico_sampler.filters import resize
from ..vico_sampler.host.latents import pixel_size
from ..vico_sampler.host.run import Progress, run_edit
from .common import CATEGORY, latent_input, seed_input
from .sides import build_guider, socket_inputs, widget_inputs


class VicoEditSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoEditSampler",
            display_name="VicoEdit Sampler",
            category=CATEGORY,
            description="Edits a latent from one caption to another: VicoEdit with a reference "
            "and guidance, FlowEdit without.",
            inputs=[
                *socket_inputs(),
                latent_input(),
                seed_input(),
                io.Int.Input("steps", default=33, min=1, max=1000, tooltip="N: the length of the whole schedule."),
                io.Combo.Input(
                    "scheduler",
                    options=comfy.samplers.SCHEDULER_NAMES,
                    default="simple",
                    tooltip="How the noise levels are spaced. simple gives the papers' schedule.",
                ),
                io.Int.Input(
                    "start",
                    default=31,
                    min=1,
                    max=1000,
                    tooltip="n_max: how many of the last steps run. A reference needs about 94% of steps.",
                ),
                *widget_inputs(),
            ],
            outputs=[
                io.Latent.Output(tooltip="The edited latent."),
                io.Mask.Output(tooltip="Where the last step took the edit to be."),
                io.Latent.Output(
                    display_name="path", tooltip="The source, then the edit after each step, as a batch of frames."
                ),
            ],
        )

    @classmethod
    def execute(
        cls, latent: dict[str, Any], seed: int, steps: int, scheduler: str, start: int, **inputs: Any
    ) -> io.NodeOutput:
        if start > steps:
            raise ValueError(f"start is {start}, but there are only {steps} steps. Set it to about 94% of steps.")
        guider, source = build_guider(**inputs), latent["samples"]
        model = guider.model_patcher
        sigmas = comfy.samplers.calculate_sigmas(model.get_model_object("model_sampling"), scheduler, steps)[
            -start - 1 :
        ]
        noise = comfy.sample.prepare_noise(source, seed, latent.get("batch_index"))
        progress = Progress(model, len(sigmas) - 1)
        edited = run_edit(guider, source, noise, sigmas, seed, progress, latent.get("noise_mask"), keep_path=True)
        path = torch.stack([source.to(edited.latent).expand_as(edited.latent), *edited.path], 1).flatten(0, 1)
        mask = resize(edited.mask, pixel_size(model, source))[:, 0]
        return io.NodeOutput({**latent, "samples": edited.latent}, mask, {"samples": path})
