"""The box at a node's foot, in English and in Chinese."""

import json
import re

import pytest
from PIL import Image
from playwright.sync_api import expect

from tools.environment import ROOT

from .screen import nodes_of

SAVED_VALUES = "app.graph.serialize().nodes.find((node) => node.type === 'VicoEdit').widgets_values"
LINES = "(box) => box.clientHeight / parseFloat(getComputedStyle(box).fontSize)"
REPORTS = """Object.fromEntries(app.graph.nodes.flatMap((node) =>
  (node.widgets ?? []).filter((widget) => widget.name === "report").map((widget) => [node.type, widget.value])
))"""
USE_THE_GUIDER_WITH_A_STOCK_SAMPLER = """() => {
  const graph = app.graph, add = (type) => graph.add(LiteGraph.createNode(type));
  const [old] = graph.findNodesByType("VicoEditSampler"), [decode] = graph.findNodesByType("VAEDecode");
  const take = (name, node, input = name) => {
    const link = old.getInputLink(old.findInputSlot(name));
    graph.getNodeById(link.origin_id).connect(link.origin_slot, node, input);
  };
  const guider = add("VicoEditGuider"), custom = add("SamplerCustomAdvanced"), scheduler = add("BasicScheduler");
  for (const name of ["model", "source", "target"]) take(name, guider);
  take("model", scheduler);
  take("latent", custom, "latent_image");
  guider.connect(0, custom, "guider");
  scheduler.connect(0, custom, "sigmas");
  add("RandomNoise").connect(0, custom, "noise");
  add("KSamplerSelect").connect(0, custom, "sampler");
  custom.connect(0, decode, "samples");
  graph.remove(old);
}"""
USE_ITS_OWN_SAMPLER = """() => {
  const first = (type) => app.graph.findNodesByType(type)[0];
  first("VicoEditGuider").connect(1, first("SamplerCustomAdvanced"), "sampler");
}"""
TRANSLATE = """async ([lines, patterns]) => {
  const {translateLine} = await import("/extensions/vicoedit/translate.js");
  return lines.map((line) => translateLine(line, patterns, (id) => `<${id}>`));
}"""


@pytest.fixture
def box(screen):
    return screen.page.get_by_placeholder("report")


def go_to_tab(screen, index):
    screen.page.locator(".workflow-tabs .workflow-label").nth(index).click()
    tabs = "app.extensionManager.workflow"
    screen.page.wait_for_function(f"{tabs}.activeWorkflow === {tabs}.openWorkflows.at({index})")


def test_an_error_takes_the_place_of_the_advice_and_neither_is_saved(screen, box):
    screen.open_with_miniature("kontext_replace", control_after_generate="fixed")
    values, prompt = screen.page.evaluate(SAVED_VALUES), screen.prompt()
    assert not screen.run()
    expect(box).to_have_value(re.compile("flux1-kontext"))
    expect(box).to_be_visible()
    assert box.evaluate(LINES) > 10
    assert (screen.page.evaluate(SAVED_VALUES), screen.prompt()) == (values, prompt)
    (inputs,) = nodes_of(prompt, "VicoEdit").values()
    assert len(values) == sum(not isinstance(value, list) for value in inputs.values()) + 1  # and the seed's control
    assert "advanced" not in inputs

    screen.set(keep="<b>mug</b> &amp", change="<b>mug</b> &amp")
    message = screen.run()
    assert "<b>mug</b> &amp" in message
    expect(box).to_have_value(f"Error: {message}")
    screen.photograph("error")


def test_a_report_stays_with_its_own_tab(screen, box):
    screen.open("kontext_add")  # whose VicoEdit has the same id
    screen.open_with_miniature("kontext_replace", seed=1)
    assert not screen.run()
    report = box.input_value()
    go_to_tab(screen, -2)
    assert screen.page.evaluate(REPORTS) == {}
    go_to_tab(screen, -1)
    expect(box).to_have_value(report)


def test_a_result_from_the_cache_brings_its_report(screen):
    screen.open_with_miniature("kontext_replace", seed=2, control_after_generate="fixed")
    assert not screen.run()
    reports = screen.page.evaluate(REPORTS)
    screen.open_with_miniature("kontext_replace", seed=2)
    assert not screen.run()
    assert screen.page.evaluate(REPORTS) == reports != {}


def test_a_job_that_ends_behind_another_tab_reports_to_its_own(screen, box):
    screen.open("kontext_add")
    screen.open_with_miniature("kontext_replace", steps=200)
    screen.press_run()  # holds up the queue until it is interrupted
    screen.page.wait_for_function("app.runningNodeId")
    screen.set(prompt="")
    with screen.page.expect_response("**/api/prompt"):
        screen.press_run()
    go_to_tab(screen, -2)
    screen.server.call("POST", "/interrupt")
    message = screen.wait_for_the_end()
    assert screen.page.evaluate(REPORTS) == {}
    go_to_tab(screen, -1)
    expect(box).to_have_value(f"Error: {message}")


def test_the_guiders_error_shows_on_the_guider_until_it_is_mended(screen):
    screen.open_with_miniature("kontext_separate_nodes")
    screen.page.evaluate(USE_THE_GUIDER_WITH_A_STOCK_SAMPLER)
    screen.set(steps=3, denoise=0.7)
    message = screen.run()
    assert message.startswith("sampler")
    assert screen.page.evaluate(REPORTS)["VicoEditGuider"] == f"Error: {message}"
    screen.page.evaluate(USE_ITS_OWN_SAMPLER)
    assert not screen.run()
    assert not screen.page.evaluate(REPORTS)["VicoEditGuider"].startswith("Error")


def test_the_report_shows_with_nodes_2(screen):
    screen.configure("Comfy.VueNodes.Enabled", True)
    try:
        screen.open_with_miniature("kontext_replace", prompt="")
        message = screen.run()
        box = screen.page.locator(".lg-node").get_by_label("report", exact=True)
        expect(box).to_have_value(f"Error: {message}")
        expect(box).not_to_be_editable()
        assert box.evaluate(LINES) > 10
        screen.photograph("nodes_2")
    finally:
        screen.configure("Comfy.VueNodes.Enabled", False)


def test_in_chinese_the_report_and_errors_name_inputs_by_their_labels(screen, box):
    with screen.in_chinese():
        screen.open_with_miniature("kontext_replace", seed=3)
        assert not screen.run()
        expect(box).to_have_value(re.compile("「模型系列」.*flux1-kontext"))
        assert {"提示词", "报告", "显示或隐藏高级设置"} <= set(screen.drawn_text())
        screen.server.upload(Image.new("RGB", (8, 8)), "tiny.png")
        screen.set("Reference", image="tiny.png")
        assert screen.run().startswith("reference")
        expect(box).to_have_value(re.compile("^错误：.*「参考图」.*8×8"))
        screen.photograph("chinese")


def test_no_chinese_pattern_hides_another(screen):
    patterns = json.loads((ROOT / "locales" / "zh" / "main.json").read_text(encoding="utf-8"))["vicoedit"]
    expected = [re.sub(r"\{input\d*\}", r"<\g<0>>", chinese) for chinese in patterns.values()]
    assert screen.page.evaluate(TRANSLATE, [list(patterns), patterns]) == expected


def test_a_line_takes_the_closest_pattern_or_stays_english(screen):
    patterns = {"Took {n}.": "甲{n}", "Took {n} (of {input}).": "乙{input}{n}", "a while": "丙"}
    lines = {
        "Took 2.": "甲2",
        "Took a while.": "甲丙",
        "Took $& {n} (of mask).": "乙<mask>$& {n}",
        "Took 2. Then more.": "Took 2. Then more.",
        "Took 2!": "Took 2!",
    }
    assert screen.page.evaluate(TRANSLATE, [list(lines), patterns]) == list(lines.values())
