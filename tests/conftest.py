import os
from importlib import import_module

import pytest
import torch

# The tests compare to float32's last digits, so their host stays on the CPU. The servers that they start use any GPU.
os.environ["VICOEDIT_CPU"] = "1"
import_module("tools.host")  # makes the host and the pack importable


@pytest.fixture(autouse=True)
def inference_mode():
    """Nodes run, and models load, under inference mode."""
    torch.manual_seed(0)
    with torch.inference_mode():
        yield


@pytest.fixture(autouse=True)
def forget_dead_clones():
    """While the host lists a clone that went with its parent, it collects all garbage before every load."""
    yield
    loaded = import_module("comfy.model_management").current_loaded_models
    loaded[:] = [model for model in loaded if not model.is_dead()]
