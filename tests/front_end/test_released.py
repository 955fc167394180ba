"""Workflows saved with an earlier release still open and run. tests/test_saved_shapes.py says which are kept."""

import json

import pytest

from tools.environment import ROOT

RELEASED = ROOT / "tests" / "released"
GRAPHS = sorted(path for path in RELEASED.glob("*/*.json") if path.stem not in ("catalogue", "inputs"))
MODEL_FILES = ["vae_approx/taef1_encoder.pth", "vae_approx/taef1_decoder.pth"]  # those that no loader lists
WIDGETS = """Object.fromEntries(app.graph.nodes.map((node) => [
  node.id, Object.fromEntries((node.widgets ?? []).map((widget) => [widget.name, widget.value]))
]))"""


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def each(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: f"{path.parent.name}/{path.stem}")


@pytest.fixture(scope="module")
def empty_model_files(base):
    listed = (file for path in GRAPHS for node in read(path)["nodes"] for file in node["properties"].get("models", []))
    paths = {base / "models" / name for name in [*MODEL_FILES, *(f"{f['directory']}/{f['name']}" for f in listed)]}
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    yield
    for path in paths:
        path.unlink()


def saved_values(node):
    names = [entry["name"] for entry in node["inputs"] if "widget" in entry]
    if "seed" in names:
        names.insert(names.index("seed") + 1, "control_after_generate")
    return dict(zip(names, node.get("widgets_values", []), strict=False))


def assert_valid(server, prompt):
    # The server takes a prompt of which only some outputs are valid.
    assert not server.call("POST", "/prompt", json={"prompt": prompt}).json()["node_errors"]


@each(GRAPHS)
def test_a_saved_graph_keeps_its_values_and_links_and_is_valid(screen, empty_model_files, path):
    saved = read(path)
    screen.load(saved)
    screen.unmute()
    widgets, prompt = screen.page.evaluate(WIDGETS), screen.prompt()
    for node in saved["nodes"]:
        values = saved_values(node)
        assert {name: widgets[str(node["id"])].get(name) for name in values} == values
    inputs = {node["id"]: node["inputs"] for node in saved["nodes"]}
    for _, origin, output, target, slot, _ in saved["links"]:
        assert prompt[str(target)]["inputs"][inputs[target][slot]["name"]] == [str(origin), output]
    assert_valid(screen.server, prompt)


@each(RELEASED.glob("*/catalogue.json"))
def test_a_saved_api_workflow_is_valid(server, empty_model_files, path):
    assert_valid(server, read(path))


@each(RELEASED.glob("*/inputs.json"))
def test_no_input_has_become_required_and_no_option_has_gone(server, path):
    """Also for the nodes and options that no template uses."""
    for node, released in read(path).items():
        inputs = server.call("GET", f"/object_info/{node}").json()[node]["input"]
        assert set(inputs["required"]) <= set(released["required"])
        for name, options in released["options"].items():
            assert set(options) <= set((inputs["required"] | inputs.get("optional", {}))[name][1]["options"])
