"""A job as a list of passes. A pass says what to edit and holds no pictures, so a long list costs no memory."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from .framing import Box, Frame, bounds, check_working_size, frame_reference, plan_frame
from .job import Job
from .painted import check_thickness


@dataclass(frozen=True)
class Scene:
    """The part of a source that the model sees."""

    index: int
    frame: Frame
    box: Box | None = None  # confines the edit, where no mask was drawn

    def picture(self, job: Job) -> Tensor:
        return self.frame.picture(*job.scene(self.index))

    def allowed(self, job: Job) -> Tensor | None:
        """Where the edit may happen, at the source's size."""
        if self.box is None:
            return job.mask(self.index)
        mask = torch.zeros(1, 1, *job.size)
        self.box.of(mask).fill_(1)
        return mask


@dataclass(frozen=True)
class Subject:
    """The references of one edit, at about `pixels` each."""

    index: int
    pixels: int
    multiple: int

    def pictures(self, job: Job) -> list[Tensor]:
        return [frame_reference(*cut_out, self.pixels, self.multiple) for cut_out in job.subject(self.index)]


@dataclass(frozen=True)
class Pass:
    result: int  # the item of the output that it writes into
    scene: Scene
    subject: Subject
    seed: int


def plan_passes(
    job: Job, seed: int, megapixels: float, multiple: int, close_up: bool, boxes: Mapping[int, Box]
) -> list[Pass]:
    """All get the same seed, so that an edit can be repeated alone, and a scene's edits can share its source side."""
    scenes = []
    for index in range(job.scenes):
        mask = job.mask(index)
        focus = bounds(mask) if mask is not None and mask.any() else boxes.get(index)
        frame = plan_frame(job.size, focus if close_up else None, megapixels, multiple)
        check_working_size(frame)
        if mask is not None:
            check_thickness(frame.mask(mask), "mask")
        scenes.append(Scene(index, frame, boxes.get(index)))
    passes = []
    for result in range(job.edits):
        scene = scenes[result % job.scenes]
        subject = Subject(result % job.subjects, math.prod(scene.frame.size), multiple)
        passes.append(Pass(result, scene, subject, seed))
    return passes
