"""Each feature through its node on a small and a large photograph, without the time that the VAE takes."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch import Tensor

from miniature.load import load_vae
from studio.ideal import EMPTY_WORD
from studio.photographs import Pair, load_pair
from vicoedit.nodes import VicoReference, VicoRestore
from vicoedit.vico_sampler.pictures.framing import plan_frame

from ..evaluation.studio import WORDS, ideal_edit
from ..host import run_node
from ..tables import markdown_table
from .pictures import REPEATS, SIZES
from .setup import machine, measure, now

MEGAPIXELS = 0.25


@torch.inference_mode()
def main(_: Namespace) -> None:
    vae = load_vae()
    inside: list[float] = []

    def clocked(work: Callable[..., Tensor], *arguments: Any) -> Tensor:
        started, output = now(), work(*arguments)
        inside.append(now() - started)
        return output

    def outside_the_vae(run: Callable[[], object]) -> float:
        inside.clear()
        return measure(run)[0] - sum(inside)

    vae.encode, vae.decode = partial(clocked, vae.encode), partial(clocked, vae.decode)
    seconds: dict[str, list[str]] = {}
    for size in SIZES.values():
        for name, run in _runs(vae, load_pair("old-shadow"), size).items():
            seconds.setdefault(name, []).append(f"{median(outside_the_vae(run) for _ in range(REPEATS)):.1f}")
    print(f"Median seconds outside the VAE, on the studio's ideal editor at {MEGAPIXELS} megapixels; {machine()}.\n")
    print(markdown_table(["Run", *SIZES], [[name, *row] for name, row in seconds.items()]))


def _runs(vae: Any, pair: Pair, size: tuple[int, int]) -> dict[str, Callable[[], object]]:
    large = pair.resized(size)
    image, reference = (x.movedim(1, -1).contiguous() for x in (large.before, large.after))
    old, new = large.old[0], large.new[0]
    native = pair.resized(plan_frame(size, None, 1, 16).size).after.movedim(1, -1)
    edit = partial(ideal_edit, vae, pair, MEGAPIXELS, image=image, reference=reference, preset="fast")
    return {
        "VicoEdit": partial(edit, **WORDS),
        "detail": partial(edit, detail=True, **WORDS),
        "2 takes": partial(edit, takes=2, **WORDS),
        "fill": partial(edit, placement="fill", mask=new, reference_mask=new),
        "remove": partial(edit, task="remove", mask=old, reference=None, prompt=EMPTY_WORD, source_prompt="a product"),
        "2 regions": partial(edit, mask=torch.cat([old, new.flip(-1)]), together=True),
        "VicoReference": partial(run_node, VicoReference, reference=reference, reference_mask=new),
        "VicoRestore, from 1 MP": partial(run_node, VicoRestore, source=image, edited=native),
        "VicoRestore, from full size": partial(run_node, VicoRestore, source=image, edited=reference),
    }
