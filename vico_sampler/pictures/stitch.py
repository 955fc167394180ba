"""Putting the edit back into the full-size source."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..filters import blur, extend, resize
from .change import Change, cells, find_change
from .framing import Frame
from .inputs import BLANK, split_alpha

EDGE = 3  # working pixels over which the edit fades in, inside a user's mask
NEXT_TO_NOTHING = 0.002  # of the area that could change


class Rendered(NamedTuple):
    """At the working size."""

    source: Tensor
    unedited: Tensor  # the source through the VAE, so that its errors can be told from the edit
    edited: Tensor


def stitch(
    picture: Tensor, changed: Tensor, frame: Frame, rendered: Rendered, allowed: Tensor | None, restore: bool
) -> bool:
    """Write the edit into `picture` and its mask into `changed`. True if next to nothing changed.

    With `restore`, pixels outside `changed` are untouched; those outside `allowed` always are.
    """
    size, change = frame.box.size, find_change(rendered.edited - rendered.unedited)
    colour, alpha = split_alpha(frame.box.of(picture))
    # `limit` is all that may be written, at full size; `mask` is what changed within it.
    limit, room = torch.ones(1, 1, 1, 1), torch.ones_like(change.mask)
    if allowed is not None:
        working = frame.mask(allowed)
        inside = (2 * blur(working.gt(0).float(), EDGE) - 1).clamp(min=0)
        limit, room = resize(inside / inside.max().clamp(min=1e-6), size).mul_(frame.box.of(allowed)), cells(working)
    if alpha is not None:
        alpha = alpha.contiguous()
        limit = limit * alpha.gt(0)
    mask = torch.mul(resize(change.mask, size), limit, out=frame.box.of(changed)).clamp_(0, 1)

    # The result is `layer`, plus what is `kept` of the source.
    layer, kept, weight = rendered.edited, torch.zeros(1, 1, 1, 1), limit
    if restore:
        new = resize(change.new_content, frame.size)
        layer, kept, weight = _corrected_layer(rendered, change, new), resize(1 - new, size), mask
    result = resize(layer.clone(memory_format=torch.channels_last), size, "bicubic")
    if alpha is not None:  # the model saw the picture on a blank ground
        result.addcmul_(1 - kept, alpha - 1, value=BLANK).div_(alpha.clamp(min=1e-6))
    torch.lerp(colour, result.addcmul_(colour, kept), weight, out=result)
    colour.copy_(torch.where(weight > 0, result.clamp_(0, 1), colour, out=result))
    return bool((change.mask * room).sum() <= NEXT_TO_NOTHING * room.sum())


def _corrected_layer(rendered: Rendered, change: Change, new: Tensor) -> Tensor:
    """New content comes from the edit. Shadows and tints come as differences, so the source keeps its full detail.

    What the unchanged surroundings show of the edit's drift and the VAE's colour error is taken out inside too.
    """
    difference = rendered.edited - rendered.unedited
    errors = extend(cells(torch.cat([difference, rendered.edited - rendered.source], 1)), change.mask.eq(0).float())
    drift, cast = resize(errors, new.shape[-2:]).chunk(2, 1)
    return (difference - drift).lerp(rendered.edited - cast, new)
