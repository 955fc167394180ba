"""A job as a list of shots: one for each edit, region and take, and a closer one for each that gains from it."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from ..method.filters import blur, erode
from .framing import CONTEXT, Box, Frame, bounds, check_working_size, plan_frame
from .islands import find_islands
from .job import Job
from .painted import check_thickness
from .shots import Scene, Shot, Subject

SHARPER = 1.5  # a close-up must gain this much to be worth a pass
FAR_APART = 1.0  # in sides of the larger island
MOST_ISLANDS = 8  # more are a pattern, and not separate subjects
DETAIL_CONTEXT = 1.2
DETAIL_ASPECT = 2.0
DETAIL_FADE = 0.04  # of the frame's side


@dataclass(frozen=True, kw_only=True)
class Planner:
    job: Job
    megapixels: float
    multiple: int
    close_up: bool
    together: bool
    context: float = CONTEXT
    joins_islands: bool = True  # far ones share a frame, unless their own would be sharper

    def shots(self, seed: int, takes: int) -> list[Shot]:
        """Every edit of a take has the same seed, so it can be repeated alone and can share a scene's source passes."""
        places = self._together() if self.together else self._apart()
        for scene in dict.fromkeys(scene for _, _, scene, _ in places if scene.island):
            marked = scene.marked()
            assert marked is not None
            check_thickness(scene.frame.mask(marked), "mask")
        return [
            Shot(edit * takes + take, region, scene, self._subject(subject, scene.frame), (seed + take) % 2**64)
            for take in range(takes)
            for edit, region, scene, subject in places
        ]

    def closer(self, shot: Shot, subject: Tensor) -> Shot | None:
        """The same take close up on `subject`, a mask over its frame; or None, if that would be little sharper."""
        if not self.close_up or not subject.any():
            return None
        focus = shot.scene.frame.to_source(bounds(subject), subject.shape[-2:])
        frame = plan_frame(self.job.size, focus, self.megapixels, self.multiple, DETAIL_CONTEXT, DETAIL_ASPECT)
        if frame.sharpness < SHARPER * shot.scene.frame.sharpness:
            return None
        return replace(shot, scene=replace(shot.scene, frame=frame), subject=self._subject(shot.subject.index, frame))

    def _apart(self) -> list[tuple[int, int, Scene, int]]:
        """(edit, region, scene, subject). Each scene's edits are neighbours."""
        job = self.job
        return [
            (edit, region, scene, edit % job.subjects)
            for index in range(job.scenes)
            for region, scene in enumerate(self._scenes(index))
            for edit in range(index, job.edits, job.scenes)
        ]

    def _together(self) -> list[tuple[int, int, Scene, int]]:
        """A region is an item of the mask's batch or, where one mask serves several references, an island of it."""
        job, mask = self.job, self.job.mask(0)
        if len(job.images) > 1 or mask is None:
            raise ValueError("together needs one picture in image, and a mask for each subject. Or turn it off.")
        if job.scenes > 1 or not mask.any():  # a mask that scaling thinned to nothing has no islands
            return [(0, i, scene, i % job.subjects) for i in range(job.scenes) for scene in self._scenes(i)]
        islands = find_islands(mask, apart=0)
        if job.subjects not in (1, len(islands)):
            raise ValueError(
                f"mask marks {len(islands)} places, and there are {job.subjects} references. With together on, paint "
                "one place for each, from left to right, or give a batch of masks."
            )
        return [(0, i, self._scene(0, island), i % job.subjects) for i, island in enumerate(islands)]

    def _scenes(self, index: int) -> list[Scene]:
        mask = self.job.mask(index)
        if mask is None:
            return [self._scene(index, None)]
        joint = self._scene(index, bounds(mask) if mask.any() else Box(0, 1, 0, 1))  # scaling can thin it to nothing
        islands = find_islands(mask, FAR_APART)
        if not 1 < len(islands) <= MOST_ISLANDS:
            return [joint]
        separate = [self._scene(index, island) for island in islands]
        sharper = max(scene.frame.scale for scene in separate) >= SHARPER * joint.frame.scale
        return separate if sharper or not self.joins_islands else [joint]

    def _scene(self, index: int, island: Box | None) -> Scene:
        focus = island if self.close_up else None
        frame = plan_frame(self.job.size, focus, self.megapixels, self.multiple, self.context)
        check_working_size(frame)
        return Scene(self.job, index, frame, island)

    def _subject(self, index: int, frame: Frame) -> Subject:
        return Subject(self.job, index, math.prod(frame.size), self.multiple)


def detail_window(scene: Scene, changed: Tensor) -> Tensor:
    """How much of each working pixel a closer shot redraws: what `changed` marks, fading out at the frame's edge."""
    frame, size = scene.frame, scene.job.size
    inside = frame.mask(frame.box.inset(DETAIL_FADE, size).mask(size))
    fade = (2 * blur(inside, math.ceil(DETAIL_FADE * max(frame.size))) - 1).clamp(min=0)
    return erode(frame.mask(changed), 1) * fade
