"""The models under test."""

from dataclasses import replace
from typing import NamedTuple

import comfy.sd
import comfy.utils
from comfy.model_patcher import ModelPatcher

from miniature import load
from vicoedit.vico_sampler.host.models.architectures import FLUX1
from vicoedit.vico_sampler.host.models.families import FAMILIES, Family
from vicoedit.vico_sampler.host.models.prompts import Prompt, PromptEncoder
from vicoedit.vico_sampler.host.models.vae import encode_picture
from vicoedit.vico_sampler.method.presets import Scale
from vicoedit.vico_sampler.pictures.framing import frame_reference

from .. import weights
from .cases import Case

BAKED_GUIDANCE = {"true-cfg": 1.0, "baked": 3.5}
# The miniature's stand-ins take the settings of the families that they stand in for.
STAND_IN_FAMILIES = {
    "true-cfg": replace(FAMILIES["qwen-image-edit"], architecture=FLUX1, vision=None),
    "baked": replace(FAMILIES["qwen-image-edit-lightning"], architecture=FLUX1, vision=None),
}


class Models(NamedTuple):
    model: ModelPatcher
    clip: comfy.sd.CLIP
    vae: comfy.sd.VAE
    family_name: str

    @property
    def family(self) -> Family:
        return (FAMILIES | STAND_IN_FAMILIES)[self.family_name]

    def prompts(self, case: Case, source: Scale, target: Scale, with_reference: bool = True) -> tuple[Prompt, Prompt]:
        encoder = PromptEncoder(self.model, self.clip, self.family)
        reference = frame_reference(case.reference.movedim(-1, 1), None, case.source[..., 0].numel(), 16)
        pictures = [reference] if with_reference else []
        latents = [encode_picture(self.vae, picture) for picture in pictures]
        return encoder.source(case.source_prompt, source), encoder.target(case.prompt, target, latents, pictures)


def load_models(name: str) -> Models:
    if name == "miniature":
        return Models(load.load_model(), load.load_clip(), load.load_vae(), weights.FAMILIES[name])
    if name in BAKED_GUIDANCE:
        return Models(load.load_stand_in(BAKED_GUIDANCE[name]), load.load_clip(), load.load_vae(), name)
    files = {kind: list(map(str, paths)) for kind, paths in weights.fetch(name).items()}
    clip_type = comfy.sd.CLIPType.FLUX if name == "kontext" else comfy.sd.CLIPType.QWEN_IMAGE
    return Models(
        comfy.sd.load_diffusion_model(files["diffusion_models"][0]),
        comfy.sd.load_clip(files["text_encoders"], clip_type=clip_type),
        comfy.sd.VAE(comfy.utils.load_torch_file(files["vae"][0])),
        weights.FAMILIES[name],
    )
