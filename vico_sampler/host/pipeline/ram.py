"""Whether a job fits the computer's own memory."""

import math

import comfy.model_management
import torch

from ...pictures.shots import Shot
from .request import Request

GIB = 2**30
FLOAT = 4
STITCH_PLANES = 12  # at the source's size, for one result at a time
WORKING_PLANES = 64  # at the working size, likewise
VISION_PROMPT_BYTES = 2 * 1400 * 3584 * FLOAT  # Qwen's prompt and its negative, each with a picture in it


def check_job_fits(request: Request, shots: list[Shot]) -> None:
    """Much of it is claimed as the passes finish, so without this a job could fail after all its sampling."""
    job, latents = request.job, request.models.model.get_model_object("latent_format")
    results = len({each.result for each in shots})
    pixels = math.prod(job.size)
    working = [math.prod(each.scene.frame.size) for each in shots]
    subjects = {each.subject for each in shots}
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
