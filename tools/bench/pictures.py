"""VicoEdit's work outside the models: checking, framing, finding the change and stitching."""

from argparse import Namespace
from functools import partial

import torch
from torch import Tensor

from vicoedit.vico_sampler.pictures.batches import MEGAPIXEL
from vicoedit.vico_sampler.pictures.framing import bounds, frame_reference, plan_frame
from vicoedit.vico_sampler.pictures.job import read_job, read_references
from vicoedit.vico_sampler.restore.stitch import Rendered, stitch

from ..tables import markdown_table
from .setup import machine, measure

SIZES = {"2 MP": (1152, 1728), "24 MP": (4000, 6000)}
REPEATS = 3


@torch.inference_mode()
def main(_: Namespace) -> None:
    seconds: dict[str, list[str]] = {}
    for height, width in SIZES.values():
        rgba, small, large = (
            torch.rand(1, height, width, 4),
            torch.zeros(1, height, width),
            torch.ones(1, height, width),
        )
        rgb = rgba[..., :3].contiguous()
        small[:, : height // 8, : width // 8], large[:, : height // 8] = 1, 0
        inputs = {
            "No mask": (rgb, None),
            "Small mask": (rgb, small),
            "Large mask": (rgb, large),
            "Large mask, RGBA": (rgba, large),
        }
        for name, (image, mask) in inputs.items():
            best = min(measure(partial(_around_the_model, image, mask))[0] for _ in range(REPEATS))
            seconds.setdefault(name, []).append(f"{best:.2f}")
    print(f"Seconds, best of {REPEATS}, with a reference as large as the source; {machine()}.\n")
    print(markdown_table(["Input", *SIZES], [[name, *row] for name, row in seconds.items()]))


def _around_the_model(image: Tensor, mask: Tensor | None) -> None:
    job = read_job(image, mask, read_references({"reference": (image, None)}, invert=False))
    allowed = job.mask(0)
    frame = plan_frame(job.size, None if allowed is None else bounds(allowed), 1, 16)
    source = frame.picture(*job.scene(0))
    frame_reference(*job.subject(0)[0], MEGAPIXEL, 16)
    stitch(*job.blank_results(), frame, Rendered(source, source, 1 - source), allowed)
