from comfy_api.latest import io
from torch import Tensor

from ..vico_sampler.host.pipeline.report import reference_report
from ..vico_sampler.pictures.batches import MEGAPIXEL
from ..vico_sampler.pictures.framing import frame_reference
from ..vico_sampler.pictures.job import read_reference
from .common import CATEGORY, invert_input, node_output, reference_mask_input

MULTIPLE = 32  # suits every family's VAE and patches


class VicoReference(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoReference",
            display_name="VicoEdit Reference",
            category=CATEGORY,
            description="Cuts a subject out and frames it on white, as VicoEdit does, for VAE Encode.",
            has_intermediate_output=True,
            inputs=[
                io.Image.Input("reference", tooltip="A picture of the subject."),
                io.Float.Input(
                    "megapixels",
                    default=1.0,
                    min=0.01,
                    max=1.0,
                    step=0.05,
                    round=0.001,
                    tooltip="The size that the model sees the subject at.",
                ),
                invert_input(),
                reference_mask_input(),
            ],
            outputs=[io.Image.Output(is_output_list=True, tooltip="Each subject, close up. A batch becomes a list.")],
        )

    @classmethod
    def execute(
        cls, reference: Tensor, megapixels: float, invert_reference_mask: bool, reference_mask: Tensor | None = None
    ) -> io.NodeOutput:
        references = read_reference("reference", reference, reference_mask, invert_reference_mask)
        pictures = [
            frame_reference(*references.cut_out(index), round(megapixels * MEGAPIXEL), MULTIPLE).movedim(1, -1)
            for index in range(references.count)
        ]
        return node_output(cls, pictures, report=reference_report(references))
