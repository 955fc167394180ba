"""Model calls, tokens and FLOPs of each preset at full size, without a GPU.

A one-block model goes through the real sampler at 1024², and shows how many tokens reach the blocks in each pass.
What a token costs is counted on the full-size architecture, built on the meta device.
"""

import math
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from comfy.model_patcher import ModelPatcher
from torch.utils.flop_counter import FlopCounterMode

from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.host.models.families import FAMILIES, Family
from vicoedit.vico_sampler.host.models.noise_levels import family_sigmas
from vicoedit.vico_sampler.host.models.prompts import Prompt, PromptEncoder
from vicoedit.vico_sampler.host.sampling.brief import make_brief
from vicoedit.vico_sampler.host.sampling.loading import Run
from vicoedit.vico_sampler.host.sampling.sample import sample_edit
from vicoedit.vico_sampler.method.guidance import loss_and_gradient
from vicoedit.vico_sampler.method.presets import Scale

from .. import random_weights as weights
from ..evaluation import baselines
from ..tables import markdown_table
from ..weights import FAMILIES as FAMILY_NAMES
from .scripted import scripted
from .setup import CAPTIONS, GIB
from .tally import META, Pass, flops_of, tallying

SIDE, CELLS = 1024, 128
SHARES = (0.05, 0.25, 1.0)
CUT_OUT = 0.4  # of a reference's tokens, that its subject touches
TERA = 1e12


class Subject(NamedTuple):
    kind: str
    config: dict[str, Any]
    narrow: dict[str, Any]
    clip: Callable[[], Any]
    vae: Callable[..., Any]


SUBJECTS = {
    "kontext": Subject(
        "Flux", weights.FLUX1,
        {
            "hidden_size": 16, "num_heads": 1, "axes_dim": [4, 6, 6], "depth": 1, "depth_single_blocks": 0,
            "context_in_dim": 32,
        },
        partial(weights.random_flux_clip, 32), weights.random_flux_vae,
    ),
    "qwen": Subject(
        "QwenImage", weights.QWEN,
        {
            "num_attention_heads": 1, "attention_head_dim": 16, "axes_dims_rope": (4, 6, 6), "num_layers": 1,
            "joint_attention_dim": 32,
        },
        partial(weights.random_qwen_clip, 32), weights.random_qwen_vae,
    ),
}  # fmt: skip


@torch.inference_mode()
def main(options: Namespace) -> None:
    rows, notes = [], []
    for name, subject in SUBJECTS.items():
        full, vae = weights.random_model(subject.kind, subject.config, device=META), subject.vae()
        edits, flops = _Edits(subject, FAMILIES[FAMILY_NAMES[name]]), flops_of(full)
        native = edits.native()
        rows.append([name, "native edit", str(len(native)), *[f"{flops(native) / TERA:,.0f}"] * 3, "", "1.00"])
        for preset in ("paper", "exact", "balanced", "fast"):
            runs = [edits.passes(preset, share) for share in SHARES] + [edits.passes(preset, SHARES[1], cut_out=True)]
            gradients = edits.family.paper.steps * _gradient_flops(full, vae) if preset == "paper" else 0
            totals = [flops(passes) + gradients for passes in runs]
            cells = [f"{total / TERA:,.0f}" for total in totals]
            rows.append([name, preset, str(len(runs[1])), *cells, f"{totals[1] / flops(native):.2f}"])
        vae.vae_dtype = torch.bfloat16
        roomy, short = (Decoder(vae, full.model.latent_format).fit((CELLS, CELLS), room) for room in (math.inf, 0))
        notes.append(
            f"On {name} in bfloat16, the decoder's gradient reserves {roomy / GIB:.1f} GiB, "
            f"or {short / GIB:.1f} GiB when memory is short."
        )
    shares = [f"{share:.0%} edited" for share in SHARES]
    header = ["Model", "Run", "Model calls", *shares, "25%, with a cut-out", "25%, in native edits"]
    print("TFLOP:", markdown_table(header, rows), *notes, sep="\n\n")


class _Edits:
    def __init__(self, subject: Subject, family: Family) -> None:
        self.family = family
        self.model = weights.random_model(subject.kind, subject.config | subject.narrow)
        frames = [1] * (self.model.model.latent_format.latent_dimensions - 2)
        self.latent = torch.randn(1, 16, *frames, CELLS, CELLS, generator=torch.Generator().manual_seed(0))
        self.encoder = PromptEncoder(self.model, subject.clip(), family)
        self.source, self.target = self.encoder.source(CAPTIONS[0], family.source), self._target(family.replace)

    def passes(self, preset_name: str, share: float, cut_out: bool = False) -> list[Pass]:
        preset = self.family.preset(preset_name)
        model, passes = tallying(scripted(self.model, share), attend=False)
        outline = (torch.arange(CELLS) < CUT_OUT * CELLS).float().expand(1, 1, CELLS, CELLS)
        outlines = (outline,) if cut_out and preset.effort.skips_tokens else ()
        sigmas = family_sigmas(model, self.family.start, preset.steps)
        brief = make_brief(model, self.source, self.target, None, preset.effort, outlines)
        sample_edit(brief, Run(self.latent, torch.zeros_like(self.latent), sigmas, seed=0))
        return passes

    def native(self) -> list[Pass]:
        """As in the host's templates, whose negative prompt carries the reference too."""
        model, passes = tallying(self.model, attend=False)
        prompt = replace(
            self.target, scale=baselines.NATIVE[1], negative=self.target.reference_negative, reference_negative=None
        )
        baselines.euler(model, prompt, self.latent, self.latent, baselines.native_sigmas(model))
        return passes

    def _target(self, scale: Scale) -> Prompt:
        return self.encoder.target(CAPTIONS[1], scale, [self.latent], [torch.zeros(1, 3, SIDE, SIDE)])


def _gradient_flops(model: ModelPatcher, vae: Any) -> int:
    """Counted on a small latent and scaled by area, which leaves out most of the decoder's one attention layer."""
    decode, cells = Decoder(vae, model.model.latent_format), 8
    z, pixels = torch.zeros(1, 16, cells, cells), torch.ones(1, 3, 8 * cells, 8 * cells)
    with FlopCounterMode(display=False) as counter:
        loss_and_gradient(decode, z, pixels, pixels)
        decode(z)  # one trial of the step
    return counter.get_total_flops() * (CELLS // cells) ** 2
