"""Each node at three sizes and two batch counts, with the time spent outside the transformer set apart."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy_extras.nodes_custom_sampler import RandomNoise, SamplerCustomAdvanced

from vicoedit import nodes
from vicoedit.vico_sampler.host.models.noise_levels import family_sigmas
from vicoedit.vico_sampler.pictures.batches import MEGAPIXEL

from .. import random_weights as weights
from ..evaluation.cases import Case
from ..evaluation.models import Models
from ..evaluation.rows import one_node
from ..host import run_node
from ..tables import markdown_table
from .setup import GPU, build, machine, measure, now

STEPS = 3
SHAPES = [(side, batch) for side in (512, 1024, 2048) for batch in (1, 8)]
NARROW = {"hidden_size": 16, "num_heads": 1, "axes_dim": [4, 6, 6], "depth": 1, "depth_single_blocks": 0}


@torch.inference_mode()
def main(options: Namespace) -> None:
    description, models, case = build(options)
    if not GPU:  # even the miniature's attention would take many minutes at 2048²
        narrow = weights.FLUX1 | NARROW | {"context_in_dim": 64, "vec_in_dim": None}
        description, models = (
            "a one-block transformer with the miniature's VAE",
            models._replace(model=weights.random_model("Flux", narrow)),
        )
    inside: list[float] = []

    def clock(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Any:
        started, output = now(), executor(*args, **kwargs)
        inside.append(now() - started)
        return output

    models.model.add_wrapper(WrappersMP.DIFFUSION_MODEL, clock)
    cells: dict[str, list[str]] = {}
    for side, batch in SHAPES:
        for name, run in _runs(models, case, side, batch).items():
            inside.clear()
            seconds = measure(run)[0]
            cells.setdefault(name, []).append(
                f"{seconds - sum(inside):.2f} + {sum(inside):.1f}" if inside else f"{seconds:.2f}"
            )
    print(f"Seconds for {STEPS} steps, outside + inside the transformer, on {description}; {machine()}.\n")
    print(
        markdown_table(
            ["Node", *(f"{side}² × {batch}" for side, batch in SHAPES)], [[name, *row] for name, row in cells.items()]
        )
    )


def _runs(models: Models, case: Case, side: int, batch: int) -> dict[str, Callable[[], object]]:
    image = torch.rand(batch, side, side, 3)
    latent = {"samples": torch.randn(batch, 16, *[1] * (models.vae.latent_dim - 2), side // 8, side // 8)}
    source, target = models.prompts(case, models.family.source, models.family.replace)
    encode = partial(run_node, nodes.VicoConceptEncode, clip=models.clip, keep=case.keep, change=case.change)
    guide = partial(
        run_node, nodes.VicoDPSGuidance, vae=models.vae, image=image, concepts=encode()[0], strength=0.5 if GPU else 0
    )
    sides = {"model": models.model, **source.named(), **target.named(), "guidance": guide()[0], "draws": 1}
    guider, sigmas = (
        run_node(nodes.VicoEditGuider, **sides).args,
        family_sigmas(models.model, models.family.start, STEPS),
    )
    megapixels = case.source[..., 0].numel() / MEGAPIXEL
    return {
        "VicoEdit": partial(
            one_node, models, case, image=image, megapixels=megapixels, steps=STEPS, preset="fast", restore_pixels=True
        ),
        "VicoEditSampler": partial(run_node, nodes.VicoEditSampler, latent=latent, steps=STEPS, start=0, **sides),
        "VicoEditGuider": partial(SamplerCustomAdvanced.execute, RandomNoise.execute(0)[0], *guider, sigmas, latent),
        "VicoConceptMask": partial(
            run_node,
            nodes.VicoConceptMask,
            model=models.model,
            latent=latent,
            conditioning=source.caption,
            concepts=encode()[0],
        ),
        "VicoConceptEncode": encode,
        "VicoDPSGuidance": guide,
    }
