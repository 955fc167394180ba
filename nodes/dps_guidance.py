from comfy.sd import VAE
from comfy_api.latest import io
from torch import Tensor

from ..vico_sampler.host.models import concepts as encoded
from ..vico_sampler.host.models.families import Family
from ..vico_sampler.host.pipeline.report import guidance_report
from ..vico_sampler.host.pipeline.request import Settings
from ..vico_sampler.host.sampling.backdrop import Backdrop
from ..vico_sampler.method.presets import METHODS, Task
from ..vico_sampler.pictures.batches import read_images, split_alpha
from ..vico_sampler.pictures.painted import read_areas
from .common import CATEGORY, Concepts, Guidance, mask_input, node_output, threshold_input


class VicoDPSGuidance(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoDPSGuidance",
            display_name="VicoEdit DPS Guidance",
            category=CATEGORY,
            has_intermediate_output=True,
            description="Holds everything outside the edit to the source: in the latent, or through the decoder.",
            inputs=[
                io.Vae.Input("vae", tooltip="The model's own VAE, or a tiny one of its family."),
                io.Float.Input(
                    "strength",
                    default=Family.alpha,
                    min=0.0,
                    max=10.0,
                    step=0.05,
                    tooltip="Alpha: how firmly the backdrop is held. The paper uses 0.5 on FLUX and 1 on Qwen.",
                ),
                threshold_input(),
                io.Float.Input(
                    "sigma",
                    default=Backdrop.sigma,
                    min=0.0,
                    max=1.0,
                    step=0.01,
                    advanced=True,
                    tooltip="Measurement noise added to the kept pixels. The paper uses 0.",
                ),
                io.Combo.Input(
                    "method",
                    options=list(METHODS),
                    default="balanced",
                    advanced=True,
                    tooltip="balanced also finds the old subject and the shadows, and pulls the latent directly. "
                    "paper uses the target's mask and the gradient alone.",
                ),
                io.Image.Input(
                    "image",
                    optional=True,
                    tooltip="The picture that was encoded, to hold the pixels to, as in the paper. "
                    "Without it, the decoded latent serves.",
                ),
                Concepts.Input(
                    "concepts", optional=True, tooltip="From VicoEdit Concept Encode. Without them, the word-free mask."
                ),
                mask_input(),
                io.Combo.Input(
                    "task",
                    options=[Task.REPLACE.value, Task.ADD.value],
                    default=Settings.task,
                    optional=True,
                    advanced=True,
                    tooltip="add keeps a new subject clear of the mask's edge.",
                ),
            ],
            outputs=[Guidance.Output(display_name="guidance", tooltip="For VicoEdit Sampler or VicoEdit Guider.")],
        )

    @classmethod
    def execute(
        cls,
        vae: VAE,
        strength: float,
        threshold: float,
        sigma: float,
        method: str,
        image: Tensor | None = None,
        concepts: encoded.Concepts | None = None,
        mask: Tensor | None = None,
        task: str = Settings.task,
    ) -> io.NodeOutput:
        backdrop = Backdrop(
            vae=vae,
            alpha=strength,
            tau=threshold,
            method=METHODS[method],
            image=None if image is None else split_alpha(read_images(image, "image"))[0],
            concepts=concepts,
            areas=read_areas(mask, "mask"),
            centred=task == Task.ADD,
            sigma=sigma,
        )
        return node_output(cls, backdrop, report=guidance_report(backdrop.areas))
