"""Putting the edit back into the full-size source."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..method.filters import blur, cells, dilate, erode, extend, magnitude, resize
from ..pictures.batches import BLANK, split_alpha
from ..pictures.framing import Box, Frame, bounds
from .change import Change, find_change
from .grain import add_grain

EDGE = 3  # working pixels over which the edit fades in, inside a user's mask
BLACK = 0.05  # keeps the ratio of two dark pixels near 1
MOST_GAIN = 2.0
TINT = 8  # cells each side
MOST_DISAGREEMENT = 0.06  # between the coarse shapes of two passes, on average
AGREEMENT = 0.04  # likewise, in one place; at twice this the first pass stays
RIM = 4  # cells inside new content's outline
SAME_COLOUR = 0.1
SLACK = 0.02  # of the change's side, for the enlargement's own spread
SURROUNDINGS = 0.5  # of the new content's side, on each side


class Rendered(NamedTuple):
    """At the working size."""

    source: Tensor
    unedited: Tensor  # the source through the VAE, so that its errors can be told from the edit
    edited: Tensor
    free: Tensor  # of any size: 0 where the sampler held the latent to the source's
    maps: Sequence[Tensor] = ()  # each side's last concept maps, the source's first


def stitch(
    picture: Tensor,
    changed: Tensor,
    frame: Frame,
    rendered: Rendered,
    allowed: Tensor | None,
    restore: bool,
    change: Change | None = None,
) -> tuple[Change, Tensor]:
    """Write the edit into `picture`, except where `changed` marks an earlier one, and add its mask to `changed`.

    That mask also comes back alone. With `restore`, pixels outside it are untouched.
    Those outside `allowed` always are. A caller that has already found the `change` passes it.
    """
    change = change or find_change(rendered.unedited, rendered.edited, rendered.free)
    own = torch.zeros_like(changed)
    if restore and not change.mask.any():
        return change, own
    # At full size, only the part that changed is worked on.
    part = frame.to_source(bounds(change.mask).grown(SLACK, frame.size), frame.size) if restore else frame.box
    enlarged = partial(frame.enlarged, part=part)
    colour, alpha = split_alpha(part.of(picture))
    alpha = None if alpha is None else alpha.contiguous()
    limit = _writable(frame, part, allowed, alpha, part.of(changed))
    mask = torch.mul(enlarged(change.mask), limit, out=part.of(own)).clamp_(0, 1)
    part.of(changed).add_(mask)

    # The result is `layer`, plus the source times `gain`.
    layer, gain, weight = rendered.edited, torch.zeros(1, 1, 1, 1), limit
    if restore:
        layer, gain = _layer_and_gain(rendered, change)
        gain, weight = enlarged(gain, mode="bicubic"), mask  # as the layer is, or their sum would show a seam
    result = enlarged(layer.clone(memory_format=torch.channels_last), mode="bicubic")
    if alpha is not None:  # the model saw the picture on a blank ground
        result.addcmul_(1 - gain, alpha - 1, value=BLANK).div_(alpha.clamp(min=1e-6))
    result.addcmul_(colour, gain)
    if restore and change.new_content.any():
        around = frame.to_source(bounds(change.new_content).grown(SURROUNDINGS, frame.size), frame.size)
        add_grain(result, _visible(around.of(picture)), enlarged(change.new_content))
    torch.lerp(colour, result, weight, out=result)
    colour.copy_(torch.where(weight > 0, result.clamp_(0, 1), colour, out=result))
    return change, own


def _writable(frame: Frame, part: Box, allowed: Tensor | None, alpha: Tensor | None, changed: Tensor) -> Tensor:
    """How much of each pixel of `part` may be written."""
    limit = torch.ones(1, 1, 1, 1)
    if allowed is not None:
        inside = (2 * blur(frame.mask(allowed).gt(0).float(), EDGE) - 1).clamp(min=0)
        limit = frame.enlarged(inside / inside.max().clamp(min=1e-6), part) * part.of(allowed)
    if alpha is not None:
        limit = limit * alpha.gt(0)
    return limit * changed.eq(0) if changed.any() else limit


def _visible(picture: Tensor) -> Tensor:
    colour, alpha = split_alpha(picture)
    return colour if alpha is None else colour * alpha.gt(0)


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
    change, _ = stitch(sharp, torch.zeros(1, 1, *frame.box.size), whole, rendered, None, restore)
    # It is there to add detail, so the colours stay the first pass's.
    new = cells(change.mask)
    tint = blur(new * cells(whole.picture(*split_alpha(sharp)) - drawn_before), TINT) / blur(new, TINT).clamp(min=1e-3)
    sharp[:, :3] -= resize(tint * new, frame.box.size)
    # So does the outline: a subject that fills the frame loses its tips. Inside it, lettering may be put right.
    agreeing = (2 - dilate(disagreement, 1) / AGREEMENT).clamp(0, 1).maximum(erode(cells(change.new_content), RIM))
    weight = resize(window * resize(agreeing, frame.size), frame.box.size) * frame.box.of(changed).gt(0)
    draft.copy_(torch.where(weight > 0, draft.lerp(sharp[:, :3].clamp(0, 1), weight), draft))
    return True


def _layer_and_gain(rendered: Rendered, change: Change) -> tuple[Tensor, Tensor]:
    """New content comes from the edit alone. Light and shade scale the source, which so keeps its full detail."""
    source, unedited, edited = rendered.source, change.before, rendered.edited
    size, new = edited.shape[-2:], change.new_content
    # The edit's drift and the VAE's colour error are read just outside the change, and carried inwards.
    # Further out the sampler has held the backdrop, so no drift shows there.
    measured = cells(torch.cat([edited - unedited, edited - source, edited], 1))
    marked = cells(change.mask)
    rim = (marked > 0.1) & (marked < 0.5)
    drift, cast, backdrop = resize(extend(measured, rim.float()), size).chunk(3, 1)
    # The VAE's error depends on the colour: taken out of a subject of another, the backdrop's would tint it.
    like_backdrop = torch.exp(-(magnitude(blur(edited, 2) - backdrop) / SAME_COLOUR).square())
    content = edited - drift.lerp(cast, like_backdrop)

    old = 1 - new
    before, after = (blur(old * x, 1) / blur(old, 1).clamp(min=1e-6) for x in (unedited, edited - drift))
    gain = ((after.mean(1, keepdim=True) + BLACK) / (before.mean(1, keepdim=True) + BLACK)).clamp(0, MOST_GAIN)
    return (after - gain * before).lerp(content, new), old * gain
