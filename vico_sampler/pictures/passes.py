"""A pass is one run of the model on one place. It says what to edit and holds no picture, so a long list is cheap."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .framing import Box, Frame, frame_reference
from .job import Job

FRAME_MARGIN = 0.02  # of a close-up's side, in which an edit that no mask confines fades out


@dataclass(frozen=True)
class Scene:
    """The part of a source that the model sees."""

    index: int
    frame: Frame
    island: Box | None = None  # the part of the mask that is meant
    confined: bool = True  # else the mask marks the subject, whose shadow may lie anywhere

    def picture(self, job: Job) -> Tensor:
        return self.frame.picture(*job.scene(self.index))

    def is_close_up(self, job: Job) -> bool:
        return self.frame.box.size != job.size

    def marked(self, job: Job) -> Tensor | None:
        """The mask, at the source's size."""
        mask = job.mask(self.index)
        if mask is None or self.island is None:
            return mask
        own = torch.zeros_like(mask)
        self.island.of(own).copy_(self.island.of(mask))
        return own

    def allowed(self, job: Job) -> Tensor | None:
        """Where the edit may happen, at the source's size."""
        if self.confined:
            return self.marked(job)
        return self.frame.box.inset(FRAME_MARGIN, job.size).mask(job.size) if self.is_close_up(job) else None


@dataclass(frozen=True)
class Subject:
    """The references of one edit, at about `pixels` each."""

    index: int
    pixels: int
    multiple: int

    def pictures(self, job: Job) -> list[Tensor]:
        return [frame_reference(*cut_out, self.pixels, self.multiple) for cut_out in job.subject(self.index)]


@dataclass(frozen=True, eq=False)
class Pass:
    result: int  # the item of the output that it writes into
    region: int  # counted within that result; each may have captions of its own
    scene: Scene
    subject: Subject
    seed: int
    window: Tensor | None = None  # a detail pass redraws this much of an earlier one's work; at the working size
