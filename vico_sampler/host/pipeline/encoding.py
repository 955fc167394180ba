"""The passes' pictures through the VAE, and then their words through the text encoder."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

from torch import Tensor

from ...method.filters import resize
from ...method.layout import Layout
from ...pictures.batches import MEGAPIXEL
from ...pictures.shots import Subject
from ..models.concepts import Concepts, encode_concepts
from ..models.prompts import Prompt, PromptEncoder
from ..models.vae import encode_picture
from .recipes import Pass, Words
from .request import Request


class Encoded(NamedTuple):
    latent: Tensor
    layout: Layout
    source: Prompt
    target: Prompt
    concepts: Concepts | None


def encode_passes(request: Request, passes: list[Pass[Any]]) -> dict[Pass[Any], Encoded]:
    """What several passes have in common is encoded once."""
    models, ready_made = request.models, request.ready_made
    encode = partial(encode_picture, models.vae)
    scenes = {scene: encode(scene.picture()) for scene in dict.fromkeys(each.shot.scene for each in passes)}
    subjects = {} if ready_made else dict.fromkeys(each.shot.subject for each in passes)
    references = {subject: list(map(encode, subject.pictures())) for subject in subjects}
    layouts = [
        each.layout().map(encode, partial(resize, size=scenes[each.shot.scene].shape[-2:], mode="area"))
        for each in passes
    ]
    encoder, concepts = PromptEncoder(models.model, models.clip, request.family), cache(encode_concepts)

    @cache
    def sides(source: Words, target: Words, subject: Subject) -> tuple[Prompt, Prompt]:
        if ready_made:
            return ready_made.prompt("source", source.scale, encoder), ready_made.prompt(
                "target", target.scale, encoder
            )
        # At one size, so that the encoder knows them again at any working size.
        shown = replace(subject, pixels=MEGAPIXEL).pictures() if request.family.vision else []
        return encoder.source(*source), encoder.target(*target, references[subject], shown)

    return {
        each: Encoded(
            scenes[each.shot.scene],
            layout,
            *sides(each.source, each.target, each.shot.subject),
            concepts(models.clip, each.phrases) if each.phrases else None,
        )
        for each, layout in zip(passes, layouts, strict=True)
    }
