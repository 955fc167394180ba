"""What a run may have of the device's memory, beside the model's weights."""

from typing import Any

import comfy.model_management
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP

from .hooks.attach import Options, with_wrapper

STORING_SHARE = 0.5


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
