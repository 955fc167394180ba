import re
from typing import Any

import torch
from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io

from ..vico_sampler.host.models import concepts as encoded
from ..vico_sampler.host.models.vae import pixel_size
from ..vico_sampler.host.models.vision import Conditioning
from ..vico_sampler.host.pipeline.report import concept_labels
from ..vico_sampler.host.sampling.probes import NOISE_LEVEL, locate_concepts
from ..vico_sampler.method.filters import resize
from ..vico_sampler.method.masks import changed_mask
from ..vico_sampler.method.phrases import tidy
from ..vico_sampler.pictures.sheets import heat_map
from .common import CATEGORY, Concepts, latent_input, model_input, node_output, threshold_input


class VicoConceptMask(io.ComfyNode):
    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="VicoConceptMask",
            display_name="VicoEdit Concept Mask",
            category=CATEGORY,
            has_intermediate_output=True,
            description="Shows where the model finds each concept, in one pass, before the slow run.",
            inputs=[
                model_input(),
                latent_input(),
                io.Conditioning.Input("conditioning", tooltip="A caption of the picture."),
                Concepts.Input("concepts", tooltip="From VicoEdit Concept Encode."),
                threshold_input(),
                io.Float.Input(
                    "noise_level",
                    default=NOISE_LEVEL,
                    min=0.01,
                    max=0.99,
                    step=0.01,
                    advanced=True,
                    tooltip="How much noise the model sees the picture through. Lower gives finer, less semantic maps.",
                ),
                io.String.Input(
                    "blocks",
                    default="",
                    advanced=True,
                    tooltip="The double blocks to average, counted from 0, such as 15-18. "
                    "Empty takes those that the edit uses.",
                ),
            ],
            outputs=[
                io.Mask.Output(tooltip="White where the changed concepts are."),
                io.Mask.Output(
                    display_name="concept_masks", tooltip="Each concept's share: the kept ones, then the changed ones."
                ),
                io.Image.Output(display_name="heat_map", tooltip="The same, as one labelled picture."),
            ],
        )

    @classmethod
    def execute(
        cls,
        model: ModelPatcher,
        latent: dict[str, Any],
        conditioning: Conditioning,
        concepts: encoded.Concepts | None,
        threshold: float,
        noise_level: float,
        blocks: str,
    ) -> io.NodeOutput:
        if concepts is None:
            raise ValueError("concepts is empty. Name the subject in change, on the VicoEdit Concept Encode node.")
        shares = locate_concepts(model, latent["samples"], conditioning, concepts, noise_level, _parse_blocks(blocks))
        phrases, size = concepts.phrases, pixel_size(model, latent["samples"])
        labels = concept_labels(phrases)
        mask, maps = changed_mask(shares, phrases, threshold, size)[:, 0], resize(shares, size).flatten(0, 1)
        output = node_output(cls, mask, maps, torch.cat([heat_map(each, labels) for each in shares]))
        # Grow Mask follows this mask in saved workflows, and takes none from a GPU.
        # The labels are text too, since the picture's font has Latin letters only.
        return io.NodeOutput(mask, *output.args[1:], ui={"text": ["\n".join(labels)]})


def _parse_blocks(text: str) -> range | None:
    if not tidy(text):
        return None
    match = re.fullmatch(r"(\d+)(?: ?[-–－~] ?(\d+))?", tidy(text))
    if not match:
        raise ValueError("blocks must be one block or a range, such as 15-18. Leave it empty for the default.")
    return range(int(match[1]), int(match[2] or match[1]) + 1)
