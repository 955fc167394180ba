"""One edit to evaluate, and the miniature's supply of them."""

import hashlib
from dataclasses import dataclass

from torch import Tensor

from miniature import cases as procedural
from miniature import scenes
from vicoedit.vico_sampler.method.filters import resize
from vicoedit.vico_sampler.method.presets import Task
from vicoedit.vico_sampler.pictures.framing import Box, bounds

from ..manifest import node_task

CASES_PER_SEED = 100_000


@dataclass(frozen=True)
class Case:
    source: Tensor  # both are ComfyUI IMAGEs at the working size
    reference: Tensor
    source_prompt: str
    prompt: str
    keep: str
    change: str
    task: str
    seed: int
    truth: procedural.Cases | None = None

    @property
    def node_task(self) -> Task:
        return Task({"same kind": "replace", "remove": "remove"}.get(self.task) or node_task(self.task))

    @property
    def key(self) -> str:
        """Names the saved result, so that a changed case is run again."""
        words = repr((self.source_prompt, self.prompt, self.keep, self.change, self.task, self.seed)).encode()
        pixels = (
            picture.mul(15).round().byte().contiguous().numpy().tobytes() for picture in (self.source, self.reference)
        )
        return f"{self.seed}-{hashlib.sha256(b''.join([words, *pixels])).hexdigest()[:10]}"

    def true_mask(self) -> Tensor:
        """The old subject, and the place that the new one has in its reference."""
        assert self.truth is not None
        return self.truth.old_mask.maximum(self.new_outline())

    def new_outline(self) -> Tensor:
        """In the reference."""
        assert self.truth is not None
        return scenes.draw(self.truth.backdrops, self.truth.new)[1]

    def place(self) -> Box:
        """Where the old subject stands or, in an empty scene, would have stood."""
        return bounds(procedural.make_cases(1, self.seed).old_mask > 0.5)

    def outline_in_place(self) -> Tensor:
        """The new subject's, as large as fits that box and standing on its bottom edge."""
        place, cut = self.place(), bounds(self.new_outline() > 0.5)
        scale = min(wanted / own for wanted, own in zip(place.size, cut.size, strict=True))
        height, width = (round(side * scale) for side in cut.size)
        outline, left = 0 * self.new_outline(), (place.left + place.right - width) // 2
        outline[..., place.bottom - height : place.bottom, left : left + width] = resize(
            cut.of(self.new_outline()), (height, width)
        )
        return outline > 0.5


def miniature_case(seed: int, index: int, task: str) -> Case:
    """Drawn singly, so that a longer run begins with the cases of a shorter one."""
    seed = seed * CASES_PER_SEED + index
    truth = procedural.make_cases(1, seed, task)
    return Case(
        truth.source.movedim(1, -1), truth.reference.movedim(1, -1), truth.source_prompts[0], truth.target_prompts[0],
        ", ".join(truth.keep[0]), ", ".join(truth.change[0]), task, seed, truth,
    )  # fmt: skip
