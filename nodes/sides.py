"""The inputs that VicoEditSampler and VicoEditGuider share, and the guider that they describe."""

from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io

from ..vico_sampler.host.conditioning import Conditioning, Side
from ..vico_sampler.host.guidance import GuidanceSettings
from ..vico_sampler.host.guider import EditGuider
from ..vico_sampler.host.loop import Recipe
from ..vico_sampler.schedule import HIGH_NOISE
from .common import Guidance, model_input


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
            "guidance", optional=True, tooltip="From VicoEdit DPS Guidance. Without it, this is plain FlowEdit."
        ),
    ]


def widget_inputs() -> list[io.Input]:
    def scale(name: str, default: float, tooltip: str, advanced: bool = False) -> io.Input:
        return io.Float.Input(name, default=default, min=0.0, max=100.0, step=0.1, tooltip=tooltip, advanced=advanced)

    return [
        io.Int.Input(
            "draws",
            default=2,
            min=1,
            max=32,
            tooltip="Noise draws averaged in each step: VicoEdit's K, FlowEdit's n_avg.",
        ),
        io.Int.Input(
            "n_min",
            default=0,
            min=0,
            max=1000,
            tooltip="How many of the last steps sample the target alone. Style edits need it.",
        ),
        scale(
            "source_scale",
            1.5,
            "The source's guidance: built in on FLUX, where it replaces FluxGuidance; otherwise true CFG.",
        ),
        scale(
            "target_scale",
            5.5,
            "The target's guidance: built in on FLUX, where it replaces FluxGuidance; otherwise true CFG.",
        ),
        scale("image_scale", 2.5, "The reference's own guidance, when reference_negative is connected.", advanced=True),
        io.Float.Input(
            "draws_until",
            default=HIGH_NOISE,
            min=0.0,
            max=1.0,
            step=0.01,
            advanced=True,
            tooltip="Below this noise level, take one draw. 0 takes all of them at every step, as the papers do.",
        ),
    ]


def build_guider(
    model: ModelPatcher,
    source: Conditioning,
    target: Conditioning,
    draws: int,
    n_min: int,
    source_scale: float,
    target_scale: float,
    image_scale: float,
    draws_until: float,
    source_negative: Conditioning | None = None,
    target_negative: Conditioning | None = None,
    reference_negative: Conditioning | None = None,
    guidance: GuidanceSettings | None = None,
) -> EditGuider:
    recipe = Recipe(
        Side("source", source, source_scale, source_negative),
        Side("target", target, target_scale, target_negative, reference_negative, image_scale),
        guidance,
        draws,
        draws_until,
        n_min,
    )
    return EditGuider(model, recipe)
