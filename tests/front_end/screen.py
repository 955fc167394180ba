"""What a user does and sees in the front end."""

import re
from contextlib import contextmanager
from dataclasses import dataclass

import small_models
from helpers import edit
from PIL import Image, ImageDraw
from playwright.sync_api import Page, expect

from tools import pictures
from tools.environment import OUTPUT
from tools.evaluation.cases import miniature_case
from tools.server import Server

CASE = miniature_case(101, 1, "replace")
QUICK = {"megapixels": 0.01, "steps": 3, "start": 2, "family": "auto"}

LOAD = """async (workflow) => {
  const tabs = app.extensionManager.workflow;
  await app.loadGraphData(workflow, true, true, null, {openSource: "template"});
  for (const tab of tabs.openWorkflows.slice(0, -2)) await tabs.closeWorkflow(tab);  // each one slows the page
}"""
SWAP_IN_THE_MINIATURE = """() => {
  const graph = app.graph, miniature = graph.add(LiteGraph.createNode("VicoMiniatureLoader"));
  miniature.pos = [0, 400];
  for (const node of graph.nodes.filter((node) => node.properties.models)) {
    const slot = miniature.findOutputSlotByType(node.outputs[0].type);
    for (const link of (node.outputs[0].links ?? []).map((id) => graph.links[id])) {
      miniature.connect(slot, graph.getNodeById(link.target_id), link.target_slot);
    }
    graph.remove(node);
  }
}"""
SET = """([values, title]) => {
  for (const node of app.graph.nodes.filter((node) => !title || node.title === title)) {
    for (const widget of node.widgets ?? []) if (widget.name in values) widget.value = values[widget.name];
  }
}"""
LISTEN_FOR_THE_END = """() => {
  window.ending = null;
  for (const event of ["execution_success", "execution_error"]) {
    app.api.addEventListener(event, ({detail}) => (window.ending = detail), {once: true});
  }
}"""
DRAWN_TEXT = """() => {
  const {ctx} = app.canvas, drawn = [];
  ctx.fillText = (text) => drawn.push(text);
  app.canvas.draw(true, true);
  delete ctx.fillText;
  app.canvas.draw(true, true);
  return drawn;
}"""
WIDGET_CENTRE = """([type, name]) => {
  const [node] = app.graph.findNodesByType(type), {y} = node.widgets.find((widget) => widget.name === name);
  return app.canvasPosToClientPos([node.pos[0] + node.size[0] / 2, node.pos[1] + y + 10]);
}"""

NODE_CENTRE = """(title) => {
  const {pos, size} = app.graph.findNodeByTitle(title);
  return app.canvasPosToClientPos([pos[0] + size[0] / 2, pos[1] + size[1] / 2]);
}"""


@dataclass
class Screen:
    page: Page
    server: Server

    def load(self, workflow):
        """Open it in a new tab, as the template browser does."""
        self.page.evaluate(LOAD, workflow)

    def open(self, name):
        template = self.server.call("GET", f"/api/workflow_templates/vicoedit/{name}.json").json()
        self.load(template)
        return template

    def open_with_miniature(self, name, **values):
        self.open(name)
        self.page.evaluate(SWAP_IN_THE_MINIATURE)
        self.set(**QUICK | values)

    def set(self, title=None, /, **values):
        self.page.evaluate(SET, [values, title])

    def unmute(self):
        self.page.evaluate("app.graph.nodes.forEach((node) => (node.mode = 0))")

    def prompt(self):
        return self.page.evaluate("app.graphToPrompt().then((prompt) => prompt.output)")

    def press_run(self):
        self.page.evaluate(LISTEN_FOR_THE_END)
        self.page.get_by_test_id("queue-button").first.click()

    def wait_for_the_end(self):
        """The job's error message, if it failed."""
        return self.page.wait_for_function("window.ending").json_value().get("exception_message", "").strip()

    def run(self):
        self.press_run()
        return self.wait_for_the_end()

    def drawn_text(self):
        return self.page.evaluate(DRAWN_TEXT)

    def click_widget(self, node_type, name):
        self.page.mouse.click(*self.page.evaluate(WIDGET_CENTRE, [node_type, name]))

    def dab(self, title, centre, radius):
        """One click of the mask editor's default brush. Without WebGPU, a stroke would build up to full opacity."""
        page = self.page
        page.mouse.click(*page.evaluate(NODE_CENTRE, title), button="right")
        page.get_by_text(re.compile("Open in Mask ?Editor")).click()
        expect(page.get_by_test_id("zoom-dimensions")).to_have_text(re.compile(r"[1-9]\d*x"))
        page.get_by_test_id("brush-thickness-input").fill(str(radius))
        page.keyboard.press("Tab")
        page.get_by_test_id("pointer-zone").hover()  # waits until nothing lies over it that would take the click
        picture = page.locator("#maskEditorCanvasContainer").bounding_box()
        page.mouse.click(picture["x"] + centre[0] * picture["width"], picture["y"] + centre[1] * picture["height"])
        page.get_by_role("dialog").get_by_role("button", name="Save").click()
        page.get_by_test_id("mask-editor-root").wait_for(state="detached")

    def configure(self, name, value):
        self.page.evaluate("([name, value]) => app.extensionManager.setting.set(name, value)", [name, value])

    @contextmanager
    def in_chinese(self):
        self._change_language("zh")
        try:
            yield
        finally:
            self._change_language("en")

    def _change_language(self, locale):
        """The host reloads the open workflow a little later, over any that was opened meanwhile."""
        node = self.page.evaluate_handle("app.graph.nodes[0]")
        self.configure("Comfy.Locale", locale)
        self.page.wait_for_function("(node) => app.graph.nodes[0] !== node", arg=node)

    def photograph(self, name):
        self.page.screenshot(path=OUTPUT / "screenshots" / f"{name}.png")


def nodes_of(prompt, *types):
    return {key: node["inputs"] for key, node in prompt.items() if node["class_type"] in types}


def key_of(prompt, title):
    (key,) = (key for key, node in prompt.items() if node["_meta"]["title"] == title)
    return key


def with_round_corners(picture):
    image = pictures.to_image(picture)
    alpha = Image.new("L", image.size)
    ImageDraw.Draw(alpha).rounded_rectangle((0, 0, image.width - 1, image.height - 1), 24, fill=255)
    image.putalpha(alpha)
    return image


def assert_is_the_nodes_own(result, prompt, source, /, **inputs):
    """`result` is what VicoEdit makes of these inputs here, with the prompt's widgets, but for a GPU's rounding."""
    (editor,) = nodes_of(prompt, "VicoEdit").values()
    widgets = {name: value for name, value in editor.items() if not isinstance(value, list)}
    expected = edit(small_models.miniature(), image=source, **widgets | inputs)[0]
    assert (pictures.to_tensor(result) - expected).norm() < 0.1 * (expected - source).norm()


def as_uploaded(picture):
    return pictures.to_tensor(pictures.to_image(picture))
