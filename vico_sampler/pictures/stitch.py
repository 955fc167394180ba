"""Putting the edit back into the full-size source."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..filters import blur, extend, resize
from .change import cells, find_change
from .framing import Frame
from .inputs import BLANK, flatten, split_alpha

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
    size, difference = frame.box.size, rendered.edited - rendered.unedited
    change = find_change(difference)
    colour, alpha = split_alpha(frame.box.of(picture))
    # `limit` is all that may be written, at full size; `mask` is what changed within it.
    limit, room = torch.ones(1, 1, 1, 1), torch.ones_like(change.mask)
    if allowed is not None:
        working = frame.mask(allowed)
        inside = (2 * blur(working.gt(0).float(), EDGE) - 1).clamp(min=0)
        limit, room = frame.box.of(allowed) * resize(inside / inside.max().clamp(min=1e-6), size), cells(working)
    if alpha is not None:
        limit = limit * alpha.gt(0)
    mask = resize(change.mask, size).mul_(limit).clamp_(0, 1)
    frame.box.of(changed).copy_(mask)

    source = flatten(colour, alpha)
    if restore:
        # What the unchanged surroundings show of the edit's drift and the VAE's colour error is taken out inside too.
        errors = extend(cells(torch.cat([difference, rendered.edited - rendered.source], 1)), change.mask.eq(0).float())
        drift, cast = resize(errors, frame.size).chunk(2, 1)
        # New content comes from the edit. Shadows and tints are added to the source, which keeps its full detail.
        new = resize(change.new_content, frame.size)
        layer = (difference - drift).lerp(rendered.edited - cast, new)
        weight, result = mask, _enlarge(layer, size).addcmul_(source, resize(1 - new, size))
    else:
        weight, result = limit, _enlarge(rendered.edited, size)
    result = torch.lerp(source, result, weight, out=result)
    if alpha is not None:
        result.sub_(BLANK * (1 - alpha)).div_(alpha.clamp(min=1e-6))
    torch.where(weight > 0, result.clamp_(0, 1), colour, out=result)
    colour.copy_(result)
    return bool((change.mask * room).sum() <= NEXT_TO_NOTHING * room.sum())


def _enlarge(x: Tensor, size: tuple[int, int]) -> Tensor:
    return resize(x.clone(memory_format=torch.channels_last), size, "bicubic")
