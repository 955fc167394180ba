import pytest
import torch

import tools.host  # noqa: F401  (makes the host and the pack importable)


@pytest.fixture(autouse=True)
def inference_mode():
    """Nodes run, and models load, under inference mode."""
    torch.manual_seed(0)
    with torch.inference_mode():
        yield
