"""How an architecture's attention outputs become concept maps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...method.shares import mean_of_shares, shares_of_mean

FLUX2_DEV_TEMPERATURE = 1000.0


def _vicoedits_shares(config: dict[str, Any], scores: Tensor) -> Tensor:
    return mean_of_shares(scores)


def _flux2_shares(config: dict[str, Any], scores: Tensor) -> Tensor:
    """Only dev, which embeds its guidance, has a published temperature. Too high a one would mark everything."""
    return shares_of_mean(scores, FLUX2_DEV_TEMPERATURE if config.get("guidance_embed") else 1.0)


@dataclass(frozen=True)
class Scoring:
    first_block: int = 0  # the maps are averaged from here to the last double block
    standardise: bool = True  # so that the scale of the scores does not matter
    raw_first_block: int = 0  # `paper` takes these blocks, and this rule, which gets the model's configuration
    raw_shares: Callable[[dict[str, Any], Tensor], Tensor] = _vicoedits_shares
    prompt_rows: int | None = None  # if a concept keeps its position id: what the host pads a prompt to, on the left


UNPUBLISHED_SCORING = Scoring()
# ConceptAttention takes blocks 15 to 18 of FLUX.1's 19, and 5 to 7 of FLUX.2 dev's 8.
FLUX1_SCORING = Scoring(first_block=-4, standardise=False)
FLUX2_SCORING = Scoring(first_block=-3, raw_first_block=-3, raw_shares=_flux2_shares, prompt_rows=512)
