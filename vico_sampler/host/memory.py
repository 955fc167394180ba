"""Telling the host how much of the device a run needs beside the model's weights."""

import math
from typing import Any

import comfy.model_management
import torch
from comfy.model_patcher import ModelPatcher
from comfy.patcher_extension import WrapperExecutor, WrappersMP


def memory_beside(model: ModelPatcher) -> float:
    """The bytes that the device has left with the whole model on it."""
    total = comfy.model_management.get_total_memory(model.load_device)
    return total - model.model_size() - comfy.model_management.minimum_inference_memory()


def with_reservation(model: ModelPatcher, needed: float) -> ModelPatcher:
    """The host sets memory aside by batch size, so ask it for the batch that would need as many bytes."""

    def reserve(executor: WrapperExecutor, model: ModelPatcher, shape: torch.Size, *args: Any, **kwargs: Any) -> Any:
        batch = math.ceil(needed / model.model.memory_required([1, *shape[1:]]))
        return executor(model, [batch, *shape[1:]], *args, **kwargs)

    model = model.clone()
    model.add_wrapper_with_key(WrappersMP.PREPARE_SAMPLING, "vicoedit", reserve)
    return model
