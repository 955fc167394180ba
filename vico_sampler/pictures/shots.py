"""A shot is one take of one place. It says what the model is shown and holds no picture, so a long list is cheap."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .framing import Box, Frame, frame_reference
from .job import Job

FRAME_MARGIN = 0.02  # of a close-up's side, in which an edit that no mask confines fades out


@dataclass(frozen=True)
class Scene:
    """The part of a source that the model sees."""

    job: Job
    index: int
    frame: Frame
    island: Box | None = None  # the part of the mask that is meant

    @property
    def is_close_up(self) -> bool:
        return self.frame.box.size != self.job.size

    def picture(self) -> Tensor:
        return self.frame.picture(*self.job.scene(self.index))

    def marked(self) -> Tensor | None:
        """The mask, at the source's size."""
        mask = self.job.mask(self.index)
        if mask is None or self.island is None:
            return mask
        own = torch.zeros_like(mask)
        self.island.of(own).copy_(self.island.of(mask))
        return own

    def interior(self) -> Tensor | None:
        """All of a close-up but its margin, at the source's size."""
        size = self.job.size
        return self.frame.box.inset(FRAME_MARGIN, size).mask(size) if self.is_close_up else None


@dataclass(frozen=True)
class Subject:
    """The references of one edit, at about `pixels` each."""

    job: Job
    index: int
    pixels: int
    multiple: int

    def pictures(self) -> list[Tensor]:
        return [frame_reference(*cut_out, self.pixels, self.multiple) for cut_out in self.job.subject(self.index)]


@dataclass(frozen=True)
class Shot:
    result: int  # the item of the output that it writes into
    region: int  # counted within that result; each may have captions of its own
    scene: Scene
    subject: Subject
    seed: int
