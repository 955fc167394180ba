"""A client for ComfyUI's HTTP API. It needs neither torch nor ComfyUI."""

import io
import time
from dataclasses import dataclass
from typing import Any

import requests
from PIL import Image

type Workflow = dict[str, dict[str, Any]]  # ComfyUI's API format
POLL_SECONDS = 0.25


@dataclass
class Client:
    """What the server refuses, or fails to run, is a ValueError in the server's own words."""

    url: str

    def call(self, method: str, path: str, **arguments: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False  # a proxy cannot reach our loopback
            response = session.request(method, self.url + path, timeout=60, **arguments)
        if not response.ok:
            raise ValueError(f"ComfyUI refused {path}: {_refusal(response)}")
        return response

    def upload(self, image: Image.Image, name: str) -> str:
        return self.upload_bytes(png_bytes(image), name)

    def upload_bytes(self, content: bytes, name: str) -> str:
        return self.call("POST", "/upload/image", files={"image": (name, content)}).json()["name"]

    def run(self, workflow: Workflow, targets: list[str] | None = None) -> dict[str, Any]:
        """Queue a workflow, wait for it, and give its nodes' outputs. `targets` are the output nodes that must run."""
        queued = self.call("POST", "/prompt", json={"prompt": workflow, "partial_execution_targets": targets}).json()
        job = queued["prompt_id"]
        if targets and queued["node_errors"]:  # the server accepts a job if any one of its outputs is valid
            self._cancel(job)
            raise ValueError(f"ComfyUI refused part of the workflow: {' '.join(_node_faults(queued))}")
        while job in self._unfinished():
            time.sleep(POLL_SECONDS)
        history = self.call("GET", f"/history/{job}").json()
        if job not in history:
            raise ValueError("The job was removed from ComfyUI's queue.")
        for kind, details in history[job]["status"]["messages"]:
            if kind == "execution_error":
                raise ValueError(f"{details['node_type']}: {details['exception_message'].strip()}")
            if kind == "execution_interrupted":
                raise ValueError("The job was cancelled in ComfyUI.")
        return history[job]["outputs"]

    def download(self, file: dict[str, str]) -> bytes:
        return self.call("GET", "/view", params=file).content

    def image(self, output: dict[str, Any]) -> Image.Image:
        return Image.open(io.BytesIO(self.download(output["images"][0])))

    def _cancel(self, job: str) -> None:
        self.call("POST", "/queue", json={"delete": [job]})
        self.call("POST", "/interrupt", json={"prompt_id": job})

    def _unfinished(self) -> list[str]:
        queue = self.call("GET", "/queue").json()
        return [entry[1] for entry in queue["queue_running"] + queue["queue_pending"]]


def png_bytes(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _refusal(response: requests.Response) -> str:
    if '"node_errors"' not in response.text:
        return response.text or f"{response.status_code} {response.reason}"
    answer = response.json()
    return " ".join(_node_faults(answer)) or answer["error"]["message"]


def _node_faults(answer: dict[str, Any]) -> list[str]:
    return [
        f"{node['class_type']}: {fault['message']}: {fault['details']}."
        for node in answer["node_errors"].values()
        for fault in node["errors"]
    ]
