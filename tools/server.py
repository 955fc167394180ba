"""A real ComfyUI on loopback, in a folder of its own."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests
import torch

from .client import Client
from .client import Workflow as Workflow
from .environment import ROOT, find_host

SHIPPED = {"__init__.py", "pyproject.toml", "nodes", "vico_sampler", "web", "locales", "workflows"}
START_SECONDS = 300


@dataclass
class Server(Client):
    process: subprocess.Popen[bytes]


def copy_part(names: set[str], destination: Path) -> None:
    """Copy these top-level entries of the checkout."""
    shutil.copytree(
        ROOT, destination, ignore=lambda folder, found: set(found) - names if Path(folder) == ROOT else {"__pycache__"}
    )


@contextmanager
def serve(base: Path, *flags: str, with_test_models: bool = True) -> Iterator[Server]:
    """Start the host with the pack in `base`/custom_nodes, unless one is there, and stop it afterwards."""
    if not (base / "custom_nodes").exists():
        copy_part(SHIPPED, base / "custom_nodes" / "vicoedit")
    if with_test_models:
        for name in ("miniature", "studio"):
            shutil.copytree(ROOT / "tests" / name, base / "custom_nodes" / name, dirs_exist_ok=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, str(find_host() / "main.py"), "--listen", "127.0.0.1", "--port", str(port), *flags]
    command += ["--base-directory", str(base), "--database-url", "sqlite:///:memory:", "--disable-api-nodes"]
    command += [] if torch.accelerator.is_available() else ["--cpu"]
    with (log := base / "server.log").open("wb") as output:
        environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}  # the studio imports the miniature
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=base, env=environment)
    server = Server(f"http://127.0.0.1:{port}", process)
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
