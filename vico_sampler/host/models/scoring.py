"""How an architecture's attention outputs become concept maps."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scoring:
    first_block: int = 0  # the maps are averaged from here to the last double block
    standardise: bool = True


UNPUBLISHED_SCORING = Scoring()
FLUX1_SCORING = Scoring(standardise=False)
FLUX2_SCORING = Scoring(first_block=-3)
