"""What the loop asks of the source side and the target side, and what they answer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

Velocity = Callable[[Tensor, float], Tensor]  # (noisy latent, t) -> noise minus data


class Prediction(NamedTuple):
    v: Tensor
    maps: Tensor | None = None  # each concept's share of each token, [batch, concepts, rows, columns]


@runtime_checkable
class Side(Protocol):
    """A velocity that can also say where it sees the concepts. `draw` counts from 0 in each step."""

    def predict(self, z: Tensor, t: float, draw: int) -> Prediction: ...


class Replay:
    """The source side never sees the edit, so one run's predictions serve any other on the same latent and noise."""

    def __init__(self, predictions: Iterable[Prediction]) -> None:
        self.predictions = iter(predictions)

    def predict(self, z: Tensor, t: float, draw: int) -> Prediction:
        return next(self.predictions)


@dataclass(frozen=True)
class Forgetting:
    """What the model cannot predict of the source shows through an edit. In `hole` its velocity is exact, so none does.

    The noise then no longer cancels between the sides, so draw it in opposite pairs.
    """

    source: Side
    z1: Tensor
    hole: Tensor

    def predict(self, z: Tensor, t: float, draw: int) -> Prediction:
        v, maps = self.source.predict(z, t, draw)
        return Prediction(v.lerp((z - self.z1) / t, self.hole), maps)


def predict(side: Side | Velocity, z: Tensor, t: float, draw: int) -> Prediction:
    return side.predict(z, t, draw) if isinstance(side, Side) else Prediction(side(z, t))


def mean_maps(predictions: list[Prediction]) -> Tensor | None:
    maps = [prediction.maps for prediction in predictions if prediction.maps is not None]
    return torch.stack(maps).mean(0) if maps else None
