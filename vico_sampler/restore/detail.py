"""Fading a close-up of an edit into its first result."""

import torch
from torch import Tensor

from ..method.filters import blur, cells, dilate, erode, magnitude, resize
from ..pictures.batches import split_alpha
from ..pictures.framing import Frame
from .stitch import Rendered, stitch

TINT = 8  # cells each side
MOST_DISAGREEMENT = 0.06  # between the coarse shapes of two passes, on average
AGREEMENT = 0.04  # likewise, in one place; at twice this the first pass stays
RIM = 4  # cells inside new content's outline


def stitch_detail(
    picture: Tensor, changed: Tensor, source: Tensor, frame: Frame, rendered: Rendered, window: Tensor, restore: bool
) -> bool:
    """Fade a close-up of the same edit into `picture`, unless it shows something else. True if it was kept."""
    draft, _ = split_alpha(frame.box.of(picture))
    drawn_before = frame.picture(*split_alpha(picture))
    disagreement = magnitude(blur(cells(rendered.edited - drawn_before), 1))
    if (disagreement * cells(window)).sum() > MOST_DISAGREEMENT * cells(window).sum():
        return False
    # On its own copy of the source, so that the sharper outline meets the source's pixels and not the draft's blur.
    sharp = torch.cat([part for part in split_alpha(frame.box.of(source)) if part is not None], 1)
    whole = Frame(frame.box.moved(-frame.box.top, -frame.box.left), frame.size)
    change, _ = stitch(sharp, torch.zeros(1, 1, *frame.box.size), whole, rendered, restore=restore)
    # It is there to add detail, so the colours stay the first pass's.
    new = cells(change.mask)
    tint = blur(new * cells(whole.picture(*split_alpha(sharp)) - drawn_before), TINT) / blur(new, TINT).clamp(min=1e-3)
    sharp[:, :3] -= resize(tint * new, frame.box.size)
    # So does the outline: a subject that fills the frame loses its tips. Inside it, lettering may be put right.
    agreeing = (2 - dilate(disagreement, 1) / AGREEMENT).clamp(0, 1).maximum(erode(cells(change.new_content), RIM))
    weight = resize(window * resize(agreeing, frame.size), frame.box.size) * frame.box.of(changed).gt(0)
    draft.copy_(torch.where(weight > 0, draft.lerp(sharp[:, :3].clamp(0, 1), weight), draft))
    return True
