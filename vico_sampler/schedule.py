"""When the loop steps, and the noise that it draws."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

HIGH_NOISE = 0.85  # above this the layout is decided, and single draws of the velocity are unsteady


@dataclass(frozen=True)
class Schedule:
    times: list[float]  # falling noise levels, one more than there are steps
    draws: int = 1  # K in VicoEdit, n_avg in FlowEdit
    draws_until: float = 0.0  # below this noise level one draw is enough
    n_min: int = 0  # the last steps, which sample the target alone

    def __post_init__(self) -> None:
        if self.steps < 1 or self.times[0] > 1 or any(t < t_next or t <= 0 for t, t_next in pairwise(self.times)):
            raise ValueError(
                "sigmas must fall from at most 1 towards 0, over one step or more. "
                "Use a scheduler that is connected to the same model, such as BasicScheduler."
            )
        if self.n_min > self.steps:
            raise ValueError(f"n_min is {self.n_min}, but only {self.steps} steps run. Lower n_min.")

    @property
    def steps(self) -> int:
        return len(self.times) - 1

    @property
    def first_sampling_step(self) -> int:
        return self.steps - self.n_min

    def draws_at(self, t: float) -> int:
        return self.draws if t >= self.draws_until else 1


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
