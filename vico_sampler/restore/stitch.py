"""Putting the edit back into the full-size source."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import scipy.ndimage
import torch
from torch import Tensor

from ..method.filters import blur, cells, dilate, extend, keeps_hue, magnitude, resize, texture
from ..pictures.batches import BLANK, split_alpha, zeros
from ..pictures.framing import Box, Frame, bounds
from .change import PLAIN, SAME_HUE, Change, find_change
from .grain import grain_of, kept_grey

BLACK = 0.05  # keeps the ratio of two dark pixels near 1
SAME_COLOUR = 0.05
SLACK = 0.02  # of the change's side, for the enlargement's own spread
SEAM = 0.04  # of the frame's side: how far inside a user's mask the edit is led to meet the source


class Rendered(NamedTuple):
    """At the working size."""

    source: Tensor
    unedited: Tensor  # the source through the VAE, so that its errors can be told from the edit
    edited: Tensor
    free: Tensor | None = None  # of any size: 0 where a sampler held the latent to the source's
    maps: Sequence[Tensor] = ()  # each side's last concept maps, the source's first
    sharp: Callable[[Box], Tensor] | None = None  # the edit over a part of the source, if it is finer than this
    sharper: float = 1.0  # by so much


def stitch(
    picture: Tensor,
    changed: Tensor,
    frame: Frame,
    rendered: Rendered,
    allowed: Tensor | None = None,
    protected: Tensor | None = None,
    restore: bool = True,
    sensitivity: float = 1.0,
) -> tuple[Change, Tensor]:
    """Write the edit into `picture`, except where `changed` marks an earlier one, and add its mask to `changed`.

    That mask also comes back alone. With `restore`, pixels outside it are untouched.
    Those outside `allowed` or inside `protected` always are.
    """
    inside, guarded = (None if mask is None else frame.mask(mask) for mask in (allowed, protected))
    wanted = inside if guarded is None else (1 - guarded) * (1 if inside is None else inside)
    change = find_change(rendered.unedited, rendered.edited, rendered.free, wanted, sensitivity)
    own = zeros(*changed.shape)
    if restore and not change.mask.any():
        return change, own
    # The result is `layer`, plus the source times `gain`, plus what `new` content has beyond the working size.
    if restore:
        new, (layer, gain) = change.new_content, _layer_and_gain(rendered.source, change)
        part = frame.to_source(bounds(change.mask).grown(SLACK, frame.size), frame.size)
    else:
        new, layer, gain, part = 0 * change.mask, rendered.edited, 0 * change.mask, frame.box
    region = change.mask
    if inside is not None:
        fade = (2 * blur(inside.gt(0).float(), 3) - 1).clamp(min=0)
        if new[(fade > 0) & (fade < 1)].mean() < 0.5:  # else the mask is the edit's own outline, as a cut-out's is
            region = region * fade
        layer = layer - _shade_at_the_edge(rendered.source, layer + gain * rendered.source, inside)
    layer = layer - new * rendered.edited if rendered.sharp else layer
    grain = grain_of(picture, frame.scale * rendered.sharper, part.size[1])
    for strip, planes in frame.enlarged(torch.cat([layer, gain, new, region], 1), part):
        (result, gain, new, mask), (colour, alpha) = planes.split([3, 1, 1, 1], 1), split_alpha(strip.of(picture))
        limit = strip.of(changed).eq(0).float() * (1 if allowed is None else strip.of(allowed))
        limit *= (1 if protected is None else strip.of(protected).eq(0)) * (1 if alpha is None else alpha.gt(0))
        strip.of(changed).add_(torch.mul(mask, limit, out=strip.of(own)).clamp_(0, 1))
        if rendered.sharp:
            result.addcmul_(rendered.sharp(strip), new)
        if alpha is not None:  # the model saw the picture on a blank ground
            result.addcmul_(1 - gain, alpha - 1, value=BLANK).div_(alpha.clamp(min=1e-6))
        result.addcmul_(colour, gain).addcmul_(grain(strip), new).clamp_(0, 1)
        weight = strip.of(own) if restore else limit
        colour.copy_(torch.where(weight > 0, torch.lerp(colour, result, weight, out=result).clamp_(0, 1), colour))
    return change, own


def _layer_and_gain(source: Tensor, change: Change) -> tuple[Tensor, Tensor]:
    """New content comes from the edit alone. Light and shade scale the source, which so keeps its full detail."""
    edited, size = change.after, source.shape[-2:]
    light = torch.div(*(blur(x.mean(1, keepdim=True), 1) + BLACK for x in (edited, change.before)))
    # The source's detail is put back as far as the model kept its texture.
    old, new = texture(change.before), texture(edited)
    kept = (blur(old * new, 3) + PLAIN**2) / (blur(light * old.square(), 3) + PLAIN**2)
    kept = (1 - change.new_content) * (1.5 * kept).clamp(0, 1)
    gain = kept * light.clamp(0, 2)
    # What parts the edit from the source at the seam is carried inwards, but only into the backdrop's own colour.
    own, before, after, marked = map(cells, (source, change.before, edited, change.mask))
    seam = dilate(marked.gt(0).float(), 1) * (marked < 0.1)
    step, vaes_error, backdrop = extend(torch.cat([after - before, before - own, after], 1), seam).chunk(3, 1)
    alike = torch.exp(-(magnitude(after - backdrop) / SAME_COLOUR).square())
    step, vaes_error = (resize(alike * each, size) for each in (step, vaes_error))
    layer = edited - step.addcmul_(vaes_error, 1 - kept).addcmul_(gain, change.before)
    return kept_grey(layer, source, change), gain


def _shade_at_the_edge(source: Tensor, result: Tensor, inside: Tensor) -> Tensor:
    """The shade just outside a mask, dying away inwards."""
    before, after, within = cells(source), cells(result), dilate(cells(inside), 1)[0, 0].gt(0)
    distance, (rows, columns) = scipy.ndimage.distance_transform_edt(within.numpy(), return_indices=True)
    near = 1 - (torch.from_numpy(distance).float() - 2) / max(1, SEAM * within.numel() ** 0.5)
    shade = ((after - before) * keeps_hue(before, after, SAME_HUE))[..., rows, columns] * near.clamp(0, 1)
    return resize(blur(shade * ~within.all(), 1), inside.shape[-2:])
