"""How much work an edit gets, and how it is guided."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

HIGH_NOISE = 0.85  # above this the layout is decided, and single draws of the velocity are unsteady
FEW_STEPS = 8  # up to so many, draws are chained


class Task(StrEnum):
    REPLACE = auto()
    ADD = auto()
    REMOVE = auto()


@dataclass(frozen=True)
class Scale:
    """How hard one side follows its caption and its reference."""

    text: float
    image: float | None = None  # Eq. 33's c_I; None scales text and image together


@dataclass(frozen=True, kw_only=True)
class Effort:
    """The work that each step gets."""

    draws: int = 1  # K in VicoEdit, n_avg in FlowEdit
    draws_until: float = 0.0  # below this noise level one draw is enough
    n_min: int = 0  # the last steps, which sample the target alone
    whole_every: int = 1  # compute the whole picture on every nth step, and between them only the edit
    reference_refresh: int = 1  # recompute the reference's tokens on every nth whole pass
    cfg_until: float = 0.0  # below this noise level, skip the negative passes
    chained: bool = False  # start each draw from the earlier ones' result

    @property
    def skips_tokens(self) -> bool:
        return self.whole_every > 1


@dataclass(frozen=True, kw_only=True)
class Method:
    """How the edit is found and the backdrop held. docs/method.md has the reason for each difference."""

    source_maps: bool  # look for the concepts on the source side too
    maps_every_draw: bool
    raw_scores: bool  # score the concepts as published
    compares_with_picture: bool  # and not with the decoded source latent
    even_close_ups: bool  # in a close-up, guide the source as hard as the target
    holds_latent: bool  # without it, only the decoder's gradient holds the backdrop


METHODS = {
    "balanced": Method(
        source_maps=True,
        maps_every_draw=False,
        raw_scores=False,
        compares_with_picture=False,
        even_close_ups=True,
        holds_latent=True,
    ),
    "paper": Method(
        source_maps=False,
        maps_every_draw=True,
        raw_scores=True,
        compares_with_picture=True,
        even_close_ups=False,
        holds_latent=False,
    ),
}


@dataclass(frozen=True)
class Preset:
    steps: int
    effort: Effort
    short_effort: Effort  # where there are few steps
    method: Method = METHODS["balanced"]
    detail_steps: int = 0


_CHAINED = Effort(draws=2, chained=True)
_EXACT = Preset(16, Effort(draws=2, draws_until=0.86), _CHAINED, detail_steps=6)
# Each model family adds a `paper` preset of its own.
PRESETS = {
    "balanced": replace(
        _EXACT,
        effort=replace(_EXACT.effort, whole_every=4, reference_refresh=2, cfg_until=0.5),
        short_effort=replace(_CHAINED, whole_every=4),
    ),
    "fast": Preset(
        12,
        Effort(draws=2, draws_until=0.96, whole_every=4, reference_refresh=5, cfg_until=0.5),
        replace(_CHAINED, whole_every=4, reference_refresh=3, cfg_until=0.5),
        detail_steps=3,
    ),
    "exact": _EXACT,
}
PRESET_NAMES = ["balanced", "fast", "paper", "exact"]
