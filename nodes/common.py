"""Socket types, inputs and outputs that several nodes share."""

from typing import Any

from comfy.model_management import intermediate_device, intermediate_dtype
from comfy_api.latest import io

from ..vico_sampler.host.models.families import Family
from ..vico_sampler.host.pipeline.request import Settings

CATEGORY = "VicoEdit"
Concepts = io.Custom("VICO_CONCEPTS")
Guidance = io.Custom("VICO_GUIDANCE")


def node_output(node: type[io.ComfyNode], *values: Any, report: str | None = None) -> io.NodeOutput:
    """Every node returns through this. The pack works on the CPU, and the host's nodes do not move what they join."""
    handed = [
        [_as_intermediate(socket, each) for each in value] if socket.is_output_list else _as_intermediate(socket, value)
        for socket, value in zip(node.define_schema().outputs, values, strict=True)
    ]
    return io.NodeOutput(*handed, ui=None if report is None else {"text": [report]})


def _as_intermediate(socket: io.Output, value: Any) -> Any:
    """Where and how the host keeps results between nodes, which --gpu-only and --fp16-intermediates change."""
    match socket.io_type:
        case io.Image.io_type:  # Save Image rounds down, so a float16 source's pixels survive only as float16
            return value.to(intermediate_device(), intermediate_dtype())
        case io.Latent.io_type:
            return value | {"samples": value["samples"].to(intermediate_device(), intermediate_dtype())}
        case io.Mask.io_type:  # Grow Mask takes no float16
            return value.to(intermediate_device())
    return value


def model_input() -> io.Input:
    return io.Model.Input("model", tooltip="A rectified-flow model, such as FLUX.1 Kontext, FLUX.2 or Qwen-Image-Edit.")


def clip_input() -> io.Input:
    return io.Clip.Input("clip", tooltip="The model's own text encoder.")


def latent_input() -> io.Input:
    return io.Latent.Input("latent", tooltip="The source picture, through VAE Encode.")


def seed_input() -> io.Input:
    tooltip = "The same seed gives the same picture. Another gives another take."
    return io.Int.Input(
        "seed", default=Settings.seed, min=0, max=2**64 - 1, control_after_generate=True, tooltip=tooltip
    )


def mask_input() -> io.Input:
    tooltip = "Paint where the edit may happen, and where an added subject goes. A blank mask means anywhere."
    return io.Mask.Input("mask", optional=True, tooltip=tooltip)


def protect_input() -> io.Input:
    tooltip = "Paint what must keep the photograph's own pixels, whatever the model draws there."
    return io.Mask.Input("protect", optional=True, tooltip=tooltip)


def reference_mask_input(name: str = "reference") -> io.Input:
    tooltip = f"Marks the subject in {name}: painted, cut out or segmented. The side at the border is the backdrop."
    return io.Mask.Input(f"{name}_mask", optional=True, tooltip=tooltip)


def invert_input() -> io.Input:
    tooltip = "Only for a reference_mask whose two sides share the border: off takes white for the subject, on black."
    return io.Boolean.Input("invert_reference_mask", default=False, advanced=True, tooltip=tooltip)


def threshold_input() -> io.Input:
    tooltip = "Tau: a pixel counts as edited when the changed concepts' share reaches this. Higher keeps more."
    return io.Float.Input("threshold", default=Family.tau, min=0.01, max=0.99, step=0.01, tooltip=tooltip)


def phrase_inputs() -> list[io.Input]:
    tooltips = {
        "keep": "Each large part of the backdrop, separated by commas or new lines: table, wall.",
        "change": "The old and the new subject, separated by commas or new lines: mug, teapot.",
    }
    return [io.String.Input(name, default="", multiline=True, tooltip=tooltip) for name, tooltip in tooltips.items()]
