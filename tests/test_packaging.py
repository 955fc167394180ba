"""What users' saved workflows depend on, and what ships."""

import json
import re
import subprocess
import sys

import pytest

from tools.environment import ROOT, find_uv, make_environment
from vicoedit.nodes import NODES

every_node = pytest.mark.parametrize("node", NODES, ids=lambda node: node.__name__)
HAN = "[\u4e00-\u9fff]"

# Workflows store widgets' values by position and links by output number. Append to these; never reorder.
SIDES = "draws n_min source_scale target_scale image_scale draws_until reference_refresh cfg_until whole_every chained"
RELEASED = {
    "VicoEdit": (
        "prompt source_prompt keep change preset seed strength megapixels restore_pixels family task steps crop "
        "invert_reference_mask require_mask placement together detail takes",
        "IMAGE MASK IMAGE",
    ),
    "VicoEditSampler": (f"seed steps scheduler start {SIDES}", "LATENT MASK LATENT"),
    "VicoEditGuider": (SIDES, "GUIDER SAMPLER"),
    "VicoConceptEncode": ("keep change", "VICO_CONCEPTS"),
    "VicoConceptMask": ("threshold noise_level blocks", "MASK MASK IMAGE"),
    "VicoDPSGuidance": ("strength threshold sigma method task", "VICO_GUIDANCE"),
    "VicoReference": ("megapixels invert_reference_mask", "IMAGE"),
    "VicoRestore": ("sensitivity", "IMAGE MASK IMAGE"),
}


def test_users_see_these_nodes_and_no_others():
    assert [node.define_schema().node_id for node in NODES] == list(RELEASED)


@every_node
def test_widgets_and_outputs_keep_their_places(node):
    schema = node.define_schema()
    widgets, outputs = (names.split() for names in RELEASED[schema.node_id])
    assert [entry.id for entry in schema.inputs if hasattr(entry, "default")][: len(widgets)] == widgets
    assert [entry.io_type for entry in schema.outputs][: len(outputs)] == outputs


def help_page(name):
    return (ROOT / "web" / "docs" / f"{name}.md").read_text(encoding="utf-8")


def chinese(name):
    return json.loads((ROOT / "locales" / "zh" / f"{name}.json").read_text(encoding="utf-8"))


@every_node
def test_every_socket_is_explained_in_its_help_page(node):
    schema = node.define_schema()
    page = help_page(schema.node_id)
    assert schema.description
    assert all(entry.tooltip and entry.tooltip in page for entry in schema.inputs + schema.outputs)
    assert "|---" not in page  # a table's last column would lie outside the help panel


@every_node
def test_every_socket_is_explained_in_chinese(node):
    schema = node.define_schema()
    page, labels = help_page(f"{schema.node_id}/zh"), chinese("nodeDefs")[schema.node_id]
    assert set(labels["inputs"]) == {entry.id for entry in schema.inputs}
    assert len(labels["outputs"]) == len(schema.outputs)
    for entry in (labels["inputs"] | labels["outputs"]).values():
        assert re.search(HAN, entry["tooltip"])
        assert re.search(rf"\*\*{entry['name']}\*\*.*{re.escape(entry['tooltip'])}", page)


def test_chinese_texts_name_inputs_by_their_labels():
    """A name in corner brackets is a label."""
    nodes = chinese("nodeDefs")
    labels = {entry["name"] for node in nodes.values() for entry in (node["inputs"] | node["outputs"]).values()}
    texts = [*chinese("main")["vicoedit"].values(), *(help_page(f"{name}/zh") for name in nodes)]
    assert set(re.findall("「([^{]+?)」", "\n".join(texts))) <= labels


def test_a_translation_has_its_patterns_placeholders():
    for english, translation in chinese("main")["vicoedit"].items():
        assert sorted(re.findall(r"\{\w+\}", english)) == sorted(set(re.findall(r"\{\w+\}", translation)))


def test_chinese_tooltips_ask_for_english_words():
    """FLUX.1's T5 reads every Chinese phrase as the same unknown token."""
    for node in chinese("nodeDefs").values():
        for name in {"prompt", "source_prompt", "keep", "change"} & set(node["inputs"]):
            advice, example = node["inputs"][name]["tooltip"].split("例如")
            assert "英文" in advice
            assert not re.search(HAN, example)


@pytest.mark.slow
def test_the_documented_example_runs_without_comfyui():
    example = re.search(
        "```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    check = "import sys, vico_sampler.restore.outside_edit; assert 'comfy' not in sys.modules"
    output = subprocess.run(
        [sys.executable, "-c", example + check], cwd=ROOT, check=True, capture_output=True, text=True
    )
    assert float(output.stdout) == pytest.approx(3, abs=0.1)


def test_a_python_that_cannot_be_had_is_named_in_one_line(tmp_path, monkeypatch):
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    with pytest.raises(SystemExit, match=r"^Python 3\.99 could not be found or downloaded\. Install it [^\n]*$"):
        make_environment(find_uv(), tmp_path, "3.99")
