"""The catalogue command, as a user runs it against a real ComfyUI."""

import itertools
import json
import shutil
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from tools import pictures
from tools.catalogue.template import read_template
from tools.demo import load_workflow
from tools.environment import ROOT
from tools.evaluation.cases import miniature_case

CASE = miniature_case(101, 1, "replace")
HEADER = "source,reference,source_prompt,prompt,keep,change,task,mask\n"
SEEDS = itertools.count()  # so that no test is answered from what another left in the server's cache


def row(source="a.png", prompt=CASE.prompt, keep="", change="", mask=""):
    return f'{source},subject.png,,"{prompt}",{keep},{change},replace,{mask}\n'


def small_workflow(**widgets):
    workflow = load_workflow("miniature")
    workflow["edit"]["inputs"] |= {"steps": 3, "preset": "fast", "megapixels": 0, "crop": "off", "seed": next(SEEDS)}
    workflow["edit"]["inputs"] |= widgets
    return workflow


class Shop:
    """A user's folder, and the command run in it."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        self.out = folder / "rows-results"
        self.photo = pictures.to_image(CASE.source).resize((64, 64))
        self.photo.save(folder / "a.png")
        self.photo.resize((80, 64)).save(folder / "a.jpg")
        pictures.to_image(CASE.reference).resize((64, 64)).save(folder / "subject.png")
        self.use(small_workflow())

    def use(self, workflow):
        (self.folder / "workflow.json").write_text(json.dumps(workflow))

    def write(self, *rows):
        (self.folder / "rows.csv").write_text(HEADER + "".join(rows), encoding="utf-8")

    def start(self, *arguments, root=ROOT, flags=()):
        command = [sys.executable, *flags, root / "tools" / "catalogue", *(arguments or ["rows.csv"])]
        command += ["--server", self.url, "--workflow", "workflow.json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.folder, encoding="utf-8", **pipes)

    def run(self, *arguments, status=0, **options):
        return finish(self.start(*arguments, **options), status)

    def results(self, folder="result"):
        return sorted(path.name for path in (self.out / folder).glob("*"))


def finish(process, status):
    output, _ = process.communicate(timeout=240)
    assert process.returncode == status, output
    return output


@pytest.fixture
def shop(server, tmp_path):
    return Shop(tmp_path, server.url)


def test_namesakes_get_results_of_their_own_and_a_report_each(shop):
    (shop.folder / "other").mkdir()
    shop.photo.resize((64, 96)).save(shop.folder / "other" / "a.png")
    shop.photo.save(shop.folder / "茶 100% [1].png")
    shop.write(row("a.png"), row("a.jpg"), row("other\\a.png"), row("茶 100% [1].png"))
    output = shop.run()
    sizes = {"a.jpg": (80, 64), "a.png": (64, 64), "a.png-2": (64, 96), "茶 100% [1].png": (64, 64)}
    for name, size in sizes.items():
        assert f"{name}: saved. Family: flux1-kontext." in output
        assert Image.open(shop.out / "result" / f"{name}.png").size == size
    assert shop.results("mask") == shop.results() == sorted(f"{name}.png" for name in sizes)


def test_a_rerun_redoes_only_what_changed(shop, server):
    shop.write(row("a.png"), row("a.jpg"))
    shop.run()
    jobs = len(server.call("GET", "/history").json())
    assert shop.run().count("already done. Family: flux1-kontext.") == 2
    assert len(server.call("GET", "/history").json()) == jobs

    def redone():
        return [line.split(":")[0] for line in shop.run().splitlines() if ": saved. " in line]

    shop.write(row("a.png", prompt="a red ball"), row("a.jpg"))
    assert redone() == ["a.png"]
    shop.photo.rotate(90).save(shop.folder / "a.jpg")
    assert redone() == ["a.jpg"]
    (shop.out / "mask" / "a.png.png").unlink()
    assert redone() == ["a.png"]
    shop.use(small_workflow(seed=1000))
    assert redone() == ["a.png", "a.jpg"]


def test_failed_rows_say_why_and_the_others_go_on(shop):
    Image.new("L", (64, 64)).save(shop.folder / "black.png")
    (shop.folder / "broken.jpg").write_text("not a picture")
    bad = [row(keep="ball", change="ball"), row("gone.png"), row(mask="black.png"), row("broken.jpg")]
    shop.write(*bad, row("a.jpg"))
    output = shop.run(status=1)
    assert 'line 2). VicoEdit: "ball" is in both keep and change.' in output
    assert "gone.png does not exist" in output
    assert "black.png has no white" in output
    assert "line 5). LoadImage: " in output
    assert "1 of 5 done, 4 failed" in output
    assert shop.results() == ["a.jpg.png"]


@pytest.mark.parametrize("outside", [(0, 0, 0, 255), (255, 255, 255, 0)], ids=["black", "transparent"])
def test_a_mask_confines_the_edit(shop, outside):
    mask = Image.new("RGBA", (64, 64), outside)
    mask.paste("white", (0, 0, 32, 64))
    mask.save(shop.folder / "left.png")
    shop.use(small_workflow(restore_pixels=True, strength=2))
    shop.write(row(mask="left.png"), row())
    shop.run()
    masked, free = (np.array(Image.open(shop.out / "result" / name)) for name in ("a.png.png", "a.png-2.png"))
    source = np.array(shop.photo)
    assert (masked != source)[:, :32].any()
    assert (masked == source)[:, 32:].all()
    assert (free != source)[:, 32:].any()


def test_a_folder_gives_only_its_photographs(shop):
    photos = shop.folder / "rows"
    (photos / "old.png").mkdir(parents=True)
    for name in ("A.PNG", "._A.PNG", "Thumbs.db", "old.png/b.png", "subject.png"):
        shutil.copy(shop.folder / "a.png", photos / name)
    assert "needs --reference and --prompt" in shop.run("rows", status=2)
    shop.run("rows", "--reference", "rows/subject.png", "--prompt", "a red ball", "--task", "add across styles")
    assert shop.results() == ["A.PNG.png"]
    queued = json.loads(Image.open(shop.out / "result" / "A.PNG.png").info["prompt"])["edit"]["inputs"]
    assert (queued["prompt"], queued["source_prompt"], queued["task"]) == ("a red ball", "", "add")


def test_an_export_is_read_by_its_wiring(shop):
    workflow = small_workflow(image=["flip", 0])
    workflow["flip"] = {"class_type": "ImageInvert", "inputs": {"image": ["source", 0]}}
    workflow["compare"] = {"class_type": "PreviewImage", "inputs": {}}  # an invalid preview does not matter
    workflow["save"]["inputs"]["filename_prefix"] = "shop/Teapots"
    numbers = {key: str(number) for number, key in enumerate(workflow)}
    for node in workflow.values():
        for value in node["inputs"].values():
            if isinstance(value, list):
                value[0] = numbers[value[0]]
    shop.use({numbers[key]: node for key, node in workflow.items()})
    shop.write(row("a.jpg"))
    shop.run()
    assert Image.open(shop.out / "teapots" / "a.jpg.png").size == (80, 64)


@pytest.mark.parametrize(
    ("node", "replacement", "message"),
    [
        ("edit", small_workflow(preset="quick")["edit"], "VicoEdit: Value not in list: preset: 'quick'"),
        ("mask", {"class_type": "MaskToImage", "inputs": {"mask": ["edit", 0]}}, "MaskToImage: Return type mismatch"),
        ("model", {"class_type": "NotInstalled", "inputs": {}}, "NotInstalled"),
    ],
)
def test_a_refused_workflow_shows_the_servers_reason(shop, node, replacement, message):
    shop.use(small_workflow() | {node: replacement})
    shop.write(row())
    output = shop.run(status=1)
    assert message in output
    assert "node_errors" not in output
    assert shop.results() == []


def test_jobs_cancelled_in_comfyui_fail_their_rows(shop, server):
    def wait_for(state, jobs):
        deadline = time.monotonic() + 60
        while len(server.call("GET", "/queue").json()[state]) != jobs:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    shop.use(small_workflow(steps=200, preset="paper"))
    shop.write(row())
    wait_for("queue_running", 0)
    running = shop.start()
    wait_for("queue_running", 1)
    pending = shop.start()
    wait_for("queue_pending", 1)
    server.call("POST", "/queue", json={"clear": True})
    assert "removed from ComfyUI's queue" in finish(pending, 1)
    server.call("POST", "/interrupt")
    assert "cancelled in ComfyUI" in finish(running, 1)


def test_a_server_that_is_not_running_is_named(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        shop = Shop(tmp_path, f"127.0.0.1:{closed.getsockname()[1]}")
        shop.write(row())
        assert f"No answer from ComfyUI at http://{shop.url}" in shop.run(status=2)


def test_an_option_for_folders_is_not_ignored_with_a_manifest(shop):
    shop.write(row())
    assert "--keep is for a folder" in shop.run("rows.csv", "--keep", "wall", status=2)


def test_the_published_pack_has_the_command_and_it_imports_no_torch(shop):
    pack = shop.folder / "pack"
    shutil.copytree(ROOT / "tools", pack / "tools")
    subprocess.run(["git", "init", "-q"], cwd=pack, check=True)
    listing = ["git", "ls-files", "--others", "--ignored", "--exclude-from", ROOT / ".comfyignore"]
    for name in subprocess.check_output(listing, cwd=pack, text=True).splitlines():
        (pack / name).unlink()
    shop.write(row())
    output = shop.run(root=pack, flags=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "tools.client" in imported
    assert not imported & {"torch", "comfy", "vico_sampler", "vicoedit"}


def without(key):
    return json.dumps({other: node for other, node in small_workflow().items() if not other.startswith(key)})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ((ROOT / "workflows" / "kontext_replace.json").read_text(encoding="utf-8"), r"API format.*Export \(API\)"),
        ("{", "is not JSON"),
        (without("edit"), "one VicoEdit node, and has 0"),
        (without("reference"), "VicoEdit's reference, and has 0"),
        (without("save"), "Connect a Save Image"),
        (json.dumps(small_workflow()).replace("vicoedit/mask", "other/Result"), "two Save Image nodes"),
    ],
    ids=["saved, not exported", "cut short", "no edit", "no reference", "no saver", "savers alike"],
)
def test_an_unusable_workflow_is_explained(tmp_path, text, message):
    (tmp_path / "mine.json").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=f"mine.json .*{message}"):
        read_template(tmp_path / "mine.json")
