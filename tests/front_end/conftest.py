"""One page for this folder. It ends with it, since an idle canvas keeps a core busy."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tools import pictures

from .screen import CASE, Screen

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.fixture(scope="package", autouse=True)
def uploads(server):
    for name, picture in {"example": CASE.source, "source": CASE.source, "reference": CASE.reference}.items():
        server.upload(pictures.to_image(picture), f"{name}.png")


@pytest.fixture(scope="package")
def screen(server, uploads):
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
