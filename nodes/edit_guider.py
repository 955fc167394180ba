from typing import Any

import comfy.samplers
from comfy_api.latest import io
from torch import Tensor

from ..vico_sampler.host.sampling.brief import Brief
from ..vico_sampler.host.sampling.loading import Callback, Run
from ..vico_sampler.host.sampling.sample import sample_edit
from .common import CATEGORY, node_output
from .loop_inputs import read_brief, socket_inputs, widget_inputs


class VicoEditGuider(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoEditGuider",
            display_name="VicoEdit Guider",
            category=CATEGORY,
            description="VicoEdit or FlowEdit for SamplerCustomAdvanced, with your own sigmas and noise. "
            "Connect both outputs.",
            inputs=[*socket_inputs(), *widget_inputs()],
            outputs=[
                io.Guider.Output(tooltip="Works only with this node's sampler."),
                io.Sampler.Output(tooltip="Works only with this node's guider."),
            ],
        )

    @classmethod
    def execute(cls, **loop_inputs: Any) -> io.NodeOutput:
        return node_output(cls, EditGuider(read_brief(**loop_inputs)), EditSampler())


class EditGuider(comfy.samplers.CFGGuider):
    def __init__(self, brief: Brief) -> None:
        super().__init__(brief.model)
        self.brief = brief

    def sample(
        self,
        noise: Tensor,
        latent_image: Tensor,
        sampler: Any,
        sigmas: Tensor,
        denoise_mask: Tensor | None = None,
        callback: Callback | None = None,
        disable_pbar: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> Tensor:
        if not isinstance(sampler, EditSampler):
            raise ValueError(
                "sampler must be the SAMPLER output of VicoEdit Guider: a stock sampler cannot run the edit."
            )
        latent, _ = sample_edit(self.brief, Run(latent_image, noise, sigmas, seed or 0, denoise_mask, callback))
        return latent


class EditSampler(comfy.samplers.Sampler):
    """Fills the sampler socket. The guider runs the loop itself, so only another guider ever calls this."""

    def sample(self, *args: Any, **kwargs: Any) -> Tensor:
        raise ValueError("guider must be the GUIDER output of VicoEdit Guider, in SamplerCustomAdvanced.")
