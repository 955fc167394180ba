"""What the loop asks of the source side and the target side, and what they answer."""

from collections.abc import Callable, Iterable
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


def predict(side: Side | Velocity, z: Tensor, t: float, draw: int) -> Prediction:
    return side.predict(z, t, draw) if isinstance(side, Side) else Prediction(side(z, t))


def mean_maps(predictions: list[Prediction]) -> Tensor | None:
    maps = [prediction.maps for prediction in predictions if prediction.maps is not None]
    return torch.stack(maps).mean(0) if maps else None
