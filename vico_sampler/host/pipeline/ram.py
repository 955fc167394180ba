"""Whether a job fits the computer's own memory."""

import math

import comfy.model_management
import torch

from ...pictures.job import Job
from ...pictures.shots import Shot
from .request import Request

GIB = 2**30
FLOAT = 4
STITCH_PLANES = 16  # at the source's size, for one result at a time
WORKING_PLANES = 64  # at the working size, likewise
VISION_PROMPT_BYTES = 2 * 1400 * 3584 * FLOAT  # Qwen's prompt and its negative, each with a picture in it


def check_job_fits(request: Request, shots: list[Shot]) -> None:
    """Much of it is claimed as the passes finish, so without this a job could fail after all its sampling."""
    latents, subjects = request.models.model.get_model_object("latent_format"), {each.subject for each in shots}
    working = [math.prod(each.scene.frame.size) for each in shots]
    encoded = 3 * sum(working) + len(request.job.references) * sum(subject.pixels for subject in subjects)
    stored = FLOAT * encoded * latents.latent_channels / latents.spacial_downscale_ratio**2
    prompts = len(subjects) * VISION_PROMPT_BYTES if request.family.vision else 0
    check_results_fit(request.job, len({each.result for each in shots}), max(working), stored + prompts)


def check_results_fit(job: Job, results: int, working_pixels: float, other_bytes: float = 0) -> None:
    planes = results * (max(3, job.images.shape[1]) + 1) + STITCH_PLANES
    needed = FLOAT * (planes * math.prod(job.size) + WORKING_PLANES * working_pixels) + other_bytes
    free = comfy.model_management.get_free_memory(torch.device("cpu"))
    if needed > free:
        raise ValueError(
            f"{job.name}: {results} results need about {needed / GIB:.1f} GiB of memory, and {free / GIB:.1f} GiB are "
            "free. Split the batch, or scale the pictures down."
        )
