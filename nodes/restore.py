from comfy.model_management import throw_exception_if_processing_interrupted
from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..vico_sampler.host.models.vae import decode_picture, encode_picture, size_multiple
from ..vico_sampler.host.pipeline.report import restore_report
from ..vico_sampler.method.filters import CELL
from ..vico_sampler.pictures.batches import read_images
from ..vico_sampler.pictures.job import References, read_job
from ..vico_sampler.restore.outside_edit import restore_pictures
from .common import CATEGORY, node_output


class VicoRestore(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoRestore",
            display_name="VicoEdit Restore",
            category=CATEGORY,
            description="Aligns any model's edit with its source, and gives it the source's size, colours and pixels.",
            has_intermediate_output=True,
            inputs=[
                io.Image.Input("source", tooltip="The photograph at its full size, before any scaling for the model."),
                io.Image.Input("edited", tooltip="The model's result, of any size, from VAE Decode."),
                io.Mask.Input(
                    "mask",
                    optional=True,
                    tooltip="Paint on source where the edit is kept. A blank mask means anywhere.",
                ),
                io.Vae.Input(
                    "vae", optional=True, tooltip="The VAE that decoded edited, to tell its own error from the edit."
                ),
            ],
            outputs=[
                io.Image.Output(tooltip="The edited photograph, at the source's size."),
                io.Mask.Output(tooltip="What changed."),
            ],
        )

    @classmethod
    def execute(
        cls, source: Tensor, edited: Tensor, mask: Tensor | None = None, vae: VAE | None = None
    ) -> io.NodeOutput:
        job = read_job(source, mask, (References("edited", read_images(edited, "edited"), outlines=[]),), name="source")

        def through_vae(picture: Tensor) -> Tensor:
            throw_exception_if_processing_interrupted()
            return picture if vae is None else decode_picture(vae, encode_picture(vae, picture))

        images, masks, results = restore_pictures(job, through_vae, CELL if vae is None else size_multiple(vae))
        return node_output(cls, images, masks, report=restore_report(job, results))
