"""The editing loop. Latents are [batch, channels, height, width]; t runs from 1 (noise) to 0 (data)."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from .focus import Focus, Locate
from .guidance import put_back
from .layout import OPEN, Layout
from .region import Region
from .schedule import Schedule
from .sides import Maps, Prediction, Side, Velocity, difference, mean_maps, predict

# (z0_hat, where the edit is, where z may change, t - t') -> a correction to z
type Guide = Callable[[Tensor, Tensor, Tensor, float], Tensor]


class Step(NamedTuple):
    z: Tensor  # the edit so far, free of noise
    z0_hat: Tensor  # where it is heading
    edited: Tensor  # 1 where the edit is
    maps: Maps


def vico_edit(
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
    """Algorithm 1 of VicoEdit, with the closing `n_min` steps of FlowEdit's Algorithm S1, confined to `region`."""
    region = region or Region.of(torch.ones_like(z1[:, :1]))
    focus, sight = Focus(locate, region.whole, schedule.whole_every), None
    z = z1.lerp(layout.goal(z1), 1 - schedule.times[0])
    for i, (t, t_next) in enumerate(pairwise(schedule.times)):
        sampling = i >= schedule.first_sampling_step
        if i <= schedule.first_sampling_step:
            draws = [next(noise) for _ in range(1 if sampling else schedule.draws_at(t))]
        cells, sources, targets = focus.cells(sight), [], []
        for k, epsilon in enumerate(draws):
            z_src = z1.lerp(epsilon, t)
            # Along one fixed draw the source's velocity is known exactly, which leaves plain sampling of z_tar.
            sources.append(Prediction(epsilon - z1) if sampling else predict(source, z_src, t, k, cells))
            targets.append(predict(target, z_src + (z - z1), t, k, cells))
        v = layout.steer(z, region.at(t) * difference(sources, targets, z - z1, t, cells), t)
        z0_hat = z - t * v
        sight = focus.look(t, z0_hat, (mean_maps(sources), mean_maps(targets)), cells, sight)
        z = z + (t_next - t) * v
        if guide is not None:
            z = z + guide(z0_hat, sight.edited, region.whole, t - t_next)
        z = put_back(z, z1, sight.edited, hold)
        yield Step(z, z0_hat, sight.edited, sight.maps)
