"""From each block's concept scores to each concept's share of each token.

Scores are [blocks, batch, concepts, rows, columns], with the kept concepts first. Shares have no blocks, and sum to 1.
"""

import torch
from torch import Tensor

SHARPNESS = 8.0  # logits for a block's typical margin, where the scores' own scale is unknown
LEAST_WEIGHT = 1e-9  # if no block tells anything, all count alike
PICTURE = (-2, -1)


def mean_of_shares(scores: Tensor) -> Tensor:
    """Eq. 8 in each block, averaged."""
    return scores.softmax(2).mean(0)


def shares_of_mean(scores: Tensor, temperature: float) -> Tensor:
    """ConceptAttention's order on FLUX.2."""
    return (scores.mean(0) / temperature).softmax(1)


def weighted_shares(scores: Tensor, kept: int, standardise: bool) -> Tensor:
    """Eq. 8 between the best word of each list, averaged over the blocks by how much each tells.

    Under one softmax over all the words, the longer list wins wherever the scores are close.
    """
    keep, change = scores[:, :, :kept], scores[:, :, kept:]
    margin = change.amax(2, keepdim=True) - keep.amax(2, keepdim=True)
    scale = SHARPNESS / _root_mean_square(margin) if standardise else 1.0
    changed = (scale * margin).sigmoid()
    shares = torch.cat([(1 - changed) * (scale * keep).softmax(2), changed * (scale * change).softmax(2)], 2)
    weights = _information(margin, changed) + LEAST_WEIGHT
    return (weights * shares).sum(0) / weights.sum(0)


def _information(margin: Tensor, changed: Tensor) -> Tensor:
    """Near 0 for a block that is noise, or cannot decide, or gives the whole picture to the changed words."""
    coherent = _neighbour_correlation(margin).clamp(min=0).square()
    decided = (2 * changed - 1).square().mean(PICTURE, keepdim=True)
    # Keeping the whole picture is no fault: before an addition, the subject is nowhere.
    keeping = (1 - changed).mean(PICTURE, keepdim=True)
    return coherent * decided * keeping


def _neighbour_correlation(x: Tensor) -> Tensor:
    x = x - x.mean(PICTURE, keepdim=True)
    x = x / _root_mean_square(x)
    down, across = x[..., 1:, :] * x[..., :-1, :], x[..., 1:] * x[..., :-1]
    return (down.sum(PICTURE, keepdim=True) + across.sum(PICTURE, keepdim=True)) / (2 * x.shape[-2] * x.shape[-1])


def _root_mean_square(x: Tensor) -> Tensor:
    return x.square().mean(PICTURE, keepdim=True).sqrt().clamp(min=1e-12)
