"""The pictures of one run, checked and paired up."""

from collections.abc import Sized

import torch
from torch import Tensor

from .inputs import count_edits, item, read_images, split_alpha
from .painted import Outline, fit_mask, read_areas, read_outlines


class References:
    """One reference input: a batch of pictures, and the masks that cut their subjects out."""

    def __init__(self, name: str, images: Tensor, masks: Tensor | None, invert: bool) -> None:
        self.name = name
        self.mask_name = f"{name}_mask"
        self.images = read_images(images, name)
        self.outlines = read_outlines(masks, self.mask_name, invert)
        for index in range(count_edits(self.batches)):
            self._check(index)

    @property
    def batches(self) -> dict[str, Sized]:
        masks = {self.mask_name: self.outlines} if any(self.outlines) else {}
        return {self.name: self.images, **masks}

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

    def _check(self, index: int) -> None:
        colour, alpha = self.cut_out(index)
        if alpha is not None and not alpha.any():
            raise ValueError(f"{self.name} is wholly transparent, so it has no subject. Give it another picture.")
        if alpha is None and colour.max() <= 0:
            raise ValueError(
                f"{self.name} is all black, as placeholders are. Give it a picture, or leave it unconnected."
            )


def read_references(inputs: dict[str, tuple[Tensor | None, Tensor | None]], invert: bool) -> tuple[References, ...]:
    """From each name's pictures and masks. A mask may outlast its picture only if it is blank."""
    for name, (images, masks) in inputs.items():
        if images is None and any(read_outlines(masks, f"{name}_mask", invert=False)):
            raise ValueError(f"{name}_mask has a mask, but {name} has no picture. Give it the picture that is masked.")
    return tuple(
        References(name, images, masks, invert) for name, (images, masks) in inputs.items() if images is not None
    )


class Job:
    """Pictures are [batch, height, width, channels] and masks [batch, height, width], as users' tools make them."""

    def __init__(self, image: Tensor, mask: Tensor | None = None, references: tuple[References, ...] = ()) -> None:
        self.areas = read_areas(mask, "mask")
        self.images = _with_transparency(read_images(image, "image"), self.areas.transparency)
        self.references = references
        self.size = self.images.shape[-2:]
        scenes: dict[str, Sized] = {"image": self.images}
        if self.areas.painted is not None:
            scenes["mask"] = self.areas.painted
        subjects = {name: batch for each in references for name, batch in each.batches.items()}
        self.edits = count_edits(scenes | subjects)
        self.scenes = count_edits(scenes)
        self.subjects = count_edits(subjects)

    def scene(self, index: int) -> tuple[Tensor, Tensor | None]:
        """One edit's source: its colour and its alpha."""
        return split_alpha(item(self.images, index))

    def mask(self, index: int) -> Tensor | None:
        return self.areas.at(index, self.size)

    def subject(self, index: int) -> list[tuple[Tensor, Tensor | None]]:
        return [each.cut_out(index) for each in self.references]

    def blank_results(self) -> tuple[Tensor, Tensor]:
        """A copy of each edit's source, as RGB or RGBA, and an empty mask for each."""
        sources = self.images
        if sources.shape[1] < 3:
            sources = torch.cat([part for part in split_alpha(sources) if part is not None], 1)
        images = sources.expand(self.edits, -1, -1, -1).clone(memory_format=torch.channels_last)
        return images, torch.zeros(self.edits, 1, *self.size)


def _with_transparency(images: Tensor, transparency: Tensor | None) -> Tensor:
    """Puts back the alpha channel that a loader split off."""
    colour, alpha = split_alpha(images)
    if alpha is not None or transparency is None or transparency.shape != colour[:, :1].shape:
        return images
    return torch.cat([colour, 1 - transparency], 1)
