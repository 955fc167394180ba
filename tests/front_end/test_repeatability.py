"""The same job gives the same pixels in another process."""

import torch

from tools import pictures
from tools.demo import load_workflow
from tools.server import serve

from .screen import CASE


def test_two_servers_give_the_same_picture_for_the_same_job(server, tmp_path):
    job = load_workflow("miniature")
    job["edit"]["inputs"] |= {
        "prompt": CASE.prompt,
        "keep": CASE.keep,
        "change": CASE.change,
        "steps": 3,
        "preset": "fast",
    }
    with serve(tmp_path) as other:
        other.upload(pictures.to_image(CASE.source), "source.png")
        other.upload(pictures.to_image(CASE.reference), "reference.png")
        here, there = (pictures.to_tensor(host.image(host.run(job)["save"])) for host in (server, other))
    assert torch.equal(here, there)
    assert (here - CASE.source).abs().max() > 0.3
