"""A real ComfyUI on loopback, in a folder of its own, and a client for its HTTP API."""

import io
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import requests
import torch
from PIL import Image

from .environment import ROOT, find_host

SHIPPED = {"__init__.py", "pyproject.toml", "nodes", "vico_sampler", "web", "locales", "workflows"}
START_SECONDS = 300
Workflow = dict[str, dict[str, Any]]  # ComfyUI's API format


@dataclass
class Server:
    url: str
    process: subprocess.Popen[bytes]

    def call(self, method: str, path: str, **arguments: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # a proxy cannot reach our loopback
            response = session.request(method, self.url + path, timeout=60, **arguments)
        if not response.ok:
            raise ValueError(f"ComfyUI refused {path}: {response.text}")
        return response

    def upload(self, image: Image.Image, name: str) -> str:
        image.save(buffer := io.BytesIO(), "PNG")
        return self.call("POST", "/upload/image", files={"image": (name, buffer.getvalue())}).json()["name"]

    def run(self, workflow: Workflow) -> dict[str, Any]:
        """Queue a workflow, wait for it, and give its nodes' outputs."""
        job = self.call("POST", "/prompt", json={"prompt": workflow}).json()["prompt_id"]
        while job not in (history := self.call("GET", f"/history/{job}").json()):
            time.sleep(0.25)
        for kind, details in history[job]["status"]["messages"]:
            if kind == "execution_error":
                raise ValueError(f"{details['node_type']}: {details['exception_message'].strip()}")
        return history[job]["outputs"]

    def image(self, output: dict[str, Any]) -> Image.Image:
        return Image.open(io.BytesIO(self.call("GET", "/view", params=output["images"][0]).content))


def copy_part(names: set[str], destination: Path) -> None:
    """Copy these top-level entries of the checkout."""
    shutil.copytree(
        ROOT, destination, ignore=lambda folder, found: set(found) - names if Path(folder) == ROOT else {"__pycache__"}
    )


@contextmanager
def serve(base: Path, *flags: str, with_miniature: bool = True) -> Iterator[Server]:
    """Start the host with the pack in `base`/custom_nodes, unless one is there, and stop it afterwards."""
    if not (base / "custom_nodes").exists():
        copy_part(SHIPPED, base / "custom_nodes" / "vicoedit")
    if with_miniature:
        shutil.copytree(ROOT / "tests" / "miniature", base / "custom_nodes" / "miniature", dirs_exist_ok=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, str(find_host() / "main.py"), "--listen", "127.0.0.1", "--port", str(port), *flags]
    command += ["--base-directory", str(base), "--database-url", "sqlite:///:memory:", "--disable-api-nodes"]
    command += [] if torch.accelerator.is_available() else ["--cpu"]
    with (log := base / "server.log").open("wb") as output:
        server = Server(f"http://127.0.0.1:{port}", subprocess.Popen(command, stdout=output, stderr=output, cwd=base))
    try:
        _wait(server, log)
        yield server
    finally:
        if server.process.poll() is None:
            for child in psutil.Process(server.process.pid).children(recursive=True):  # Windows' venv launcher has one
                child.kill()
            server.process.kill()
        server.process.wait()


def _wait(server: Server, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        try:
            server.call("GET", "/system_stats")
            return
        except requests.ConnectionError:
            time.sleep(0.25)
    raise RuntimeError(f"ComfyUI did not start:\n{log.read_text(errors='replace')[-3000:]}")
