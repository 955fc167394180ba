"""The editing loop for a few noise levels, between which Algorithm 1's steps would be too long to follow."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor

from .departure import subjects, surely_subjects
from .focus import Focus, Locate
from .guidance import put_back
from .layout import OPEN, Layout
from .loop import Guide, Step
from .region import Region
from .schedule import Schedule
from .sides import Side, Velocity, difference, mean_maps, predict

SHADOWS_FROM = 0.7  # above this noise level, only the subjects are carried from draw to draw


def chained_edit(
    z1: Tensor,
    source: Side | Velocity,
    target: Side | Velocity,
    schedule: Schedule,
    noise: Iterator[Tensor],
    locate: Locate,
    guide: Guide | None = None,
    region: Region | None = None,
    layout: Layout = OPEN,
    hold: float = 0.0,
) -> Iterator[Step]:
    """Each draw starts from where the earlier ones were heading, and the last one redraws the subjects."""
    region = region or Region.of(torch.ones_like(z1[:, :1]))
    focus, sight = Focus(locate, region.whole, schedule.whole_every), None
    goal = layout.goal(z1)
    early = max(SHADOWS_FROM, schedule.times[-3:][0])  # shadows get two levels at least
    for t, t_next in pairwise(schedule.times):
        last, sources, targets, estimates = t_next == schedule.times[-1], [], [], []
        # Pure noise shows nothing of an earlier draw, and the last level keeps one for the redrawing.
        for k in range(1 if t == 1 else max(1, schedule.draws_at(t) - last)):
            cells, offset, z_src = focus.cells(sight) if k else None, (1 - t) * (goal - z1), z1.lerp(next(noise), t)
            sources.append(predict(source, z_src, t, k, cells))
            targets.append(predict(target, z_src + offset, t, k, cells))
            v = region.at(t) * difference(sources[-1:], targets[-1:], offset, t, cells)
            v = v if last else layout.steer(z1 + offset, v, t)
            estimates.append(z1 + offset - t * v)
            z0_hat = torch.stack(estimates).mean(0)
            sight = focus.look(t, z0_hat, (mean_maps(sources), mean_maps(targets)), cells, sight)
            goal = put_back(z0_hat, z1, sight.edited, hold)
            if t > early:  # one draw's whim about the backdrop would become the next one's fact
                goal = z1.lerp(goal, 1 - hold * (1 - surely_subjects(goal - z1)))
        assert sight is not None
        if last:  # what the model cannot predict of the old subject would show through the new one
            z_tar = goal.lerp(next(noise), t)
            redrawn = z_tar - t * predict(target, z_tar, t, len(estimates), None).v
            goal = put_back(goal.lerp(redrawn, region.whole * subjects(goal - z1)), z1, sight.edited, hold)
        if guide is not None:
            goal = goal + guide(goal, sight.edited, region.whole, t - t_next)
        yield Step(z1.lerp(goal, 1 - t_next), goal, sight.edited, sight.maps)
