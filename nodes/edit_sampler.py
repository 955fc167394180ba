from typing import Any

import comfy.sample
import comfy.samplers
import latent_preview
import torch
from comfy_api.latest import io

from ..vico_sampler.host.models.families import start_level
from ..vico_sampler.host.models.noise_levels import scheduled_sigmas
from ..vico_sampler.host.models.vae import pixel_size
from ..vico_sampler.host.pipeline.report import sampler_report
from ..vico_sampler.host.sampling.loading import Run
from ..vico_sampler.host.sampling.sample import sample_edit
from ..vico_sampler.method.filters import resize
from .common import CATEGORY, latent_input, node_output, seed_input
from .loop_inputs import read_brief, socket_inputs, widget_inputs


class VicoEditSampler(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoEditSampler",
            display_name="VicoEdit Sampler",
            category=CATEGORY,
            has_intermediate_output=True,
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
                    tooltip="How noise levels are spaced. simple is the papers'; karras and exponential do not suit.",
                ),
                io.Int.Input(
                    "start",
                    default=0,
                    min=0,
                    max=1000,
                    tooltip="n_max: how many of the last steps run. 0 starts at the noise level that suits the model.",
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
        cls, latent: dict[str, Any], seed: int, steps: int, scheduler: str, start: int, **loop_inputs: Any
    ) -> io.NodeOutput:
        brief = read_brief(**loop_inputs)
        source = latent["samples"]
        level = start_level(brief.model, with_reference=bool(brief.references))
        sigmas = scheduled_sigmas(brief.model, scheduler, steps, start, level)
        noise = comfy.sample.prepare_noise(source, seed, latent.get("batch_index"))
        callback = latent_preview.prepare_callback(brief.model, len(sigmas) - 1)
        edited, trace = sample_edit(brief, Run(source, noise, sigmas, seed, latent.get("noise_mask"), callback))
        mask = resize(trace.mask, pixel_size(brief.model, source))[:, 0]
        path = torch.stack([source.cpu().expand_as(edited), *trace.path], 1).flatten(0, 1)
        return node_output(
            cls, {**latent, "samples": edited}, mask, {"samples": path}, report=sampler_report(brief, sigmas)
        )
