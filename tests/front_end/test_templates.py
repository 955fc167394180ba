"""Every template opens whole and readable, and a template of each shape runs."""

import base64
import io
import itertools
from dataclasses import asdict

import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from tools import pictures
from tools.evaluation.cases import miniature_case
from vicoedit.vico_sampler.method.presets import PRESETS, Effort
from vicoedit.vico_sampler.pictures.sheets import CAPTION, TILE

from .screen import CASE, as_uploaded, assert_is_the_nodes_own, key_of, nodes_of, with_round_corners

KONTEXT = {
    "family": "flux1-kontext",
    "task": "replace",
    "preset": "balanced",
    "megapixels": 1,
    "restore_pixels": True,
    "invert_reference_mask": False,
    "placement": "free",
    "together": False,
    "detail": True,
    "takes": 1,
}
ADD = KONTEXT | {"task": "add", "change": "teapot"}
MUG = "a mug on a wooden table by a brick wall"
SCALES = {"source_scale": 1.5, "target_scale": 5.5}
INTENDED = {
    "kontext_replace": KONTEXT | {"keep": "table, wall", "change": "mug, teapot", "strength": 1, "steps": 0, "seed": 0},
    "kontext_add": ADD,
    "kontext_add_in_style": ADD,
    "kontext_place": ADD | {"placement": "fill"},
    "kontext_two_products": ADD | {"together": True, "change": "teapot, vase", "require_mask": True},
    "kontext_same_kind": KONTEXT | {"prompt": MUG, "source_prompt": MUG},
    "kontext_recolour": KONTEXT | {"change": "mug", "reference": None},
    "kontext_remove": KONTEXT | {"task": "remove", "change": "mug", "reference": None},
    "kontext_fast": KONTEXT | {"preset": "fast"},
    "kontext_preview_mask": KONTEXT | {"require_mask": True},
    "kontext_draft_captions": KONTEXT,
    "qwen_replace": KONTEXT | {"family": "qwen-image-edit"},
    "qwen_2511": KONTEXT | {"family": "qwen-image-edit-2511"},
    "qwen_lightning": KONTEXT | {"family": "qwen-image-edit-lightning", "steps": 0},
    "flux2_klein": KONTEXT | {"family": "flux2-klein"},
    "any_model": KONTEXT | {"family": "auto", "prompt": "", "source_prompt": "", "change": "", "reference": None},
    "kontext_separate_nodes": SCALES | asdict(PRESETS["balanced"].effort) | {"steps": 17, "start": 0},
    "flowedit_path": SCALES | asdict(Effort(draws=1)) | {"steps": 28, "start": 24, "cut_out": None},
}
BOXES = "Object.fromEntries(app.graph.nodes.map((node) => [node.id, Array.from(node.getBounding())]))"
EXPORTED = "(id) => app.graph.getNodeById(id).serialize()"
DROP_FILE = """async (encoded) => {
  const dataTransfer = new DataTransfer();
  const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
  dataTransfer.items.add(new File([bytes], "result.png", {type: "image/png"}));
  app.canvas.canvas.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


def test_the_host_offers_every_template(server):
    assert sorted(server.call("GET", "/api/workflow_templates").json()["vicoedit"]) == sorted(INTENDED)


def words_of(case):
    return {name: getattr(case, name) for name in ("prompt", "source_prompt", "keep", "change", "seed")}


def assert_apart(boxes):
    for (one, a), (other, b) in itertools.combinations(boxes.items(), 2):
        assert any(a[i] + a[i + 2] <= b[i] or b[i] + b[i + 2] <= a[i] for i in (0, 1)), f"{one} overlaps {other}"


@pytest.mark.parametrize("name", INTENDED)
def test_a_template_opens_whole(server, screen, name):
    template = screen.open(name)
    screen.unmute()
    screen.photograph(name)
    prompt = screen.prompt()
    assert len(prompt) == len(template["nodes"]) - 1  # all but the note
    for node_type in {node["class_type"] for node in prompt.values()}:
        required = server.call("GET", f"/object_info/{node_type}").json()[node_type]["input"]["required"]
        for inputs in nodes_of(prompt, node_type).values():
            assert set(required) <= {key.split(".")[0] for key in inputs}  # images.image0 is one of images
    links = [value for node in prompt.values() for value in node["inputs"].values() if isinstance(value, list)]
    assert len(links) == len(template["links"])
    (editor,) = nodes_of(prompt, "VicoEdit", "VicoEditSampler").values()
    assert {key: editor.get(key) for key in INTENDED[name]} == INTENDED[name]

    for node in (node for node in template["nodes"] if node["type"].startswith("Vico")):
        exported = screen.page.evaluate(EXPORTED, node["id"])
        assert node["widgets_values"] == exported["widgets_values"]
        for side in ("inputs", "outputs"):
            assert [slot["name"] for slot in node[side]] == [slot["name"] for slot in exported[side]]

    drawn = screen.drawn_text()
    assert {"Before and after", "randomize"} <= set(drawn)
    assert not any("2.0 only" in text for text in drawn)
    assert screen.page.evaluate("app.canvas.ds.scale") >= 0.8
    boxes = screen.page.evaluate(BOXES)
    assert all(boxes[str(link[1])][0] <= boxes[str(link[3])][0] for link in template["links"])
    assert_apart(boxes)
    assert server.call("GET", f"/api/workflow_templates/vicoedit/{name}.jpg").content.startswith(b"\xff\xd8")
    for loader in (node for node in template["nodes"] if "Loader" in node["type"]):
        files = loader["properties"]["models"]
        assert all(file["url"].endswith(file["name"]) for file in files)
        assert all(file["name"].startswith(tuple(map(str, loader["widgets_values"]))) for file in files)


def test_the_separate_nodes_skip_the_ground_of_the_picture_that_they_encode(screen):
    screen.open("kontext_separate_nodes")
    prompt = screen.prompt()
    (sampler,) = nodes_of(prompt, "VicoEditSampler").values()
    (reference,) = nodes_of(prompt, "ReferenceLatent").values()
    assert sampler["cut_out"] == prompt[reference["latent"][0]]["inputs"]["pixels"]


def test_missing_models_are_offered_for_download(screen):
    screen.open("qwen_lightning")
    screen.page.get_by_test_id("error-overlay-see-errors").click()
    expect(screen.page.get_by_test_id("missing-model-download")).to_have_count(4)
    screen.photograph("downloads")
    screen.configure("Comfy.RightSidePanel.IsOpen", False)


@pytest.mark.parametrize(
    "name", ["kontext_separate_nodes", "flowedit_path", "kontext_preview_mask", "kontext_fast", "qwen_lightning"]
)
def test_a_template_of_each_shape_runs_with_the_miniature(server, screen, name):
    screen.open_with_miniature(name)
    screen.unmute()
    prompt = screen.prompt()
    outputs = server.run(prompt)
    saved = [server.image(outputs[key]) for key in nodes_of(prompt, "SaveImage", "SaveAnimatedWEBP")]
    assert sorted(getattr(image, "n_frames", 1) for image in saved) == ([1, 3] if name == "flowedit_path" else [1])
    (result,) = (image for image in saved if image.format == "PNG")
    pair = server.image(outputs[key_of(prompt, "Before and after")])
    before, after = (pair.crop((x, 0, x + result.width, pair.height)).tobytes() for x in (0, result.width))
    assert before != after == result.tobytes()


@pytest.mark.parametrize(("name", "reports"), [("kontext_preview_mask", 2), ("kontext_separate_nodes", 3)])
def test_reports_and_previews_have_room(server, screen, name, reports):
    screen.open_with_miniature(name, seed=4, threshold=0.3)
    screen.set("Photograph", image=server.upload(with_round_corners(CASE.source), "round.png"))
    screen.unmute()
    assert not screen.run()
    expect(screen.page.get_by_placeholder("report")).to_have_count(reports)
    screen.photograph(f"{name}_after_run")
    assert_apart(screen.page.evaluate(BOXES))


def test_run_gives_the_picture_and_the_saved_png_gives_the_graph_back(server, screen):
    screen.open_with_miniature("kontext_replace", **words_of(CASE), megapixels=0)
    screen.set("Reference", image="reference.png")
    page, queued = screen.page, screen.prompt()
    (save,) = nodes_of(queued, "SaveImage")
    assert not screen.run()
    output = page.wait_for_function("(key) => app.nodeOutputs[key]", arg=save).json_value()
    png = server.call("GET", "/view", params=output["images"][0]).content
    source, reference = as_uploaded(CASE.source), as_uploaded(CASE.reference)
    assert_is_the_nodes_own(Image.open(io.BytesIO(png)), queued, source, reference=reference)
    screen.photograph("after_run")
    (following,) = nodes_of(screen.prompt(), "VicoEdit").values()
    assert following["seed"] != CASE.seed  # or a second Run would do nothing

    page.evaluate("app.graph.clear()")
    page.evaluate(DROP_FILE, base64.b64encode(png).decode())
    page.wait_for_function("(count) => app.graph.nodes.length > count", arg=len(queued))
    assert screen.prompt() == queued


def painted(picture, mask):
    """As the mask editor saves it."""
    image = pictures.to_image(picture)
    image.putalpha(Image.fromarray((255 - 179 * mask[0, 0]).byte().numpy()))
    return image


def run_job(screen, name, widgets, loaded):
    """Loads each titled picture and presses Run. Gives the prompt, the result and the preview sheet."""
    screen.open_with_miniature(name, **widgets, preset="fast", megapixels=0.035)
    for title, image in loaded.items():
        screen.set(title, image=screen.server.upload(image, f"{name} {title}.png"))
        screen.page.evaluate("(title) => app.graph.findNodeByTitle(title).widgets[0].callback()", title)  # shows it
    prompt = screen.prompt()
    assert not screen.run()
    keys = (*nodes_of(prompt, "SaveImage"), key_of(prompt, "What the model saw"))
    outputs = [screen.page.wait_for_function("(key) => app.nodeOutputs[key]", arg=key).json_value() for key in keys]
    screen.page.wait_for_function("(keys) => keys.every((key) => app.graph.getNodeById(key).imgs)", arg=keys)
    screen.drawn_text()  # a node grows to hold its picture when it is next drawn
    screen.photograph(f"{name}_after_run")
    assert_apart(screen.page.evaluate(BOXES))
    return prompt, *map(screen.server.image, outputs)


def test_the_placing_template_fills_the_painted_place(screen):
    case = miniature_case(101, 0, "add")
    place, outline = case.place().mask((192, 192)), case.new_outline().round()
    loaded = {"Photograph": painted(case.source, place), "Reference": painted(case.reference, outline)}
    prompt, result, _ = run_job(screen, "kontext_place", words_of(case), loaded)
    inputs = {
        "placement": "fill",
        "mask": place[0],
        "reference": as_uploaded(case.reference),
        "reference_mask": outline[0],
    }
    assert_is_the_nodes_own(result, prompt, as_uploaded(case.source), **inputs)


def test_the_template_for_any_model_brings_the_reference_through_its_conditionings(screen):
    captions = {"Caption of the photograph": CASE.source_prompt, "Caption of the finished picture": CASE.prompt}
    screen.open_with_miniature("any_model", preset="fast", megapixels=0.035, seed=CASE.seed)
    screen.set("Reference", image="reference.png")
    screen.page.evaluate("app.graph.findNodeByTitle('Reference').widgets[0].callback()")  # shows it
    for title, text in captions.items():
        screen.set(title, text=text)
    (save,) = nodes_of(prompt := screen.prompt(), "SaveImage")
    assert not screen.run()
    output = screen.page.wait_for_function("(key) => app.nodeOutputs[key]", arg=save).json_value()
    expect(screen.page.get_by_placeholder("report")).to_have_count(2)
    screen.photograph("any_model_after_run")
    assert_apart(screen.page.evaluate(BOXES))
    inputs = {"source_prompt": CASE.source_prompt, "prompt": CASE.prompt, "reference": as_uploaded(CASE.reference)}
    assert_is_the_nodes_own(screen.server.image(output), prompt, as_uploaded(CASE.source), **inputs)


def test_the_removing_template_needs_no_mask(screen):
    case = miniature_case(101, 4, "remove")
    prompt, result, _ = run_job(
        screen, "kontext_remove", words_of(case), {"Photograph": pictures.to_image(case.source)}
    )
    assert_is_the_nodes_own(result, prompt, as_uploaded(case.source), task="remove")


def test_two_products_of_unlike_pictures_arrive_whole_and_in_order(screen):
    """A painted square picture, and a tall cut-out whose ends a bare batch would crop."""
    case = miniature_case(101, 0, "add")
    photograph = pictures.to_image(case.source).resize((384, 192))
    places = Image.new("L", photograph.size, 255)
    for left in (40, 240):
        ImageDraw.Draw(places).rectangle((left, 64, left + 104, 176), fill=76)
    photograph.putalpha(places)
    tall = Image.new("RGBA", (100, 260))
    ImageDraw.Draw(tall).rectangle((10, 10, 89, 249), fill="red")
    loaded = {
        "Photograph": photograph,
        "Left product": painted(case.reference, case.new_outline()),
        "Right product": tall,
    }
    words = {"prompt": f"{case.prompt}\na box on {case.source_prompt}", "change": f"{case.change}, box", "steps": 0}
    _, result, sheet = run_job(screen, "kontext_two_products", words_of(case) | words, loaded)

    assert sheet.height == 2 * (TILE + CAPTION)
    first, second = (sheet.crop((2 * TILE, y - TILE, 3 * TILE, y)) for y in (TILE + CAPTION, sheet.height))
    assert min(first.getpixel((2, 2))) > 250  # cut out
    left, top, right, bottom = second.getchannel("G").point(lambda green: green < 128).getbbox()
    assert (bottom - top) / (right - left) == pytest.approx(3, rel=0.05)
    (pixels,) = pictures.to_tensor(result)
    red = (pixels[..., 0] > 0.8) & (pixels[..., 1:].amax(-1) < 0.25)
    assert red[:, 192:].sum() > 500 + red[:, :192].sum()
