"""What is decided about a picture before the model runs."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

HELD_UNTIL = 0.6  # below this noise level the model may light a placed subject and join it up


@dataclass(frozen=True)
class Layout:
    """A recipe states it in pixels, and the loop takes it as latents. All but `draft` are masks."""

    draft: Tensor | None = None  # a picture to start from
    held: Tensor | None = None  # where that overrules the model for a while
    subject: Tensor | None = None  # where the edit is, if that is known without words
    forgotten: Tensor | None = None  # where nothing of the source may show through

    def map(self, picture: Callable[[Tensor], Tensor], mask: Callable[[Tensor], Tensor]) -> "Layout":
        masks = (None if each is None else mask(each) for each in (self.held, self.subject, self.forgotten))
        return Layout(None if self.draft is None else picture(self.draft), *masks)

    def goal(self, z1: Tensor) -> Tensor:
        """Where the edit is heading before its first step."""
        return z1 if self.draft is None else self.draft

    def steer(self, z: Tensor, v: Tensor, t: float) -> Tensor:
        if self.draft is None or self.held is None or t <= HELD_UNTIL:
            return v
        return v.lerp((z - self.draft) / t, self.held)


OPEN = Layout()
