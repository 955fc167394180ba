"""The pictures of one run, checked and paired up."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass

import torch
from torch import Tensor

from .batches import count_edits, item, read_images, split_alpha, zeros
from .painted import Areas, Outline, fit_mask, read_areas, read_outlines, read_protected


@dataclass(frozen=True)
class References:
    """One reference input: a batch of pictures, and the outlines that cut their subjects out."""

    name: str
    images: Tensor
    outlines: list[Outline | None]

    @property
    def mask_name(self) -> str:
        return f"{self.name}_mask"

    @property
    def batches(self) -> dict[str, Sized]:
        masks = {self.mask_name: self.outlines} if any(self.outlines) else {}
        return {self.name: self.images, **masks}

    @property
    def count(self) -> int:
        return count_edits(self.batches)

    @property
    def uncut(self) -> list[int]:
        """The items that show more than their subject."""
        alphas = (self.cut_out(index)[1] for index in range(self.count))
        return [index for index, alpha in enumerate(alphas) if alpha is None or alpha.min() > 0.5]

    def outline(self, index: int) -> Outline | None:
        return self.outlines[index % len(self.outlines)] if self.outlines else None

    def cut_out(self, index: int) -> tuple[Tensor, Tensor | None]:
        """Its colour, and the alpha that cuts its subject out."""
        colour, alpha = split_alpha(item(self.images, index))
        outline = self.outline(index)
        if outline is None:
            return colour, alpha
        mask = fit_mask(outline.subject, colour.shape[-2:], self.mask_name)
        return colour, mask if alpha is None else alpha.minimum(mask)


def read_reference(name: str, images: Tensor, masks: Tensor | None, invert: bool) -> References:
    references = References(name, read_images(images, name), read_outlines(masks, f"{name}_mask", invert))
    for index in range(references.count):
        colour, alpha = references.cut_out(index)
        if alpha is not None and not alpha.any():
            raise ValueError(f"{name} is wholly transparent, so it has no subject. Give it another picture.")
        if alpha is None and colour.max() <= 0:
            raise ValueError(f"{name} is all black, as placeholders are. Give it a picture, or leave it unconnected.")
    return references


def read_references(inputs: dict[str, tuple[Tensor | None, Tensor | None]], invert: bool) -> tuple[References, ...]:
    """From each name's pictures and masks. A mask may outlast its picture only if it is blank."""
    references = []
    for name, (images, masks) in inputs.items():
        if images is not None:
            references.append(read_reference(name, images, masks, invert))
        elif any(read_outlines(masks, f"{name}_mask", invert=False)):
            raise ValueError(f"{name}_mask has a mask, but {name} has no picture. Give it the picture that is masked.")
    return tuple(references)


@dataclass(frozen=True, eq=False)
class Job:
    images: Tensor
    areas: Areas
    protect: Areas
    references: tuple[References, ...] = ()
    name: str = "image"  # of the input that `images` came by

    def __post_init__(self) -> None:
        count_edits(self._scene_batches | self._subject_batches)
        for index in range(self.scenes if self.protect.painted is not None else 0):
            if not self.unprotected(index, self.mask(index)).any():
                raise ValueError("protect covers all that may change. Paint only what must stay the source's.")

    @property
    def size(self) -> torch.Size:
        return self.images.shape[-2:]

    @property
    def scenes(self) -> int:
        return count_edits(self._scene_batches)

    @property
    def subjects(self) -> int:
        return count_edits(self._subject_batches)

    @property
    def edits(self) -> int:
        return max(self.scenes, self.subjects)

    def scene(self, index: int) -> tuple[Tensor, Tensor | None]:
        """One edit's source: its colour and its alpha."""
        return split_alpha(item(self.images, index))

    def mask(self, index: int) -> Tensor | None:
        return self.areas.at(index, self.size)

    def protected(self, index: int) -> Tensor | None:
        return self.protect.at(index, self.size)

    def unprotected(self, index: int, area: Tensor | None) -> Tensor:
        """Of an area at the source's size, or else of all."""
        area, protected = torch.ones(1, 1, *self.size) if area is None else area, self.protected(index)
        return area if protected is None else area * protected.eq(0)

    def subject(self, index: int) -> list[tuple[Tensor, Tensor | None]]:
        return [each.cut_out(index) for each in self.references]

    def blank_results(self, scenes: Mapping[int, int] | None = None) -> tuple[Tensor, Tensor]:
        """A copy of each result's scene, as RGB or RGBA, and an empty mask for each. By default, one for each edit."""
        scenes = scenes or {edit: edit for edit in range(self.edits)}
        channels = 4 if self.images.shape[1] in (2, 4) else 3
        images = zeros(len(scenes), *self.size, channels).movedim(-1, 1)
        for result, scene in scenes.items():
            for part, source in zip(split_alpha(item(images, result)), self.scene(scene), strict=True):
                if part is not None and source is not None:
                    part.copy_(source)
        return images, zeros(len(scenes), 1, *self.size)

    @property
    def _scene_batches(self) -> dict[str, Sized]:
        masks = {each.name: each.painted for each in (self.areas, self.protect) if each.painted is not None}
        return {self.name: self.images, **masks}

    @property
    def _subject_batches(self) -> dict[str, Sized]:
        return {name: batch for each in self.references for name, batch in each.batches.items()}


def read_job(
    image: Tensor,
    mask: Tensor | None = None,
    references: tuple[References, ...] = (),
    protect: Tensor | None = None,
    name: str = "image",
) -> Job:
    """Pictures are [batch, height, width, channels] and masks [batch, height, width], as users' tools make them."""
    areas = read_areas(mask, "mask")
    images = _with_transparency(read_images(image, name), areas.transparency)
    return Job(images, areas, read_protected(protect), references, name)


def _with_transparency(images: Tensor, transparency: Tensor | None) -> Tensor:
    """Puts back the alpha channel that a loader split off."""
    colour, alpha = split_alpha(images)
    if alpha is not None or transparency is None or transparency.shape != colour[:, :1].shape:
        return images
    return torch.cat([colour, 1 - transparency], 1)
