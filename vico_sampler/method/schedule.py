"""When the loop steps, and the noise that it draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from .presets import Effort


@dataclass(frozen=True)
class Schedule(Effort):
    times: list[float]  # falling noise levels, one more than there are steps

    def __post_init__(self) -> None:
        if not falls(self.times):
            raise ValueError("times must fall from at most 1 towards 0, over one step or more.")
        if self.n_min > self.steps:
            raise ValueError(f"n_min is {self.n_min}, but only {self.steps} steps run. Lower n_min.")
        if self.n_min and self.chained:
            raise ValueError("n_min would be ignored, since chained is on. Set it to 0, or turn chained off.")

    @property
    def steps(self) -> int:
        return len(self.times) - 1

    @property
    def first_sampling_step(self) -> int:
        return self.steps - self.n_min

    def draws_at(self, t: float) -> int:
        return self.draws if t >= self.draws_until else 1


def falls(times: list[float]) -> bool:
    return len(times) > 1 and times[0] <= 1 and all(t >= t_next and t > 0 for t, t_next in pairwise(times))


def spaced_from(start: float, steps: int, levels: Tensor) -> Tensor:
    """`steps` even strides down a model's rising table of noise levels, from `start` to 0.

    Slicing a shorter schedule would start elsewhere, and a late start ruins the edit.
    """
    top = int((levels - start).abs().argmin())
    return torch.tensor([*(float(levels[top - i * (top + 1) // steps]) for i in range(steps)), 0.0])


def noise_draws(seed: int, shape: torch.Size, stream: int = 0) -> Iterator[Tensor]:
    """Endless Gaussian noise on the CPU. Each item of the batch depends on `seed`, `stream` and its index alone."""
    generators = [np.random.default_rng([seed, stream, index]) for index in range(shape[0])]
    while True:
        yield torch.from_numpy(np.stack([rng.standard_normal(tuple(shape[1:]), np.float32) for rng in generators]))


def in_opposite_pairs(noise: Iterator[Tensor]) -> Iterator[Tensor]:
    for draw in noise:
        yield draw
        yield -draw
