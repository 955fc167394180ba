"""What a run needs: of the device, beside the model's weights, and of the computer's own memory."""

import math
from typing import Any

import comfy.model_management
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP

from ..pictures.passes import Pass
from .hooks.chaining import Options, with_wrapper
from .request import Request

GIB = 2**30
FLOAT = 4
STORING_SHARE = 0.5
STITCH_PLANES = 12  # at the source's size, for one result at a time
WORKING_PLANES = 64  # at the working size, likewise
VISION_PROMPT_BYTES = 2 * 1400 * 3584 * FLOAT  # Qwen's prompt and its negative, each with a picture in it


def check_job_fits(request: Request, passes: list[Pass]) -> None:
    """Much of it is claimed as the passes finish, so without this a job could fail after all its sampling."""
    job, latents = request.job, request.models.model.get_model_object("latent_format")
    results = len({each.result for each in passes})
    pixels = math.prod(job.size)
    working = [math.prod(each.scene.frame.size) for each in passes]
    subjects = {each.subject for each in passes}
    encoded = 3 * sum(working) + len(job.references) * sum(subject.pixels for subject in subjects)
    needed = FLOAT * (
        results * pixels * (max(3, job.images.shape[1]) + 1)
        + pixels * STITCH_PLANES
        + max(working) * WORKING_PLANES
        + encoded * latents.latent_channels / latents.spacial_downscale_ratio**2
    )
    if request.family.vision:
        needed += len(subjects) * VISION_PROMPT_BYTES
    free = comfy.model_management.get_free_memory(torch.device("cpu"))
    if needed > free:
        raise ValueError(
            f"image: {results} results need about {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB are free. "
            "Split the batch, scale image down, or lower megapixels."
        )


def memory_beside(model: ModelPatcher, device: torch.device) -> float:
    """The bytes that `device` has left with the whole model loaded."""
    if device != model.load_device:
        return comfy.model_management.get_free_memory(device)
    return _usable(device) - model.model_size()


def memory_for_storing(model: ModelPatcher, working: float) -> float:
    """Stored keys and values save more time than the weights that they displace cost, so they may take a share."""
    device = model.load_device
    if device.type == "cpu":  # weights have nowhere else to go
        return STORING_SHARE * (comfy.model_management.get_free_memory(device) - working)
    return max(memory_beside(model, device) - working, STORING_SHARE * (_usable(device) - working))


def _usable(device: torch.device) -> float:
    return comfy.model_management.get_total_memory(device) - comfy.model_management.minimum_inference_memory()


def with_reservation(options: Options, needed: int) -> Options:
    """Occupy `needed` bytes while the host loads the model, so that it plans round them.

    The host takes no byte count from a sampler, and its dynamic VRAM makes way only for what is really allocated.
    """

    def reserve(executor: WrapperExecutor, model: ModelPatcher, *args: Any, **kwargs: Any) -> Any:
        comfy.model_management.free_memory(needed, model.load_device)
        _occupied = torch.empty(needed, dtype=torch.uint8, device=model.load_device)
        return executor(model, *args, **kwargs)

    return with_wrapper(options, WrappersMP.PREPARE_SAMPLING, reserve) if needed else options
