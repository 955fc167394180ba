"""The presets beside the literal port and the stock sampler, from pictures and words to the decoded picture."""

import copy
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from comfy.patcher_extension import WrapperExecutor, WrappersMP
from comfy_extras.nodes_torch_compile import TorchCompileModel

from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.method.guidance import loss_and_gradient

from ..evaluation import baselines
from ..evaluation.cases import Case
from ..evaluation.models import Models
from ..evaluation.rows import one_node
from ..tables import markdown_table
from .literal import literal_edit
from .scripted import scripted
from .setup import GPU, build, machine, measure, now
from .tally import Call, flops_of, tallying

NATIVE = f"stock sampler, {baselines.STEPS} steps"
LITERAL = "literal port"
SHARE = 0.25


@torch.inference_mode()
def main(options: Namespace) -> None:
    description, models, case = build(options, on_a_cpu="wide")
    if options.model != "miniature":  # random weights find no words, and would change the whole picture
        models = models._replace(model=scripted(models.model, SHARE))
        description += f", with {SHARE:.0%} of the picture edited"
    runs: dict[str, Callable[[Models], object]] = {
        NATIVE: lambda models: baselines.resample(models, case),
        LITERAL: partial(_literal, case=case),
    }
    words = options.model == "miniature"
    runs |= {name: partial(_preset, case=case, name=name, words=words) for name in options.presets}
    if options.vram:
        del runs[LITERAL]  # it does not fit
    flops = flops_of(models.model)
    measured = {name: _measure(run, models) for name, run in runs.items()}
    if options.compile:
        compiled = models._replace(model=TorchCompileModel.execute(models.model, "inductor")[0])
        measured |= {f"{name}, compiled": _measure(runs[name], compiled) for name in options.presets}
    native = measured[NATIVE]
    rows = [
        [
            name,
            f"{each.seconds:.1f}",
            f"{each.in_transformer / each.seconds:.0%}",
            f"{each.seconds / native.seconds:.2f}",
            f"{flops(each.passes) / flops(native.passes):.2f}",
            f"{each.peak:.1f}",
        ]
        for name, each in measured.items()
    ]
    header = ["Run", "Seconds", "In the transformer", "Time, in native edits", "FLOPs, likewise", "Peak, GiB"]
    print(f"Measured on {description}; {machine()}.\n\n{markdown_table(header, rows)}")
    if models.vae.vae_dtype != torch.float32:
        print(f"\nThe {models.vae.vae_dtype} decoder gradient is {_gradient_error(models, case):.1%} from float32's.")


class Measured(NamedTuple):
    seconds: float
    in_transformer: float
    peak: float
    passes: list[Call]


def _measure(run: Callable[[Models], object], models: Models) -> Measured:
    """On a GPU a first run does the counting, whose hook would change the kernel. It also loads, tunes and compiles."""
    (model, passes), spans = tallying(models.model), []
    if GPU:
        run(models._replace(model=model))
        model = models.model.clone()

    def timed(executor: WrapperExecutor, *args: Any, **kwargs: Any) -> Any:
        started = now()
        output = executor(*args, **kwargs)
        spans.append(now() - started)
        return output

    model.add_wrapper(WrappersMP.DIFFUSION_MODEL, timed)
    seconds, peak = measure(lambda: run(models._replace(model=model)))
    return Measured(seconds, sum(spans), peak, passes)


def _literal(models: Models, case: Case) -> object:
    return literal_edit(*models, case.source, case.reference, case.source_prompt, case.prompt, case.keep, case.change)


def _preset(models: Models, case: Case, name: str, words: bool) -> object:
    blank = {} if words or name == "paper" else {"keep": "", "change": ""}
    return one_node(models, case, preset=name, restore_pixels=True, **blank)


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
