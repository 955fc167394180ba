"""What users' saved workflows depend on, and what ships."""

import json
import re
import subprocess
import sys

import pytest

from tools.environment import ROOT
from vicoedit.nodes import NODES

every_node = pytest.mark.parametrize("node", NODES, ids=lambda node: node.__name__)

# Workflows store widgets' values by position and links by output number. Append to these; never reorder.
SIDES = "draws n_min source_scale target_scale image_scale draws_until"
RELEASED = {
    "VicoEdit": (
        "prompt source_prompt keep change preset seed strength megapixels restore_pixels family task steps crop "
        "invert_reference_mask",
        "IMAGE MASK",
    ),
    "VicoEditSampler": (f"seed steps scheduler start {SIDES}", "LATENT MASK LATENT"),
    "VicoEditGuider": (SIDES, "GUIDER SAMPLER"),
    "VicoConceptEncode": ("keep change", "VICO_CONCEPTS"),
    "VicoConceptMask": ("threshold noise_level blocks", "MASK MASK IMAGE"),
    "VicoDPSGuidance": ("strength threshold sigma method", "VICO_GUIDANCE"),
}


def test_users_see_these_nodes_and_no_others():
    assert [node.define_schema().node_id for node in NODES] == list(RELEASED)


@every_node
def test_widgets_and_outputs_keep_their_places(node):
    schema = node.define_schema()
    widgets, outputs = (names.split() for names in RELEASED[schema.node_id])
    assert [entry.id for entry in schema.inputs if hasattr(entry, "default")][: len(widgets)] == widgets
    assert [entry.io_type for entry in schema.outputs][: len(outputs)] == outputs


@every_node
def test_every_socket_is_explained_in_its_help_page_and_in_chinese(node):
    schema = node.define_schema()
    page = (ROOT / "web" / "docs" / f"{schema.node_id}.md").read_text(encoding="utf-8")
    chinese = json.loads((ROOT / "locales" / "zh" / "nodeDefs.json").read_text(encoding="utf-8"))[schema.node_id]
    assert schema.description
    assert all(entry.tooltip and entry.tooltip in page for entry in schema.inputs + schema.outputs)
    assert list(chinese["inputs"]) == [entry.id for entry in schema.inputs]
    assert len(chinese["outputs"]) == len(schema.outputs)
    assert all(
        re.search("[\u4e00-\u9fff]", entry["tooltip"]) for entry in (chinese["inputs"] | chinese["outputs"]).values()
    )


def test_the_documented_example_runs_without_comfyui():
    example = re.search(
        "```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8"), re.DOTALL
    )[1]
    check = "import sys, vico_sampler.pictures.stitch; assert 'comfy' not in sys.modules"
    output = subprocess.run(
        [sys.executable, "-c", example + check], cwd=ROOT, check=True, capture_output=True, text=True
    )
    assert float(output.stdout) == pytest.approx(3, abs=0.1)
