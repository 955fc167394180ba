"""The inputs that VicoEditSampler and VicoEditGuider share, and the edit that they describe."""

from comfy.model_patcher import ModelPatcher
from comfy_api.latest import io
from torch import Tensor

from ..vico_sampler.host.models.families import FAMILIES
from ..vico_sampler.host.models.prompts import Prompt
from ..vico_sampler.host.models.vision import Conditioning
from ..vico_sampler.host.sampling.backdrop import Backdrop
from ..vico_sampler.host.sampling.brief import Brief, make_brief
from ..vico_sampler.method.presets import FEW_STEPS, PRESETS, Effort, Scale
from ..vico_sampler.pictures.batches import read_images, split_alpha
from ..vico_sampler.pictures.outlines import clear_of_blank
from .common import Guidance, model_input

# The widgets open on VicoEdit's `exact`, so that a graph with the papers' settings approximates nothing.
EXACT, BALANCED, FAST = (PRESETS[name].effort for name in ("exact", "balanced", "fast"))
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
            default=EXACT.draws,
            min=1,
            max=32,
            tooltip="Noise draws averaged in each step: VicoEdit's K, FlowEdit's n_avg.",
        ),
        io.Int.Input(
            "n_min",
            default=EXACT.n_min,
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
            default=EXACT.draws_until,
            min=0.0,
            max=1.0,
            step=0.01,
            advanced=True,
            tooltip="Below this noise level, take one draw. 0 takes all of them at every step, as the papers do.",
        ),
        io.Int.Input(
            "reference_refresh",
            default=EXACT.reference_refresh,
            min=1,
            max=32,
            optional=True,
            advanced=True,
            tooltip="Recompute the reference on every nth whole pass, and reuse it between. 1 is exact; "
            f"balanced uses {BALANCED.reference_refresh}, and fast {FAST.reference_refresh}.",
        ),
        io.Float.Input(
            "cfg_until",
            default=EXACT.cfg_until,
            min=0.0,
            max=1.0,
            step=0.01,
            optional=True,
            advanced=True,
            tooltip="Below this noise level, skip the negative passes. "
            f"0 is exact; balanced and fast use {BALANCED.cfg_until}.",
        ),
        io.Int.Input(
            "whole_every",
            default=EXACT.whole_every,
            min=1,
            max=32,
            optional=True,
            advanced=True,
            tooltip="Compute the whole picture on every nth step or chained draw, and between them only the edit. "
            f"1 is exact; balanced and fast use {BALANCED.whole_every}.",
        ),
        io.Boolean.Input(
            "chained",
            default=EXACT.chained,
            optional=True,
            advanced=True,
            tooltip=f"Start each draw from the earlier ones' result. For up to {FEW_STEPS} steps, with draws_until 0.",
        ),
        io.Image.Input(
            "cut_out",
            optional=True,
            tooltip="The picture that target's first reference was encoded from. Its white ground is then skipped.",
        ),
    ]


def read_brief(
    model: ModelPatcher,
    source: Conditioning,
    target: Conditioning,
    draws: int,
    n_min: int,
    source_scale: float,
    target_scale: float,
    image_scale: float,
    draws_until: float,
    reference_refresh: int = EXACT.reference_refresh,
    cfg_until: float = EXACT.cfg_until,
    whole_every: int = EXACT.whole_every,
    chained: bool = EXACT.chained,
    cut_out: Tensor | None = None,
    source_negative: Conditioning | None = None,
    target_negative: Conditioning | None = None,
    reference_negative: Conditioning | None = None,
    guidance: Backdrop | None = None,
) -> Brief:
    return make_brief(
        model,
        Prompt("source", source, Scale(source_scale), source_negative),
        Prompt("target", target, Scale(target_scale, image_scale), target_negative, reference_negative),
        guidance,
        Effort(
            draws=draws,
            draws_until=draws_until,
            n_min=n_min,
            whole_every=whole_every,
            reference_refresh=reference_refresh,
            cfg_until=cfg_until,
            chained=chained,
        ),
        () if cut_out is None else (clear_of_blank(split_alpha(read_images(cut_out, "cut_out"))[0]),),
    )
