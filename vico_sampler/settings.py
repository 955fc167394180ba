"""How much work an edit gets, and how it is guided."""

from dataclasses import dataclass

HIGH_NOISE = 0.85  # above this the layout is decided, and single draws of the velocity are unsteady
TASKS = ["replace", "add", "remove"]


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
    reference_refresh: int = 1  # recompute the reference's tokens on every nth pass
    cfg_until: float = 0.0  # below this noise level, skip the negative passes


@dataclass(frozen=True, kw_only=True)
class Method:
    """How the edit is found and the backdrop held. docs/method.md has the reason for each difference."""

    source_maps: bool  # look for the concepts on the source side too
    maps_every_draw: bool
    raw_scores: bool  # never standardise the concept scores
    compares_with_picture: bool  # and not with the decoded source latent
    even_close_ups: bool  # in a close-up, guide the source as hard as the target
    latent_pull: bool  # without it, only the decoder's gradient holds the backdrop


METHODS = {
    "balanced": Method(
        source_maps=True,
        maps_every_draw=False,
        raw_scores=False,
        compares_with_picture=False,
        even_close_ups=True,
        latent_pull=True,
    ),
    "paper": Method(
        source_maps=False,
        maps_every_draw=True,
        raw_scores=True,
        compares_with_picture=True,
        even_close_ups=False,
        latent_pull=False,
    ),
}


@dataclass(frozen=True)
class Preset:
    steps: int
    effort: Effort
    method: Method = METHODS["balanced"]
    detail_steps: int = 0


# Each model family adds a `paper` preset of its own.
PRESETS = {
    "balanced": Preset(24, Effort(draws=2, draws_until=HIGH_NOISE), detail_steps=6),
    "fast": Preset(12, Effort(draws=2, draws_until=0.93, reference_refresh=4, cfg_until=0.5), detail_steps=3),
}
PRESET_NAMES = [*PRESETS, "paper"]
