"""What the benchmark runs on, and its clock."""

import platform
import threading
import time
from argparse import Namespace
from collections.abc import Callable

import comfy.model_management
import comfyui_version
import psutil
import torch

from .. import random_weights as weights
from ..evaluation.cases import Case, miniature_case
from ..evaluation.models import Models, load_models
from ..weights import FAMILIES

GIB = 2**30
GPU = torch.cuda.is_available()
CAPTIONS = ("a white mug on a wooden table by a brick wall", "a red teapot on a wooden table by a brick wall")
WORDS = ("table, wall", "mug, teapot")
# As small as a CPU needs, and wide enough that the transformer takes nearly all the time.
WIDE = weights.FLUX1 | {
    "hidden_size": 1024, "num_heads": 8, "depth": 4, "depth_single_blocks": 8, "context_in_dim": 64, "vec_in_dim": 4,
}  # fmt: skip
WIDE_SIDE = 320


def build(options: Namespace, on_a_cpu: str = "miniature") -> tuple[str, Models, Case]:
    """The model's description, the models, and an edit of the size that they work at."""
    name = options.model or ("kontext" if GPU else on_a_cpu)
    if name == "miniature":
        return "the miniature at 192²", load_models(name), miniature_case(1, 0, "replace")
    if name == "wide":
        model, small = weights.random_model("Flux", WIDE), load_models("miniature")
        return (
            f"a random FLUX of width {WIDE['hidden_size']} at {WIDE_SIDE}²",
            small._replace(model=model),
            random_case(WIDE_SIDE),
        )
    if not GPU:
        raise ValueError(
            f"--model {name} needs a CUDA GPU. `bench counts` gives its calls, tokens and FLOPs without one."
        )
    if options.vram:  # the host plans for the cap, and the allocator enforces it
        total = torch.cuda.get_device_properties(0).total_memory
        comfy.model_management.EXTRA_RESERVED_VRAM += total - options.vram * GIB
        torch.cuda.set_per_process_memory_fraction(options.vram * GIB / total)
    dtype = torch.float8_e4m3fn if options.fp8 else torch.bfloat16
    if name == "kontext":
        parts = (
            weights.random_model("Flux", weights.FLUX1, dtype),
            weights.random_flux_clip(),
            weights.random_flux_vae(),
        )
    else:
        parts = (
            weights.random_model("QwenImage", weights.QWEN, dtype),
            weights.random_qwen_clip(),
            weights.random_qwen_vae(),
        )
    return f"full-size {name} with random {dtype} weights at 1024²", Models(*parts, FAMILIES[name]), random_case(1024)


def random_case(side: int) -> Case:
    source, reference = torch.rand(2, 1, side, side, 3, generator=torch.Generator().manual_seed(0))
    return Case(source, reference, *CAPTIONS, *WORDS, "replace", seed=0)


def machine() -> str:
    device = torch.cuda.get_device_name() if GPU else f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    return f"{device}; torch {torch.__version__}; ComfyUI {comfyui_version.__version__}"


def now() -> float:
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def measure(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds, and peak GiB: allocated on the GPU or, without one, resident in the process."""
    done, resident = threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.02):
            resident.append(psutil.Process().memory_info().rss)

    if GPU:
        torch.cuda.reset_peak_memory_stats()
    else:
        threading.Thread(target=watch, daemon=True).start()
    started = now()
    work()
    seconds = now() - started
    done.set()
    return seconds, (torch.cuda.max_memory_allocated() if GPU else max(resident)) / GIB
