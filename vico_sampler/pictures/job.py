"""The pictures of one node run, as a list of edits."""

import torch
from torch import Tensor

from .inputs import check_total, count_edits, item, mask_item, read_images, read_masks, split_alpha


class Job:
    """Takes IMAGE and MASK tensors as the nodes get them. `reference_mask` belongs to the reference of that name."""

    def __init__(
        self,
        image: Tensor,
        references: dict[str, Tensor | None],
        mask: Tensor | None = None,
        reference_mask: Tensor | None = None,
        invert_reference_mask: bool = False,
    ) -> None:
        self.images, self.masks = read_images(image, "image"), read_masks(mask, "mask")
        self.references = {name: read_images(x, name) for name, x in references.items() if x is not None}
        self.reference_masks, self.invert = read_masks(reference_mask, "reference_mask"), invert_reference_mask
        if self.reference_masks is not None and "reference" not in self.references:
            raise ValueError("reference_mask is connected, but reference is not. Connect the picture that it masks.")
        scene = {"image": self.images, "mask": self.masks}
        self.edits = count_edits({**scene, **self.references, "reference_mask": self.reference_masks})
        self.scenes = count_edits(scene)
        self.subjects = max(
            (len(x) for x in (*self.references.values(), self.reference_masks) if x is not None), default=1
        )
        self.size = self.images.shape[-2:]
        check_total(self.images, self.edits)
        for index in range(self.subjects):
            self.subject(index)  # an empty one is refused now, before any model runs

    def scene(self, index: int) -> tuple[Tensor, Tensor | None]:
        """One edit's source: its colour and its alpha."""
        return split_alpha(item(self.images, index))

    def mask(self, index: int) -> Tensor | None:
        return mask_item(self.masks, index, self.size)

    def subject(self, index: int) -> list[tuple[Tensor, Tensor | None]]:
        """The references of one edit: each one's colour, and the alpha that cuts its subject out."""
        return [self._cut_out(name, index) for name in self.references]

    def _cut_out(self, name: str, index: int) -> tuple[Tensor, Tensor | None]:
        colour, alpha = split_alpha(item(self.references[name], index))
        if name == "reference" and (mask := mask_item(self.reference_masks, index, colour.shape[-2:])) is not None:
            mask = 1 - mask if self.invert else mask
            alpha = mask if alpha is None else alpha.minimum(mask)
        if alpha is not None and alpha.max() <= 0:
            raise ValueError(f"{name} has no subject left. White marks it: check reference_mask and its invert switch.")
        return colour, alpha

    def blank_results(self) -> tuple[Tensor, Tensor]:
        """A copy of each edit's source, as RGB or RGBA, and an empty mask for each."""
        sources = self.images
        if sources.shape[1] < 3:
            sources = torch.cat([part for part in split_alpha(sources) if part is not None], 1)
        images = sources.expand(self.edits, -1, -1, -1).clone(memory_format=torch.channels_last)
        return images, torch.zeros(self.edits, 1, *self.size)
