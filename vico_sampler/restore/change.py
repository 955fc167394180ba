"""What an edit changed, read from the edited picture and the same decoder's rendering of the source."""

from typing import NamedTuple

import scipy.ndimage
import torch
from torch import Tensor

from ..method.filters import blur, cells, close, dilate, fit_linear, hysteresis, keeps_hue, median, opened, resize

STRONG = 0.08  # a difference that is new content, unless the source's texture shows through it
FAINT = 0.01  # the weakest shadow worth keeping
WHOLE_PICTURE = 0.04  # a typical difference above this is the edit itself, not drift
WINDOW = 3  # pixels each side, over which textures are compared
PLAIN = 0.004  # texture weaker than this says nothing
SAME_TEXTURE = 0.35  # mean agreement in sign, from -1 to 1
OTHER_TEXTURE = 0.6  # of the two textures' energy
SPILL = 1  # cells by which a latent's change shows beyond it
ENOUGH_HELD = 0.1  # of the picture, to read the decoder's recolouring from
RIM = 4  # cells round new content in which the drift is read
DRIFT_REACH = 16  # cells
SAME_HUE = 0.98  # a cosine
GAP = 4  # pixels each side: marks closer than this, such as letters, are one piece of new content


class Change(NamedTuple):
    """At the working size. The two masks fall to 0 just outside what they mark."""

    mask: Tensor  # all that changed
    new_content: Tensor  # where the source was replaced, and not merely shaded or tinted
    before: Tensor  # in the colours that the decoder gave the edit


def find_change(before: Tensor, after: Tensor, free: Tensor) -> Change:
    """A faint difference counts where it adjoins a clear one. Thresholds rise with the decoder's noise.

    `free`, of any size, is 0 where the sampler held the latent. Whatever differs there is the decoder's doing.
    """
    near_free = dilate(resize(free, cells(before).shape[-2:]), SPILL) > 0
    before = _in_the_same_colours(before, after, held=~near_free)
    new = _replaced(before, after) * resize(near_free.float(), before.shape[-2:], "nearest")
    smooth = blur(cells(after - before), 1)
    if median(_largest(smooth)) > WHOLE_PICTURE:
        clear = faint = _largest(smooth) > FAINT
    else:
        shift = smooth - median(smooth)
        floor = (3 * median(_largest(shift))).clamp(FAINT, WHOLE_PICTURE)
        shade = _largest(shift - _drift_beside(shift, new))
        clear, faint = shade > 3 * floor, shade > floor
    seeds = clear | cells(new).gt(0)
    changed = close(hysteresis(seeds, (seeds | faint) & near_free).float(), 2)
    mask = resize(blur(dilate(changed, 1), 1), new.shape[-2:])
    return Change(mask, blur(dilate(new, 1), 1), before)


def subject_of(change: Change, after: Tensor) -> Tensor:
    """New content in cells, without its shadows: what is only lighter or darker counts only where it is thick."""
    before, new = cells(change.before), cells(change.new_content).gt(0.5).float()
    shade = keeps_hue(before, cells(after) - before, SAME_HUE)
    thickest = int(scipy.ndimage.distance_transform_cdt(new[0, 0].numpy()).max())
    return opened(new * ~shade, 1).maximum(opened(new, max(1, 2 * thickest // 3)))


def _in_the_same_colours(before: Tensor, after: Tensor, held: Tensor) -> Tensor:
    """A decoder normalises over the whole picture, so a new subject recolours even a backdrop whose latent is held."""
    if held.float().mean() < ENOUGH_HELD:
        return before
    return before + fit_linear(cells(before), cells(after - before), held, FAINT)(before)


def _drift_beside(shift: Tensor, new: Tensor) -> Tensor:
    """The sampler frees a rim round the edit, so the model's drift stays all round it. A shadow lies to one side."""
    marked = cells(new)
    rim = dilate(marked, RIM).gt(0) & dilate(marked, 1).eq(0)
    drift = median(shift, rim).clamp(-WHOLE_PICTURE, WHOLE_PICTURE)
    share = (shift * drift).sum(1, keepdim=True) / drift.square().sum().clamp(min=1e-12)
    return share.clamp(0, 1) * dilate(marked, DRIFT_REACH).gt(0) * drift


def _replaced(before: Tensor, after: Tensor) -> Tensor:
    """A shadow leaves the texture under it as it was. New content does not, even where its colour is the old one's."""
    old, new = _texture(before), _texture(after)
    difference = _largest(blur(after - before, 1))
    strong = (difference > (4 * median(cells(difference))).clamp(STRONG, 2 * STRONG)).float()
    # By sign alone, or a shadow's own edge would outweigh the texture that it falls on.
    agreement = (old / PLAIN).tanh() * (new / PLAIN).tanh()
    shaded = blur(strong * agreement, 2 * WINDOW) > SAME_TEXTURE * blur(strong, 2 * WINDOW)

    mismatch = blur((new - old).square(), WINDOW)
    energy = blur(old.square() + new.square(), WINDOW)
    other_marks = mismatch > OTHER_TEXTURE * (energy + PLAIN**2 + 4 * median(cells(mismatch)))
    # The window sees an edge from outside too, which would put a ring of smooth backdrop round the subject.
    other_marks &= difference > (dilate(difference, 2 * WINDOW) / 2).clamp(min=FAINT)
    replaced = torch.maximum(strong * ~shaded, other_marks.float())
    # An old edge is sharper in the source than here, so a wider berth keeps its last trace out.
    old_edge = dilate(replaced, 1) * (blur(old.abs(), 1) > 2 * blur(new.abs(), 1) + PLAIN)
    return close(replaced.maximum(old_edge), GAP)


def _texture(picture: Tensor) -> Tensor:
    grey = picture.mean(1, keepdim=True)
    return blur(grey, 1) - blur(grey, 3)


def _largest(difference: Tensor) -> Tensor:
    return torch.amax(difference.abs(), 1, keepdim=True)
