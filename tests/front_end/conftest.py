"""One server and one page for this folder. They end with it, since an idle canvas keeps a core busy."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tools import pictures
from tools.server import serve

from .screen import CASE, Screen

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
SETTINGS = {"Comfy.TutorialCompleted": True, "Comfy.Minimap.Visible": False, "LiteGraph.Canvas.MaximumFps": 10}


@pytest.fixture(scope="package")
def base(tmp_path_factory):
    return tmp_path_factory.mktemp("comfyui")


@pytest.fixture(scope="package")
def server(base):
    (settings := base / "user" / "default" / "comfy.settings.json").parent.mkdir(parents=True)
    settings.write_text(json.dumps(SETTINGS))
    with serve(base) as running:
        for name, picture in {"example": CASE.source, "source": CASE.source, "reference": CASE.reference}.items():
            running.upload(pictures.to_image(picture), f"{name}.png")
        yield running


@pytest.fixture(scope="package")
def screen(server):
    if not CHROMIUM:
        pytest.skip("needs chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1600, "height": 900})
        page.set_default_timeout(180_000)
        expect.set_options(timeout=60_000)
        page.route(lambda url: not url.startswith(server.url), lambda route: route.abort())
        page.goto(server.url)
        page.wait_for_function("window.app?.extensionManager?.workflow.activeWorkflow")
        yield Screen(page, server)
        browser.close()
