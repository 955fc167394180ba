import gc
import json
import os
import sys
from importlib import import_module

import pytest

from tools.environment import find_host

# The tests compare to float32's last digits, so their host stays on the CPU. The servers that they start use any GPU.
os.environ["VICOEDIT_CPU"] = "1"
# The attention that the host takes on a GPU is the quicker one here too. The servers keep the host's own choice.
sys.path.insert(0, str(find_host()))
import_module("comfy.cli_args").args.use_pytorch_cross_attention = True
import_module("tools.host")  # makes the host and the pack importable
torch = import_module("torch")

SETTINGS = {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False, "LiteGraph.Canvas.MaximumFps": 10}
SLOW_FILES = {"test_restore.py", "test_stitching.py"}


@pytest.hookimpl(tryfirst=True)  # before the marks are read
def pytest_collection_modifyitems(items):
    for item in items:
        if "server" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("server"))  # one worker, and so one server and one browser
        if "server" in item.fixturenames or item.path.name in SLOW_FILES:
            item.add_marker(pytest.mark.slow)
    gc.freeze()  # or each of the host's collections would walk through all that has been imported


def pytest_unconfigure():
    gc.unfreeze()  # or triton reports leaks at exit


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return tmp_path_factory.mktemp("comfyui")


@pytest.fixture(scope="session")
def server(base):
    (settings := base / "user" / "default" / "comfy.settings.json").parent.mkdir(parents=True)
    settings.write_text(json.dumps(SETTINGS))
    with import_module("tools.server").serve(base) as running:
        yield running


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
