"""How much of the true edit arrived, and how much else."""

import torch.nn.functional as F
from torch import Tensor

from .photographs import Pair

PATCH = 12  # pixels of a pair at its own size


def score(result: Tensor, pair: Pair) -> dict[str, float]:
    """A score is left out where the pair has too little of what it measures.

    subject, effects: the share of the true change that arrived, on the old and new subjects and round them.
    Each patch that truly changed counts once, so a faint shadow weighs as much as a bold label.
    ghost: the share of the old subject's fine marks, such as lettering, that still shows where the new one is plain.
    subject_db: PSNR against the answer, on the new subject.
    backdrop_db: PSNR against the source where nothing truly changed, capped at 60.
    """
    wanted, got = _blur(pair.after - pair.before, 3), _blur(result - pair.before, 3)
    size = _patches(wanted.square()).sqrt()
    arrived = (_patches(wanted * got) / size.square().clamp(min=1e-9)).clamp(0, 1)
    on_subject = _patches(pair.subjects) > 0
    shaded = F.avg_pool2d(wanted, PATCH).abs().mean(1, keepdim=True) > 0.03
    places = {"subject": on_subject & (size > 0.03), "effects": ~on_subject & shaded}
    scores = {name: arrived[where].mean() for name, where in places.items() if where.sum() > 8}

    old, new = _fine(pair.before), _fine(pair.after).abs()
    marks = (pair.subjects > 0.99) & (old.abs() > 0.07) & (new < 0.03) & (F.avg_pool2d(new, 9, 1, 4) < 0.02)
    if marks.sum() > 200:
        scores["ghost"] = (_fine(result - pair.after) * old)[marks].sum() / old[marks].square().sum()

    if pair.new.any():
        scores["subject_db"] = -10 * (result - pair.after).square().mean(1, keepdim=True)[pair.new > 0.5].mean().log10()

    touched = (_patches(F.avg_pool2d(wanted, 9, 1, 4).abs()) > 0.006) | on_subject
    still = F.max_pool2d(touched.float(), 7, 1, 3) == 0
    scores["backdrop_db"] = -10 * _patches((result - pair.before).square())[still].mean().clamp(min=1e-6).log10()
    return {name: float(value) for name, value in scores.items()}


def score_grain(result: Tensor, pair: Pair) -> dict[str, float]:
    """grain, grain_around: the finest detail's robust spread on the new subject and round it, in levels of 255.

    halo: the area of unchanged backdrop that has lost the source's own grain, over the subjects' area.
    """
    fine, own = (x - _blur(x, 3) for x in (result, pair.before))
    on_new = _blur(pair.new, 15)[0, 0] > 0.999
    unchanged = (_blur(_blur(pair.after - pair.before, 5).abs().amax(1, keepdim=True), 5) < 0.03) & (pair.subjects == 0)
    around = (unchanged & (_blur(pair.subjects, 201) > 0))[0, 0]
    kept = _blur((fine * own).mean(1, keepdim=True), 5) > 0.5 * _blur(own.square().mean(1, keepdim=True), 5) - 1e-9
    places = {"grain": on_new, "grain_around": around}
    scores = {name: 255 * 1.4826 * fine[..., where].abs().median() for name, where in places.items() if where.any()}
    scores["halo"] = (unchanged & ~kept).sum() / pair.subjects.sum()
    return {name: float(value) for name, value in scores.items()}


def _blur(x: Tensor, side: int) -> Tensor:
    x = F.avg_pool2d(x, (side, 1), 1, (side // 2, 0), count_include_pad=False)
    return F.avg_pool2d(x, (1, side), 1, (0, side // 2), count_include_pad=False)


def _fine(x: Tensor) -> Tensor:
    return (x - _blur(x, 9)).mean(1, keepdim=True)


def _patches(x: Tensor) -> Tensor:
    return F.avg_pool2d(x.mean(1, keepdim=True), PATCH)
