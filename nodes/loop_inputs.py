"""The inputs that VicoEditSampler and VicoEditGuider share, and the edit that they describe."""

from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io

from ..vico_sampler.host.backdrop import Backdrop
from ..vico_sampler.host.models.families import FAMILIES
from ..vico_sampler.host.models.prompts import Conditioning, Prompt
from ..vico_sampler.host.sampling import Edit, prepare_edit
from ..vico_sampler.settings import PRESETS, Effort, Scale
from .common import Guidance, model_input

# The widgets open on VicoEdit's own defaults.
BALANCED = PRESETS["balanced"].effort
FAST = PRESETS["fast"].effort
KONTEXT = FAMILIES["flux1-kontext"]
QWEN = FAMILIES["qwen-image-edit"]


def socket_inputs() -> list[io.Input]:
    negatives = {
        "source_negative": "An empty prompt, for the source's true CFG. Not for models with guidance built in.",
        "target_negative": "An empty prompt, for the target's true CFG. Not for models with guidance built in.",
        "reference_negative": "An empty prompt with the reference, which lets image_scale guide the reference apart.",
    }
    return [
        model_input(),
        io.Conditioning.Input(
            "source", tooltip="A caption of the source picture, without the reference. May be empty."
        ),
        io.Conditioning.Input(
            "target", tooltip="A caption of the finished picture, with the reference if there is one."
        ),
        *(io.Conditioning.Input(name, optional=True, tooltip=tooltip) for name, tooltip in negatives.items()),
        Guidance.Input(
            "guidance",
            optional=True,
            tooltip="From VicoEdit DPS Guidance. Without it, an edit with a reference still holds its backdrop, "
            "and one without is plain FlowEdit.",
        ),
    ]


def widget_inputs() -> list[io.Input]:
    def scale(name: str, default: float | None, tooltip: str, advanced: bool = False) -> io.Input:
        return io.Float.Input(name, default=default, min=0.0, max=100.0, step=0.1, tooltip=tooltip, advanced=advanced)

    return [
        io.Int.Input(
            "draws",
            default=BALANCED.draws,
            min=1,
            max=32,
            tooltip="Noise draws averaged in each step: VicoEdit's K, FlowEdit's n_avg.",
        ),
        io.Int.Input(
            "n_min",
            default=BALANCED.n_min,
            min=0,
            max=1000,
            tooltip="How many of the last steps sample the target alone. Style edits need it.",
        ),
        scale(
            "source_scale",
            KONTEXT.source.text,
            "The source's guidance: built in on FLUX, where it replaces FluxGuidance; otherwise true CFG.",
        ),
        scale(
            "target_scale",
            KONTEXT.replace.text,
            "The target's guidance: built in on FLUX, where it replaces FluxGuidance; otherwise true CFG.",
        ),
        scale(
            "image_scale",
            QWEN.replace.image,
            "The reference's own guidance, when reference_negative is connected.",
            advanced=True,
        ),
        io.Float.Input(
            "draws_until",
            default=BALANCED.draws_until,
            min=0.0,
            max=1.0,
            step=0.01,
            advanced=True,
            tooltip="Below this noise level, take one draw. 0 takes all of them at every step, as the papers do.",
        ),
        io.Int.Input(
            "reference_refresh",
            default=BALANCED.reference_refresh,
            min=1,
            max=32,
            optional=True,
            advanced=True,
            tooltip=f"Recompute the reference on every nth pass, and reuse it between. 1 is exact; fast uses "
            f"{FAST.reference_refresh}.",
        ),
        io.Float.Input(
            "cfg_until",
            default=BALANCED.cfg_until,
            min=0.0,
            max=1.0,
            step=0.01,
            optional=True,
            advanced=True,
            tooltip=f"Below this noise level, skip the negative passes. 0 is exact; fast uses {FAST.cfg_until}.",
        ),
    ]


def read_edit(
    model: ModelPatcher,
    source: Conditioning,
    target: Conditioning,
    draws: int,
    n_min: int,
    source_scale: float,
    target_scale: float,
    image_scale: float,
    draws_until: float,
    reference_refresh: int = BALANCED.reference_refresh,
    cfg_until: float = BALANCED.cfg_until,
    source_negative: Conditioning | None = None,
    target_negative: Conditioning | None = None,
    reference_negative: Conditioning | None = None,
    guidance: Backdrop | None = None,
) -> Edit:
    return prepare_edit(
        model,
        Prompt("source", source, Scale(source_scale), source_negative),
        Prompt("target", target, Scale(target_scale, image_scale), target_negative, reference_negative),
        guidance,
        Effort(
            draws=draws, draws_until=draws_until, n_min=n_min, reference_refresh=reference_refresh, cfg_until=cfg_until
        ),
    )
