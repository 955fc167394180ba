"""What an edit changed, read from the edited picture and the same decoder's rendering of the source."""

from typing import NamedTuple

import scipy.ndimage
import torch
import torch.nn.functional as F
from torch import Tensor

from ..filters import blur, dilate, erode, median

CELL = 4  # pixels
STRONG = 0.1  # a difference that means new content
FAINT = 0.01  # the weakest shadow worth keeping
WHOLE_PICTURE = 0.04  # a typical difference above this is the edit itself, not drift
FEATHER = 1  # cells each side


class Change(NamedTuple):
    """Both are [1, 1, rows, columns] of cells."""

    mask: Tensor  # 1 on all that changed, falling to 0 in the unchanged surroundings
    new_content: Tensor  # 1 where the source was replaced, and not merely shaded or tinted


def cells(x: Tensor) -> Tensor:
    return F.avg_pool2d(x, CELL)


def find_change(difference: Tensor) -> Change:
    """Hysteresis: a faint difference counts where it adjoins a clear one. Thresholds rise with the decoder's noise."""
    smooth = blur(cells(difference), 1)
    strength = blur(cells(difference.abs().amax(1, keepdim=True)), 1)
    if median(smooth.abs().amax(1, keepdim=True)) > WHOLE_PICTURE:
        strong = strength > STRONG
        clear = faint = smooth.abs().amax(1, keepdim=True) > FAINT
    else:
        shade = (smooth - median(smooth)).abs().amax(1, keepdim=True)
        floor = (3 * median(shade)).clamp(FAINT, WHOLE_PICTURE)
        strong = strength > (4 * median(strength)).clamp(STRONG, 2 * STRONG)
        clear, faint = shade > 3 * floor, shade > floor
    seeds = (strong | clear)[0, 0].numpy()
    changed = torch.from_numpy(scipy.ndimage.binary_propagation(seeds, mask=seeds | faint[0, 0].numpy()))
    return Change(_feathered(changed[None, None]), _feathered(strong))


def _feathered(mask: Tensor) -> Tensor:
    """Small holes closed, then widened so that the ramp lies outside what was marked."""
    return blur(dilate(erode(dilate(mask.float(), 2), 2), FEATHER), FEATHER)
