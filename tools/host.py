"""Importing this module makes ComfyUI, the pack (as `vicoedit`) and the miniature importable."""

import importlib.util
import os
import sys
from typing import Any

import torch

from .environment import ROOT, find_host

# The host comes first, since the pack's own `nodes` folder would shadow the host's `nodes.py`.
sys.path[:0] = [str(find_host()), str(ROOT / "tests")]

import comfy.cli_args  # noqa: E402

comfy.cli_args.args.cpu = "VICOEDIT_CPU" in os.environ or not torch.accelerator.is_available()
importlib.import_module("comfy.utils").set_progress_bar_enabled(False)

_spec = importlib.util.spec_from_file_location("vicoedit", ROOT / "__init__.py")
assert _spec and _spec.loader
sys.modules["vicoedit"] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules["vicoedit"])


def run_node(node: Any, **inputs: Any) -> Any:
    """Execute a node as the host does: under inference mode, with its widgets' defaults for what is not given."""
    widgets = [entry for entry in node.define_schema().inputs if getattr(entry, "default", None) is not None]
    with torch.inference_mode():
        return node.execute(**{entry.id: entry.default for entry in widgets} | inputs)
