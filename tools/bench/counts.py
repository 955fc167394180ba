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
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.host.models.families import FAMILIES
from vicoedit.vico_sampler.host.models.prompts import Prompt, PromptEncoder
from vicoedit.vico_sampler.host.pipeline.recipes import Pass, detail, first_passes
from vicoedit.vico_sampler.host.pipeline.request import Models, Request, Settings, make_request
from vicoedit.vico_sampler.host.sampling.brief import make_brief
from vicoedit.vico_sampler.host.sampling.loading import Run
from vicoedit.vico_sampler.host.sampling.sample import sample_edit
from vicoedit.vico_sampler.method.guidance import loss_and_gradient
from vicoedit.vico_sampler.method.presets import Scale
from vicoedit.vico_sampler.pictures.framing import Box
from vicoedit.vico_sampler.pictures.job import read_job, read_references

from .. import random_weights as weights
from ..evaluation import baselines
from ..tables import markdown_table
from ..weights import FAMILIES as FAMILY_NAMES
from .scripted import scripted
from .setup import CAPTIONS, GIB
from .tally import META, Call, flops_of, tallying

SIDE, CELLS = 1024, 128
PHOTOGRAPH = 3464  # pixels a side: 12 megapixels
QUARTER = 0.25
SHARES = (0.05, QUARTER, 1.0)
CUT_OUT = 0.4  # of a reference's tokens, that its subject touches
TERA = 1e12


class Bench(NamedTuple):
    kind: str
    config: dict[str, Any]
    narrow: dict[str, Any]
    clip: Callable[[], Any]
    vae: Callable[..., Any]


BENCHES = {
    "kontext": Bench(
        "Flux", weights.FLUX1,
        {
            "hidden_size": 16, "num_heads": 1, "axes_dim": [4, 6, 6], "depth": 1, "depth_single_blocks": 0,
            "context_in_dim": 32,
        },
        partial(weights.random_flux_clip, 32), weights.random_flux_vae,
    ),
    "qwen": Bench(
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
    for name, bench in BENCHES.items():
        full, vae = weights.random_model(bench.kind, bench.config, device=META), bench.vae()
        edits, flops = _Edits(bench, FAMILY_NAMES[name], vae), flops_of(full)
        native = flops(calls := edits.native())
        rows.append([name, "native edit", str(len(calls)), *[f"{native / TERA:,.0f}"] * 3, "", "", "1.00", "1.00"])
        for preset in ("paper", "exact", "balanced", "fast"):
            runs = [edits.first(preset, share) for share in SHARES] + [edits.first(preset, QUARTER, cut_out=True)]
            gradients = edits.family.paper.steps * _gradient_flops(full, vae) if preset == "paper" else 0
            totals = [flops(calls) + gradients for calls in runs] + [flops(edits.detail(preset))]
            cells = [f"{total / TERA:,.0f}" for total in totals]
            ratios = [f"{total / native:.2f}" for total in (totals[1], totals[1] + totals[-1])]
            rows.append([name, preset, str(len(runs[1])), *cells, *ratios])
        vae.vae_dtype = torch.bfloat16
        roomy, short = (Decoder(vae, full.model.latent_format).fit((CELLS, CELLS), room) for room in (math.inf, 0))
        notes.append(
            f"On {name} in bfloat16, the decoder's gradient reserves {roomy / GIB:.1f} GiB, "
            f"or {short / GIB:.1f} GiB when memory is short."
        )
    shares = [f"{share:.0%} edited" for share in SHARES]
    header = [
        "Model",
        "Run",
        "Model calls",
        *shares,
        "25%, with a cut-out",
        "Detail pass",
        "25%, in native edits",
        "With the detail pass",
    ]
    print("TFLOP:", markdown_table(header, rows), *notes, sep="\n\n")


class _Edits:
    def __init__(self, bench: Bench, family: str, vae: Any) -> None:
        self.family_name, self.family = family, FAMILIES[family]
        self.model = weights.random_model(bench.kind, bench.config | bench.narrow)
        self.models = Models(self.model, bench.clip(), vae)
        frames = [1] * (self.model.model.latent_format.latent_dimensions - 2)
        self.latent = torch.randn(1, 16, *frames, CELLS, CELLS, generator=torch.Generator().manual_seed(0))
        self.encoder = PromptEncoder(self.model, self.models.clip, self.family)
        reference = read_references({"reference": (torch.ones(1, SIDE, SIDE, 3), None)}, invert=False)
        self.job = read_job(torch.ones(1, PHOTOGRAPH, PHOTOGRAPH, 3), None, reference)

    def first(self, preset: str, share: float, cut_out: bool = False) -> list[Call]:
        (each,) = first_passes(self._request(preset))
        outline = (torch.arange(CELLS) < CUT_OUT * CELLS).float().expand(1, 1, CELLS, CELLS)
        return self._calls(each, share, (outline,) if cut_out and each.effort.skips_tokens else ())

    def detail(self, preset: str) -> list[Call]:
        """After a first pass that changed a quarter of the photograph."""
        request, near, far = self._request(preset), PHOTOGRAPH // 4, 3 * PHOTOGRAPH // 4
        if not request.preset.detail_steps:
            return []
        changed = Box(near, far, near, far).mask(self.job.size)
        each = detail(request, first_passes(request)[0], changed, changed, self.job.images)
        assert each is not None
        return self._calls(each, float(each.shot.scene.frame.mask(changed).mean()))

    def native(self) -> list[Call]:
        """As in the host's templates, whose negative prompt carries the reference too."""
        (model, calls), target = tallying(self.model, attend=False), self._target(self.family.replace)
        prompt = replace(target, scale=baselines.NATIVE[1], negative=target.reference_negative, reference_negative=None)
        baselines.euler(model, prompt, self.latent, self.latent, baselines.native_sigmas(model))
        return calls

    def _request(self, preset: str) -> Request:
        settings = Settings(source_prompt=CAPTIONS[0], prompt=CAPTIONS[1], preset=preset, family=self.family_name)
        return make_request(self.models, self.job, settings)

    def _calls(self, each: Pass[Any], share: float, outlines: tuple[Tensor, ...] = ()) -> list[Call]:
        model, calls = tallying(scripted(self.model, share), attend=False)
        source, target = self.encoder.source(*each.source), self._target(each.target.scale)
        brief = make_brief(model, source, target, None, each.effort, outlines)
        sample_edit(brief, Run(self.latent, torch.zeros_like(self.latent), each.sigmas, seed=0))
        return calls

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
