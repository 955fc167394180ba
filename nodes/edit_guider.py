from typing import Any

from comfy_api.latest import io

from ..vico_sampler.host.custom_sampler import EditGuider, EditSampler
from .common import CATEGORY
from .loop_inputs import read_edit, socket_inputs, widget_inputs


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
        return io.NodeOutput(EditGuider(read_edit(**loop_inputs)), EditSampler())
