"""Imports point one way, and ComfyUI stays in the outer layers."""

import ast
import sys
from importlib.util import resolve_name

import pytest

from tools.environment import ROOT

# Each may import those after it.
LAYERS = [
    "vicoedit.nodes",
    "vicoedit.vico_sampler.host.pipeline",
    "vicoedit.vico_sampler.host.sampling",
    "vicoedit.vico_sampler.host.models",
    "vicoedit.vico_sampler.restore",
    "vicoedit.vico_sampler.pictures",
    "vicoedit.vico_sampler.method",
]
STANDALONE = {"vicoedit", "torch", "numpy", "scipy", "PIL", *sys.stdlib_module_names}


def imports_of(path):
    """Absolute names, also of what a function imports when it is called."""
    package = ".".join(["vicoedit", *path.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


IMPORTS = [
    (".".join(["vicoedit", *path.relative_to(ROOT).with_suffix("").parts]), name)
    for folder in ("nodes", "vico_sampler")
    for path in (ROOT / folder).rglob("*.py")
    for name in imports_of(path)
]


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def test_every_module_is_in_a_layer():
    assert {module for module, _ in IMPORTS if not within(module, *LAYERS)} == {"vicoedit.vico_sampler.__init__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    own = [(module, name) for module, name in IMPORTS if within(module, layer) and within(name, "vicoedit")]
    assert own
    assert not [(module, name) for module, name in own if not within(name, *LAYERS[LAYERS.index(layer) :])]


def test_only_the_nodes_import_comfy_api():
    importers = {module for module, name in IMPORTS if within(name, "comfy_api")}
    assert importers
    assert not [module for module in importers if not within(module, "vicoedit.nodes")]


def test_only_the_nodes_and_the_host_layer_import_comfyui():
    importers = {module for module, name in IMPORTS if not within(name, *STANDALONE)}
    assert importers
    assert not [module for module in importers if not within(module, "vicoedit.nodes", "vicoedit.vico_sampler.host")]
