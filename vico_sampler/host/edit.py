"""Pictures and words in, finished pictures out: what the VicoEdit node does."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import comfy.sample
import torch
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor

from ..masks import changed_mask
from ..phrases import parse_phrases, tidy
from ..pictures.framing import Box, Frame, bounds, check_working_size, frame_reference, plan_frame
from ..pictures.inputs import item
from ..pictures.job import Job
from ..pictures.stitch import Rendered, stitch
from ..presets import PRESETS
from ..schedule import spaced_from
from .checks import check_clip, check_model, check_text_width, check_vae
from .concept_stream import hookable_architecture
from .concepts import encode_concepts
from .conditioning import Encoder, Side
from .families import FAMILIES, pick_family
from .guidance import GuidanceSettings
from .guider import EditGuider
from .latents import decode_picture, encode_picture, size_multiple
from .locate import locate_concepts
from .loop import Recipe
from .run import Progress, run_edit
from .velocity import SharedSource

CONCEPT_ROOM = 0.15  # of a found subject's side, on each side, for a new one of another shape


@dataclass(frozen=True)
class Settings:
    """The node's widgets, under their own names."""

    prompt: str
    source_prompt: str = ""
    keep: str = ""
    change: str = ""
    preset: str = "balanced"
    seed: int = 0
    megapixels: float = 1.0
    restore_pixels: bool = True
    strength: float = 1.0
    family: str = "auto"
    task: str = "replace"
    steps: int = 0
    crop: str = "mask"


class Outcome(NamedTuple):
    images: Tensor
    masks: Tensor
    family: str
    unchanged: list[int]  # the edits that changed next to nothing


class Scene(NamedTuple):
    frame: Frame
    picture: Tensor  # these three are at the working size
    mask: Tensor | None
    latent: Tensor
    found: Box | None  # where the changed concepts were found, if that confines the edit


class Editor:
    def __init__(
        self, model: ModelPatcher, clip: CLIP, vae: VAE, job: Job, settings: Settings, guidance_vae: VAE | None
    ) -> None:
        self.model, self.clip, self.vae, self.job, self.settings = model, clip, vae, job, settings
        self.guidance_vae = guidance_vae or vae
        self.phrases = parse_phrases(settings.keep, settings.change)
        check_model(model)
        self.family_name = pick_family(model, settings.family)
        self.family, self.preset = FAMILIES[self.family_name], PRESETS[settings.preset]
        self._check()
        scales = getattr(self.family, settings.task)
        self.encoder = Encoder(model, clip, vae, self.family, scales._replace(target=scales.target * settings.strength))
        self.source = self.encoder.source(tidy(settings.source_prompt))
        check_text_width(model, self.source.prompt[0][0], "clip")
        self.concepts = encode_concepts(clip, self.phrases) if self.phrases else None

    def _check(self) -> None:
        settings, given, allowed = self.settings, len(self.job.references), self.family.references
        if not tidy(settings.prompt):
            raise ValueError('prompt is empty. Describe the finished picture, such as "a red mug on a wooden desk".')
        if given > allowed:
            raise ValueError(
                f"{list(self.job.references)[-1]} would be ignored: family {self.family_name} reads "
                f"{allowed or 'no'} reference. Disconnect it, or load an editing model that reads it and set family."
            )
        if settings.crop == "change" and (self.phrases is None or self.phrases.neutral == "change"):
            raise ValueError("crop is set to change, but change is empty. Name the subject there, or set crop to mask.")
        if self.phrases:
            hookable_architecture(self.model)
        check_vae(self.model, self.vae)
        check_vae(self.model, self.guidance_vae, "guidance_vae")
        check_clip(self.model, self.clip)
        for index in range(self.job.scenes):
            check_working_size(self._frame(self.job.mask(index)))

    def run(self) -> Outcome:
        """Encode all, then sample all, then decode all, so that the host loads each model once."""
        job = self.job
        scenes = [self._scene(index) for index in range(job.scenes)]
        areas = [math.prod(scenes[index % job.scenes].frame.size) for index in range(job.edits)]
        keys = [(index % job.subjects, area) for index, area in enumerate(areas)]
        targets = {key: self._target(*key) for key in dict.fromkeys(keys)}
        sigmas = self._sigmas()
        progress = Progress(self.model, job.edits * (len(sigmas) - 1))
        shared = SharedSource() if job.scenes < job.edits else None
        latents = [
            self._sample(scenes[i % job.scenes], targets[key], sigmas, progress, shared) for i, key in enumerate(keys)
        ]
        return self._finish(scenes, latents)

    def _finish(self, scenes: list[Scene], latents: list[Tensor]) -> Outcome:
        images, masks = self.job.blank_results()
        unchanged, restore = [], self.settings.restore_pixels
        for index, latent in enumerate(latents):
            if index < len(scenes):  # else the one scene serves every edit
                scene = scenes[index]
                unedited, allowed = decode_picture(self.vae, scene.latent), self._allowed(index, scene.found)
            rendered = Rendered(scene.picture, unedited, decode_picture(self.vae, latent))
            if stitch(item(images, index), item(masks, index), scene.frame, rendered, allowed, restore):
                unchanged.append(index)
        return Outcome(images.movedim(1, -1), masks[:, 0], self.family_name, unchanged)

    def _frame(self, mask: Tensor | None) -> Frame:
        focus = None if mask is None or self.settings.crop == "off" else bounds(mask)
        return plan_frame(self.job.size, focus, self.settings.megapixels, size_multiple(self.vae))

    def _allowed(self, index: int, found: Box | None) -> Tensor | None:
        if found is None:
            return self.job.mask(index)
        mask = torch.zeros(1, 1, *self.job.size)
        found.of(mask).fill_(1)
        return mask

    def _scene(self, index: int, found: Box | None = None) -> Scene:
        mask = self._allowed(index, found)
        frame = self._frame(mask)
        picture = frame.picture(*self.job.scene(index))
        working_mask = None if mask is None else frame.mask(mask)
        scene = Scene(frame, picture, working_mask, encode_picture(self.vae, picture), found)
        if mask is None and self.settings.crop == "change":
            return self._scene(index, self._find_subject(scene))
        return scene

    def _find_subject(self, scene: Scene) -> Box:
        assert self.concepts is not None
        shares = locate_concepts(self.model, scene.latent, self.source.for_model(self.model).prompt, self.concepts)
        found = changed_mask(shares, self.concepts.phrases, 0.5, self.job.size)
        if not found.any():
            raise ValueError(
                "crop is set to change, but nothing that change names was found in image. Draw a mask instead."
            )
        return bounds(found).grown(CONCEPT_ROOM, self.job.size)

    def _target(self, index: int, area: int) -> Side:
        references = [frame_reference(*cut_out, area, size_multiple(self.vae)) for cut_out in self.job.subject(index)]
        return self.encoder.target(tidy(self.settings.prompt), references)

    def _sigmas(self) -> Tensor:
        steps = self.settings.steps or (None if self.family.few_step else self.preset.steps) or self.family.steps
        return spaced_from(self.family.start, steps, self.model.get_model_object("model_sampling").sigmas.cpu())

    def _sample(
        self, scene: Scene, target: Side, sigmas: Tensor, progress: Progress, shared: SharedSource | None
    ) -> Tensor:
        preset, family, seed = self.preset, self.family, self.settings.seed
        guidance = GuidanceSettings(
            self.guidance_vae,
            family.alpha,
            family.tau,
            image=scene.picture if preset.literal else None,
            concepts=self.concepts,
            mask=scene.mask,
            centred=self.settings.task == "add",
            literal=preset.literal,
            every=preset.guidance_every,
        )
        recipe = Recipe(
            self.source,
            target,
            guidance,
            draws=preset.draws or family.draws,
            draws_until=preset.draws_until,
            reference_refresh=preset.reference_refresh,
            cfg_until=preset.cfg_until,
        )
        # Every edit of a batch draws the same noise, so it can be repeated alone and can share a scene's source passes.
        guider, noise = EditGuider(self.model, recipe), comfy.sample.prepare_noise(scene.latent, seed)
        return run_edit(guider, scene.latent, noise, sigmas, seed, progress, shared=shared).latent
