"""How the nodes look and behave on the canvas."""

import json
import re
from contextlib import nullcontext

import pytest
from playwright.sync_api import expect

from tools.environment import ROOT

from .screen import key_of, nodes_of

SHOWN = "app.graph.findNodesByType('VicoEdit')[0].getLayoutWidgets().map((widget) => widget.name)"
FIRST_EDIT = ["prompt", "source_prompt", "keep", "change", "preset", "seed", "control_after_generate", "strength"]
BYPASS = """() => {
  const [edit] = app.graph.findNodesByType("VicoEdit"), preview = app.graph.add(LiteGraph.createNode("MaskPreview"));
  edit.connect(1, preview, 0);
  edit.mode = 4;
}"""


def test_filled_text_boxes_are_labelled(screen):
    screen.open("kontext_replace")
    assert {"prompt", "source_prompt", "keep", "change"} <= set(screen.drawn_text())


def test_a_button_shows_and_hides_what_a_first_edit_does_not_need(screen):
    screen.open("kontext_replace")
    height = "app.graph.findNodesByType('VicoEdit')[0].size[1]"
    before = screen.page.evaluate(height)
    assert "Show or hide advanced settings" in screen.drawn_text()
    assert screen.page.evaluate(SHOWN) == [*FIRST_EDIT, "advanced"]
    screen.click_widget("VicoEdit", "advanced")
    assert "megapixels" in screen.drawn_text()
    screen.photograph("advanced")
    screen.click_widget("VicoEdit", "advanced")
    assert "megapixels" not in screen.drawn_text()
    assert screen.page.evaluate(height) == before


@pytest.mark.parametrize("path", ["workflows/kontext_replace.json", "tests/released/0.1.0/kontext_fast.json"])
def test_a_bypassed_edit_passes_on_the_photograph_and_its_mask(screen, path):
    screen.load(json.loads((ROOT / path).read_text(encoding="utf-8")))
    screen.page.evaluate(BYPASS)
    prompt = screen.prompt()
    photograph = key_of(prompt, "Photograph")
    assert [inputs["images"] for inputs in nodes_of(prompt, "SaveImage").values()] == [[photograph, 0]]
    assert [inputs["mask"] for inputs in nodes_of(prompt, "MaskPreview").values()] == [[photograph, 1]]


def test_a_restore_that_was_saved_with_source_first_runs_and_when_bypassed_passes_on_the_edit(screen):
    screen.load(json.loads((ROOT / "tests" / "released" / "0.2.0" / "restore.json").read_text(encoding="utf-8")))
    prompt = screen.prompt()
    photograph, edit = key_of(prompt, "Photograph"), key_of(prompt, "Edit")
    (inputs,) = nodes_of(prompt, "VicoRestore").values()
    assert inputs == {"source": [photograph, 0], "edited": [edit, 0], "mask": [photograph, 1], "sensitivity": 1}
    assert not screen.run()
    expect(screen.page.get_by_placeholder("report")).to_have_value(re.compile("^Restored the edit to 192×192"))
    screen.photograph("restore")
    screen.page.evaluate("app.graph.findNodesByType('VicoRestore')[0].mode = 4")
    assert [inputs["images"] for inputs in nodes_of(screen.prompt(), "SaveImage").values()] == [[edit, 0]]


@pytest.mark.parametrize(("locale", "heading"), [("en", "Advanced inputs"), ("zh", "高级输入")])
def test_help_is_in_the_users_language_and_fits_its_panel(screen, locale, heading):
    page = screen.page
    with screen.in_chinese() if locale == "zh" else nullcontext():
        screen.open("kontext_replace")
        page.evaluate("app.canvas.selectNode(app.graph.findNodesByType('VicoEdit')[0])")
        page.get_by_test_id("info-button").click()
        help_page = page.locator(".node-help-content")
        expect(help_page).to_contain_text(heading)
        help_page.get_by_text(heading).scroll_into_view_if_needed()
        screen.photograph(f"help_{locale}")
        too_wide = "(all) => all.filter((part) => part.scrollWidth > part.clientWidth + 1).map((part) => part.tagName)"
        assert help_page.locator("*").evaluate_all(too_wide) == []
        screen.configure("Comfy.RightSidePanel.IsOpen", False)
