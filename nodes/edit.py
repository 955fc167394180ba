from typing import Any

from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from comfy_api.latest import io
from torch import Tensor

from ..vico_sampler.host.models.families import FAMILIES
from ..vico_sampler.host.pipeline.ready_made import read_ready_made
from ..vico_sampler.host.pipeline.report import edit_report
from ..vico_sampler.host.pipeline.request import Crop, Models, Placement, Settings, make_request
from ..vico_sampler.host.pipeline.stages import edit_pictures
from ..vico_sampler.method.presets import PRESET_NAMES, Task
from ..vico_sampler.pictures.framing import MAX_WORKING_MEGAPIXELS
from ..vico_sampler.pictures.job import read_job, read_references
from ..vico_sampler.pictures.sheets import preview
from .common import (
    CATEGORY,
    clip_input,
    invert_input,
    mask_input,
    model_input,
    node_output,
    phrase_inputs,
    protect_input,
    reference_mask_input,
    seed_input,
)

MOST_TAKES = 64
REFERENCES = ("reference", "reference_2", "reference_3")
READY_MADE = {
    "source": "In the place of source_prompt: the photograph's caption from the model's own nodes, with no picture.",
    "target": "In the place of prompt and reference: both from the model's own nodes, for a model with no family.",
    "source_negative": "The negative of source, for true CFG. Without it, the empty prompt.",
    "target_negative": "The negative of target, for true CFG. Without it, the empty prompt.",
}


class VicoEdit(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoEdit",
            display_name="VicoEdit",
            category=CATEGORY,
            has_intermediate_output=True,
            description="Puts the subject of a reference picture into a photograph, and leaves "
            "the rest of it as it was.",
            inputs=[
                model_input(),
                clip_input(),
                io.Vae.Input("vae", tooltip="The model's own VAE."),
                io.Image.Input("image", tooltip="The photograph to edit, of any size."),
                io.String.Input(
                    "prompt",
                    multiline=True,
                    tooltip="A caption of the finished picture, not an instruction: a teapot on a table by a wall. "
                    "With a small mask, the subject and what is near it.",
                ),
                io.String.Input(
                    "source_prompt",
                    default=Settings.source_prompt,
                    multiline=True,
                    tooltip="A caption of the photograph as it is: a mug on a table by a wall. May be empty.",
                ),
                *phrase_inputs(),
                io.Combo.Input(
                    "preset",
                    options=PRESET_NAMES,
                    default=Settings.preset,
                    tooltip="balanced suits most edits, and fast takes fewer steps. Both compute only the edit "
                    "where they can; exact is balanced without approximations. paper reproduces the paper.",
                ),
                seed_input(),
                io.Float.Input(
                    "strength",
                    default=Settings.strength,
                    min=0.1,
                    max=4.0,
                    step=0.05,
                    tooltip="How hard the edit is pushed. Try up to 1.5 if the subject does not change enough.",
                ),
                io.Float.Input(
                    "megapixels",
                    default=Settings.megapixels,
                    min=0.0,
                    max=MAX_WORKING_MEGAPIXELS,
                    step=0.05,
                    round=0.001,
                    advanced=True,
                    tooltip="The size that the model works at; 0 is the picture's own. "
                    "The result always has the source's size.",
                ),
                io.Boolean.Input(
                    "restore_pixels",
                    default=Settings.restore_pixels,
                    advanced=True,
                    tooltip="Give back the source's own pixels, bit for bit, outside the returned mask.",
                ),
                io.Combo.Input(
                    "family",
                    options=["auto", *FAMILIES],
                    default=Settings.family,
                    advanced=True,
                    tooltip="Which weights are loaded. auto cannot tell FLUX.1 dev, Qwen 2509, FireRed, "
                    "klein base, Lightning or turbo from their kin.",
                ),
                io.Combo.Input(
                    "task",
                    options=Task,
                    default=Settings.task,
                    advanced=True,
                    tooltip="add guides a little harder, and keeps clear of the mask's edge. remove takes away the "
                    "subject that mask or change marks, with its shadow.",
                ),
                io.Int.Input(
                    "steps",
                    default=Settings.steps,
                    min=0,
                    max=200,
                    advanced=True,
                    tooltip="0 takes the preset's steps, or a few-step family's own. Most models need at least 3.",
                ),
                io.Combo.Input(
                    "crop",
                    options=Crop,
                    default=Settings.crop,
                    advanced=True,
                    tooltip="Work close up: round a small mask or, with change, also round the "
                    "old subject when no mask is drawn.",
                ),
                invert_input(),
                io.Image.Input(
                    "reference", optional=True, tooltip="A picture of the subject. Without one, the prompt alone edits."
                ),
                mask_input(),  # a bypassed node passes on its first mask
                reference_mask_input(),
                *(
                    io.Image.Input(name, optional=True, tooltip="A further view or subject for the same edit.")
                    for name in REFERENCES[1:]
                ),
                io.Vae.Input(
                    "guidance_vae",
                    optional=True,
                    tooltip="Also hold the backdrop through this VAE's decoder, such as taef1. With paper, it "
                    "stands in for vae, and saves time and memory.",
                ),
                io.Boolean.Input(
                    "require_mask",
                    default=Settings.require_mask,
                    optional=True,
                    advanced=True,
                    tooltip="Stop if mask is blank, and do not edit the whole picture.",
                ),
                io.Combo.Input(
                    "placement",
                    options=Placement,
                    default=Settings.placement,
                    optional=True,
                    advanced=True,
                    tooltip="free lets the model place the subject. fill stands it in the mask's box, or in the old "
                    "subject's, at that size.",
                ),
                io.Boolean.Input(
                    "together",
                    default=Settings.together,
                    optional=True,
                    advanced=True,
                    tooltip="Put a batch of references into one picture: each in its own mask, or in the places of "
                    "one mask from left to right. Each line of prompt may caption one.",
                ),
                io.Boolean.Input(
                    "detail",
                    default=Settings.detail,
                    optional=True,
                    advanced=True,
                    tooltip="Redraw the new content close up in a short second pass, when that is 1.5 times sharper.",
                ),
                io.Int.Input(
                    "takes",
                    default=Settings.takes,
                    min=1,
                    max=MOST_TAKES,
                    optional=True,
                    advanced=True,
                    tooltip="How many results each edit gives. Counting from 0, take k is what seed + k gives alone.",
                ),
                reference_mask_input("reference_2"),
                reference_mask_input("reference_3"),
                *(io.Conditioning.Input(name, optional=True, tooltip=tooltip) for name, tooltip in READY_MADE.items()),
                protect_input(),
            ],
            outputs=[
                io.Image.Output(tooltip="The edited photograph, at the source's size."),
                io.Mask.Output(tooltip="What changed."),
                io.Image.Output(
                    display_name="preview",
                    tooltip="One sheet of what the model saw, beside before, after and the change.",
                ),
            ],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        clip: CLIP,
        vae: VAE,
        image: Tensor,
        mask: Tensor | None = None,
        protect: Tensor | None = None,
        guidance_vae: VAE | None = None,
        invert_reference_mask: bool = False,
        **inputs: Any,
    ) -> io.NodeOutput:
        references = {name: (inputs.pop(name, None), inputs.pop(f"{name}_mask", None)) for name in REFERENCES}
        job = read_job(image, mask, read_references(references, invert_reference_mask), protect)
        ready_made = read_ready_made({name: inputs.pop(name, None) for name in READY_MADE})
        request = make_request(Models(model, clip, vae, guidance_vae), job, Settings(**inputs), ready_made)
        outcome = edit_pictures(request)
        names, shots = [each.name for each in job.references], (each.shot for each in outcome.findings)
        rows = ((shot.scene, shot.result, dict(zip(names, shot.subject.pictures(), strict=True))) for shot in shots)
        sheet = preview(rows, outcome.images, outcome.masks)
        return node_output(
            cls, outcome.images.movedim(1, -1), outcome.masks[:, 0], sheet, report=edit_report(request, outcome)
        )
