"""The templates in ComfyUI's real front end, in headless Chromium. Screenshots go to output/screenshots."""

import base64
import io
import itertools
import json
import shutil

import pytest
import torch
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from miniature.cases import score
from tools import pictures
from tools.demo import load_workflow
from tools.environment import OUTPUT, ROOT
from tools.evaluation.cases import miniature_case
from tools.server import serve

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium or google-chrome on PATH")

KONTEXT = {"family": "flux1-kontext", "task": "replace", "preset": "balanced", "megapixels": 1, "restore_pixels": True}
ADD = KONTEXT | {"task": "add", "change": "teapot"}
INTENDED = {
    "kontext_replace": KONTEXT | {"keep": "table, wall", "change": "mug, teapot", "strength": 1, "steps": 0, "seed": 0},
    "kontext_add": ADD,
    "kontext_add_in_style": ADD,
    "kontext_fast": KONTEXT | {"preset": "fast"},
    "kontext_preview_mask": KONTEXT,
    "kontext_draft_captions": KONTEXT,
    "qwen_replace": KONTEXT | {"family": "qwen-image-edit"},
    "qwen_2511": KONTEXT | {"family": "qwen-image-edit-2511"},
    "qwen_lightning": KONTEXT | {"family": "qwen-image-edit-lightning", "steps": 0},
    "flux2_klein": KONTEXT | {"family": "flux2-klein"},
    "kontext_separate_nodes": {"steps": 33, "start": 31, "draws": 2, "source_scale": 1.5, "target_scale": 5.5},
    "flowedit_path": {"steps": 28, "start": 24, "draws": 1, "n_min": 0, "source_scale": 1.5, "target_scale": 5.5},
}
CASE = miniature_case(101, 1, "replace")

SWAP_IN_THE_MINIATURE = """(values) => {
  const graph = app.graph, miniature = graph.add(LiteGraph.createNode("VicoMiniatureLoader"));
  miniature.pos = [0, 300];
  for (const node of [...graph.nodes]) {
    const wanted = {...values[""], ...values[node.title]};
    for (const widget of node.widgets ?? []) if (widget.name in wanted) widget.value = wanted[widget.name];
    if (!node.properties.models) continue;
    const slot = miniature.findOutputSlotByType(node.outputs[0].type);
    for (const link of (node.outputs[0].links ?? []).map((id) => graph.links[id])) {
      miniature.connect(slot, graph.getNodeById(link.target_id), link.target_slot);
    }
    graph.remove(node);
  }
}"""
DROP_FILE = """async (encoded) => {
  const dataTransfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  dataTransfer.items.add(new File([bytes], "result.png", {type: "image/png"}));
  app.canvas.canvas.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    base = tmp_path_factory.mktemp("comfyui")
    (settings := base / "user" / "default" / "comfy.settings.json").parent.mkdir(parents=True)
    settings.write_text(json.dumps({"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False}))
    with serve(base) as running:
        for name, picture in {"example": CASE.source, "source": CASE.source, "reference": CASE.reference}.items():
            running.upload(pictures.to_image(picture), f"{name}.png")
        yield running


@pytest.fixture(scope="module")
def page(server):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1800, "height": 1100})
        page.set_default_timeout(180_000)
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.goto(server.url)
        page.wait_for_function("window.app?.extensionManager?.workflow.activeWorkflow")
        yield page
        browser.close()


def open_template(server, page, name):
    template = server.call("GET", f"/api/workflow_templates/vicoedit/{name}.json").json()
    page.evaluate(
        "(template) => app.loadGraphData(template).then(() => app.graph.nodes.forEach((node) => (node.mode = 0)))",
        template,
    )
    return template


def prompt_of(page):
    return page.evaluate("app.graphToPrompt().then((prompt) => prompt.output)")


def test_the_host_offers_every_template(server):
    assert sorted(server.call("GET", "/api/workflow_templates").json()["vicoedit"]) == sorted(INTENDED)


@pytest.mark.parametrize("name", INTENDED)
def test_a_template_opens_whole(server, page, name):
    template = open_template(server, page, name)
    page.screenshot(path=OUTPUT / "screenshots" / f"{name}.png")
    prompt, known = prompt_of(page), server.call("GET", "/object_info").json()
    assert len(prompt) == len(template["nodes"]) - 1  # all but the note
    for node in prompt.values():
        assert set(known[node["class_type"]]["input"]["required"]) <= set(node["inputs"]) | {"compare_view"}
    links = [value for node in prompt.values() for value in node["inputs"].values() if isinstance(value, list)]
    assert len(links) == len(template["links"])
    (editor,) = (node["inputs"] for node in prompt.values() if node["class_type"] in ("VicoEdit", "VicoEditSampler"))
    assert {key: editor[key] for key in INTENDED[name]} == INTENDED[name]

    boxes = dict(page.evaluate("app.graph.nodes.map((node) => [String(node.id), Array.from(node.getBounding())])"))
    assert all(boxes[str(link[1])][0] <= boxes[str(link[3])][0] for link in template["links"])
    for a, b in itertools.combinations(boxes.values(), 2):
        assert any(a[i] + a[i + 2] <= b[i] or b[i] + b[i + 2] <= a[i] for i in (0, 1))
    assert server.call("GET", f"/api/workflow_templates/vicoedit/{name}.jpg").content.startswith(b"\xff\xd8")
    for loader in (node for node in template["nodes"] if "Loader" in node["type"]):
        files = loader["properties"]["models"]
        assert all(file["url"].endswith(file["name"]) for file in files)
        assert all(file["name"].startswith(tuple(map(str, loader["widgets_values"]))) for file in files)


def test_missing_models_are_offered_for_download(server, page):
    open_template(server, page, "qwen_lightning")
    page.get_by_test_id("error-overlay-see-errors").click()
    expect(page.get_by_test_id("missing-model-download")).to_have_count(4, timeout=60_000)
    page.screenshot(path=OUTPUT / "screenshots" / "downloads.png")


def test_vicoedit_shows_only_what_a_first_edit_needs(server, page):
    open_template(server, page, "kontext_replace")
    shown = page.evaluate("app.graph.findNodesByType('VicoEdit')[0].getLayoutWidgets().map((widget) => widget.name)")
    assert shown == [
        "prompt",
        "source_prompt",
        "keep",
        "change",
        "preset",
        "seed",
        "control_after_generate",
        "strength",
    ]


@pytest.mark.parametrize(
    "name", ["kontext_separate_nodes", "flowedit_path", "kontext_preview_mask", "kontext_fast", "qwen_lightning"]
)
def test_a_template_of_each_shape_runs_with_the_miniature(server, page, name):
    open_template(server, page, name)
    page.evaluate(SWAP_IN_THE_MINIATURE, {"": {"megapixels": 0.01, "steps": 2, "start": 2, "family": "auto"}})
    prompt = prompt_of(page)
    outputs = server.run(prompt)
    savers = [key for key, node in prompt.items() if node["class_type"].startswith("Save")]
    frames = [getattr(server.image(outputs[key]), "n_frames", 1) for key in savers]
    assert sorted(frames) == ([1, 3] if name == "flowedit_path" else [1])


def test_a_drafted_answer_is_split_into_the_four_texts(server, page):
    open_template(server, page, "kontext_draft_captions")
    answer = "**SOURCE:** a mug, white\nTARGET: a teapot\n\nKeep: table, wall\nCHANGE: mug, teapot"
    prompt = prompt_of(page)
    (edit,) = (node["inputs"] for node in prompt.values() if node["class_type"] == "VicoEdit")
    job = {}
    for name in ("source_prompt", "prompt", "keep", "change"):
        key = edit[name][0]
        job[key] = prompt[key]
        job[key]["inputs"]["string"] = answer
        job[name] = {"class_type": "PreviewAny", "inputs": {"source": edit[name]}}
    texts = {name: output["text"][0] for name, output in server.run(job).items()}
    assert texts == {
        "source_prompt": "a mug, white",
        "prompt": "a teapot",
        "keep": "table, wall",
        "change": "mug, teapot",
    }


def test_run_gives_the_picture_and_the_saved_png_gives_the_graph_back(server, page):
    open_template(server, page, "kontext_replace")
    words = {name: getattr(CASE, name) for name in ("prompt", "source_prompt", "keep", "change", "seed")}
    page.evaluate(
        SWAP_IN_THE_MINIATURE,
        {"": words | {"megapixels": 0, "preset": "fast"}, "Reference": {"image": "reference.png"}},
    )
    queued = prompt_of(page)
    (save,) = (key for key, node in queued.items() if node["class_type"] == "SaveImage")
    page.get_by_test_id("queue-button").first.click()
    output = page.wait_for_function("(key) => app.nodeOutputs[key]", arg=save).json_value()
    expect(page.get_by_placeholder("report")).to_have_value("Family: flux1-kontext.", timeout=60_000)
    page.screenshot(path=OUTPUT / "screenshots" / "after_run.png")
    png = server.call("GET", "/view", params=output["images"][0]).content
    assert score(CASE.truth, pictures.to_tensor(Image.open(io.BytesIO(png))).movedim(-1, 1))["likeness"] > 0.6
    assert all("report" not in node["inputs"] for node in prompt_of(page).values())

    page.evaluate("app.graph.clear()")
    page.evaluate(DROP_FILE, base64.b64encode(png).decode())
    page.wait_for_function("(count) => app.graph.nodes.length > count", arg=len(queued))
    assert prompt_of(page) == queued


def test_the_host_serves_help_and_translations(server):
    assert (
        server.call("GET", "/extensions/vicoedit/docs/VicoEdit.md").text == (ROOT / "web/docs/VicoEdit.md").read_text()
    )
    assert server.call("GET", "/i18n").json()["zh"]["nodeDefs"]["VicoEdit"]["inputs"]["keep"]["name"] == "保留"


def test_two_servers_give_the_same_picture_for_the_same_job(server, tmp_path):
    job = load_workflow("miniature")
    job["edit"]["inputs"] |= {
        "prompt": CASE.prompt,
        "keep": CASE.keep,
        "change": CASE.change,
        "steps": 2,
        "preset": "fast",
    }
    with serve(tmp_path) as other:
        other.upload(pictures.to_image(CASE.source), "source.png")
        other.upload(pictures.to_image(CASE.reference), "reference.png")
        here, there = (pictures.to_tensor(host.image(host.run(job)["save"])) for host in (server, other))
    assert torch.equal(here, there)
    assert (here - CASE.source).abs().max() > 0.3
