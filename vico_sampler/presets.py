"""How much work an edit gets."""

from dataclasses import dataclass

from .schedule import HIGH_NOISE


@dataclass(frozen=True)
class Preset:
    steps: int | None  # None, here and in `draws`, takes the model family's published figure
    draws: int | None
    draws_until: float = 0.0
    literal: bool = False  # the paper's own mask and fixed guidance step
    guidance_every: int = 1  # take the decoder's gradient on every nth step
    reference_refresh: int = 1  # recompute the reference's tokens on every nth pass
    cfg_until: float = 0.0  # below this noise level, skip the negative passes


PRESETS = {
    "balanced": Preset(steps=24, draws=2, draws_until=HIGH_NOISE),
    "fast": Preset(steps=12, draws=2, draws_until=0.93, guidance_every=4, reference_refresh=4, cfg_until=0.5),
    "paper": Preset(steps=None, draws=None, literal=True),
}
