"""The presets beside the literal port and the stock sampler, from pictures and words to the decoded picture."""

import copy
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import torch
from comfy_extras.nodes_torch_compile import TorchCompileModel

from vicoedit.vico_sampler.guidance import loss_and_gradient
from vicoedit.vico_sampler.host.models.decoder import Decoder

from ..evaluation import baselines
from ..evaluation.cases import Case
from ..evaluation.models import Models
from ..evaluation.rows import one_node
from ..tables import markdown_table
from .literal import literal_edit
from .setup import build, machine, measure

PRESETS = ("paper", "balanced", "fast")
BASELINE = "literal port"


@torch.inference_mode()
def main(options: Namespace) -> None:
    description, models, case = build(options)
    words = (case.source_prompt, case.prompt, case.keep, case.change)
    runs: dict[str, Callable[[], object]] = {
        f"stock sampler, {baselines.STEPS} steps": partial(baselines.resample, models, case),
        BASELINE: partial(literal_edit, *models, case.source, case.reference, *words),
    }
    runs |= {name: partial(one_node, models, case, preset=name, restore_pixels=True) for name in PRESETS}
    if options.compile:
        compiled = TorchCompileModel.execute(models.model, "inductor")[0]
        runs |= {f"{name}, compiled": partial(runs[name], model=compiled) for name in PRESETS}  # type: ignore[call-arg]
    if options.vram:
        del runs[BASELINE]  # it does not fit
    measured = {name: (measure(run)[0], *measure(run)) for name, run in runs.items()}
    rows = [
        [
            name,
            f"{cold:.1f}",
            f"{warm:.1f}",
            f"{measured[BASELINE][1] / warm:.2f}×" if BASELINE in runs else "",
            f"{peak:.1f}",
        ]
        for name, (cold, warm, peak) in measured.items()
    ]
    print(f"Measured on {description}; {machine()}.\n")
    print(markdown_table(["Run", "Cold, s", "Warm, s", "Against the literal port", "Peak, GiB"], rows))
    if models.vae.vae_dtype != torch.float32:
        print(f"\nThe {models.vae.vae_dtype} decoder gradient is {_gradient_error(models, case):.1%} from float32's.")


def _gradient_error(models: Models, case: Case) -> float:
    exact, latents = copy.copy(models.vae), models.model.model.latent_format
    exact.vae_dtype = torch.float32
    pixels = case.source[:, :256, :256].to(exact.device)
    z = latents.process_in(models.vae.encode(pixels).to(pixels)).flatten(1, -3)
    wanted = 2 * pixels.movedim(-1, 1) - 1
    ours, expected = (
        loss_and_gradient(Decoder(vae, latents), z, wanted, torch.ones_like(wanted))[1] for vae in (models.vae, exact)
    )
    return float((ours - expected).norm() / expected.norm())
