from comfy.model_management import throw_exception_if_processing_interrupted
from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..vico_sampler.host.models.vae import decode_picture, encode_picture, size_multiple
from ..vico_sampler.host.pipeline.ram import check_results_fit
from ..vico_sampler.host.pipeline.report import restore_report
from ..vico_sampler.method.filters import CELL
from ..vico_sampler.pictures.batches import read_images
from ..vico_sampler.pictures.job import References, read_job
from ..vico_sampler.pictures.sheets import preview
from ..vico_sampler.restore.outside_edit import WORKING_PIXELS, restore_pictures
from .common import CATEGORY, node_output, protect_input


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
                # A bypassed node passes on its first picture.
                io.Image.Input("edited", tooltip="The model's result, of any size, from VAE Decode."),
                io.Image.Input("source", tooltip="The photograph at its full size, before any scaling for the model."),
                io.Mask.Input(
                    "mask",
                    optional=True,
                    tooltip="Paint on source where the edit is kept. A blank mask means anywhere.",
                ),
                io.Vae.Input(
                    "vae", optional=True, tooltip="The VAE that decoded edited, to tell its own error from the edit."
                ),
                protect_input(),
                io.Float.Input(
                    "sensitivity",
                    default=1.0,
                    min=0.25,
                    max=4.0,
                    step=0.05,
                    optional=True,
                    tooltip="Higher keeps fainter and smaller changes of the edit. Lower gives more back to source.",
                ),
            ],
            outputs=[
                io.Image.Output(tooltip="The edited photograph, at the source's size."),
                io.Mask.Output(tooltip="What changed."),
                io.Image.Output(
                    display_name="preview",
                    tooltip="One sheet of the aligned edit, beside before, after and the change.",
                ),
            ],
        )

    @classmethod
    def execute(
        cls,
        edited: Tensor,
        source: Tensor,
        mask: Tensor | None = None,
        vae: VAE | None = None,
        protect: Tensor | None = None,
        sensitivity: float = 1.0,
    ) -> io.NodeOutput:
        edits = References("edited", read_images(edited, "edited"), outlines=[])
        job = read_job(source, mask, (edits,), protect, name="source")
        check_results_fit(job, job.edits, WORKING_PIXELS)

        def through_vae(picture: Tensor) -> Tensor:
            throw_exception_if_processing_interrupted()
            return picture if vae is None else decode_picture(vae, encode_picture(vae, picture))

        multiple = CELL if vae is None else size_multiple(vae)
        images, masks, results = restore_pictures(job, through_vae, multiple, sensitivity)
        rows = ((each.scene, index, {"edited, aligned": each.aligned}) for index, each in enumerate(results))
        sheet = preview(rows, images, masks)
        return node_output(cls, images.movedim(1, -1), masks[:, 0], sheet, report=restore_report(job, results))
