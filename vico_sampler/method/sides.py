"""What the loop asks of the source side and the target side, what they answer, and their difference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from .departure import surely_subjects

type Velocity = Callable[[Tensor, float], Tensor]  # (noisy latent, t) -> noise minus data
type Maps = tuple[Tensor | None, Tensor | None]  # the source's concept maps, and the target's
type Remembered = dict[tuple[float, int], Prediction]  # by noise level and draw


class Prediction(NamedTuple):
    v: Tensor
    maps: Tensor | None = None  # each concept's share of each token, [batch, concepts, rows, columns]
    unguided: Tensor | None = None  # v without CFG

    @property
    def plain(self) -> Tensor:
        return self.v if self.unguided is None else self.unguided


@runtime_checkable
class Side(Protocol):
    """A velocity that can also say where it sees the concepts. `draw` counts from 0 in each step.

    If `cells` is given, the answer is read only there.
    """

    def predict(self, z: Tensor, t: float, draw: int, cells: Tensor | None = None) -> Prediction: ...


@dataclass(frozen=True)
class Remembering:
    """The source side never sees the edit, so its whole passes serve any other edit of the same latent and noise."""

    source: Side
    known: Remembered

    def predict(self, z: Tensor, t: float, draw: int, cells: Tensor | None = None) -> Prediction:
        if cells is not None:
            return self.source.predict(z, t, draw, cells)
        if (t, draw) not in self.known:
            self.known[t, draw] = self.source.predict(z, t, draw)
        return self.known[t, draw]


@dataclass(frozen=True)
class Forgetting:
    """What the model cannot predict of the source shows through an edit. In `hole` its velocity is exact, so none does.

    The noise then no longer cancels between the sides, so draw it in opposite pairs.
    """

    source: Side
    z1: Tensor
    hole: Tensor

    def predict(self, z: Tensor, t: float, draw: int, cells: Tensor | None = None) -> Prediction:
        seen, exact = self.source.predict(z, t, draw, cells), (z - self.z1) / t
        return Prediction(seen.v.lerp(exact, self.hole), seen.maps, seen.plain.lerp(exact, self.hole))


def predict(side: Side | Velocity, z: Tensor, t: float, draw: int, cells: Tensor | None) -> Prediction:
    return side.predict(z, t, draw, cells) if isinstance(side, Side) else Prediction(side(z, t))


def mean_maps(predictions: list[Prediction]) -> Tensor | None:
    maps = [prediction.maps for prediction in predictions if prediction.maps is not None]
    return torch.stack(maps).mean(0) if maps else None


def difference(
    sources: list[Prediction], targets: list[Prediction], offset: Tensor, t: float, cells: Tensor | None
) -> Tensor:
    """The mean over the draws, and 0 outside `cells`. `offset` is z - z1.

    If the target also gives its velocity without CFG, guidance acts only on the subjects. Elsewhere the two sides'
    unequal scales would press the backdrop's words on one side harder, and move the horizon.
    """
    computed = 1.0 if cells is None else cells
    pairs = list(zip(sources, targets, strict=True))
    v = computed * torch.stack([tar.v - src.v for src, tar in pairs]).mean(0)
    if targets[0].unguided is None:
        return v
    plain = computed * torch.stack([tar.plain - src.plain for src, tar in pairs]).mean(0)
    return plain.lerp(v, surely_subjects(offset - t * plain))
