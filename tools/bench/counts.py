"""Model calls, tokens and FLOPs of each preset at full size, without a GPU.

A small model goes through the real node to show which passes are made. Each kind of pass is then counted once on the
full-size architecture, built on the meta device.
"""

import math
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from comfy.ldm.modules.attention import attention_pytorch
from comfy.model_patcher import ModelPatcher
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from vicoedit.vico_sampler.guidance import loss_and_gradient
from vicoedit.vico_sampler.host.hooks.chaining import (
    ATTENTION,
    Attention,
    Block,
    Options,
    around_attention,
    around_block,
    with_forward_hooks,
)
from vicoedit.vico_sampler.host.hooks.concept_stream import ConceptStream, MapRecorder
from vicoedit.vico_sampler.host.hooks.kernels import cudnn_attention
from vicoedit.vico_sampler.host.hooks.reference_cache import ReferenceCache
from vicoedit.vico_sampler.host.models.concepts import Concepts
from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.phrases import Phrases

from .. import random_weights as weights
from ..evaluation.models import Models
from ..evaluation.rows import one_node
from ..tables import markdown_table
from ..weights import FAMILIES
from .setup import GIB, random_case

META = torch.device("meta")
CELLS = 128  # a 1024² picture
PICTURE_TOKENS = 4096
TERA = 1e12


class Subject(NamedTuple):
    kind: str
    config: dict[str, Any]
    narrow: dict[str, Any]
    clip: Callable[[], Any]
    vae: Callable[..., Any]
    text: tuple[int, int, int]  # tokens without and with a reference, and their width


SUBJECTS = {
    "kontext": Subject(
        "Flux", weights.FLUX1,
        {"hidden_size": 128, "num_heads": 1, "depth": 1, "depth_single_blocks": 0, "context_in_dim": 32},
        partial(weights.random_flux_clip, 32, tokens=16), weights.random_flux_vae, (256, 256, 4096),
    ),
    "qwen": Subject(
        "QwenImage", weights.QWEN, {"num_attention_heads": 1, "num_layers": 1, "joint_attention_dim": 32},
        partial(weights.random_qwen_clip, 32), weights.random_qwen_vae, (16, 16 + 1371, 3584),
    ),
}  # fmt: skip


@torch.inference_mode()
def main(options: Namespace) -> None:
    rows, notes = [], []
    for name, subject in SUBJECTS.items():
        model, vae = weights.random_model(subject.kind, subject.config, device=META), subject.vae()
        flops, concept_flops = _pass_flops(model, subject)
        tokens = {"plain": subject.text[0], "cached": subject.text[1], "reference": subject.text[1] + PICTURE_TOKENS}
        per_gradient, totals = _gradient_flops(model, vae), {}
        narrow = Models(
            weights.random_model(subject.kind, subject.config | subject.narrow),
            subject.clip(),
            subject.vae(32),
            FAMILIES[name],
        )
        for preset in ("paper", "balanced", "fast"):
            passes, steps = _passes(narrow, preset)
            gradients = 0 if narrow.family.preset(preset).method.latent_pull else steps
            totals[preset] = gradients * per_gradient + sum(count * flops[kind] for kind, count in passes.items())
            seen = sum(count * (PICTURE_TOKENS + tokens[kind]) for kind, count in passes.items())
            counts = [steps, sum(passes.values()), passes["cached"], gradients]
            ratio = totals["paper"] / totals[preset]
            rows.append(
                [name, preset, *map(str, counts), f"{seen:,}", f"{totals[preset] / TERA:,.0f}", f"{ratio:.1f}×"]
            )
        notes.append(
            f"On {name}, the concept stream adds {concept_flops / flops['plain']:.2%} to the FLOPs of a source pass."
        )
        vae.vae_dtype = torch.bfloat16
        roomy, short = (
            Decoder(vae, model.model.latent_format).fit((CELLS, CELLS), room) / GIB for room in (math.inf, 0)
        )
        notes[-1] += f" In bfloat16, guidance reserves {roomy:.1f} GiB, or {short:.1f} GiB when memory is short."
    header = [
        "Model",
        "Preset",
        "Steps",
        "Model calls",
        "With a cached reference",
        "Gradients",
        "Tokens",
        "TFLOP",
        "Less than paper",
    ]
    print(markdown_table(header, rows), *notes, sep="\n\n")


def _passes(models: Models, preset: str) -> tuple[Counter[str], int]:
    """Which passes a preset makes. The narrow model has one block, so one attention call is one pass."""
    passes: Counter[str] = Counter()
    times = set()

    def note(attention: Attention, q: Tensor, k: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        options = kwargs["transformer_options"]
        with_reference = "reference_image_num_tokens" in options
        passes["cached" if q.shape[2] < k.shape[2] else "reference" if with_reference else "plain"] += 1
        times.add(float(options["sigmas"][0]))
        return attention(q, k, *args, **kwargs)

    around_attention((model := models.model.clone()).model_options["transformer_options"], note)
    one_node(models, random_case(32), model=model, preset=preset)
    return passes, len(times)


def _attend_on_meta(options: Options, *_: Any) -> None:
    """The concepts attend with the host's default kernel, which on a CPU asks the device how much memory it has."""

    def hook(block: Block, args: dict[str, Any]) -> Any:
        override = args["transformer_options"][ATTENTION]
        return block(
            args | {"transformer_options": {ATTENTION: lambda _, *a, **k: override(attention_pytorch, *a, **k)}}
        )

    for key in list(options["patches_replace"]["dit"]):
        around_block(options, key, hook)


def _count(work: Callable[[], object]) -> int:
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def _pass_flops(model: ModelPatcher, subject: Subject) -> tuple[dict[str, int], int]:
    x = torch.empty(1, 16, *[1] * (model.model.latent_format.latent_dimensions - 2), CELLS, CELLS, device=META)
    plain_text, reference_text, width = subject.text

    def forward(hooks: list[Any], tokens: int, **inputs: Any) -> int:
        options = with_forward_hooks({}, hooks)["transformer_options"] | {"uuids": [0]}
        text, t = torch.empty(1, tokens, width, device=META), torch.empty(1, device=META)
        return _count(
            lambda: model.model.apply_model(
                x, t, None, text, None, around_attention(options, cudnn_attention), **inputs
            )
        )

    cache, flops = ReferenceCache(refresh=2), {"plain": forward([], plain_text)}
    flops |= {kind: forward([cache], reference_text, ref_latents=[x]) for kind in ("reference", "cached")}
    concepts = Concepts(Phrases(("a", "b"), ("c", "d"), None), torch.empty(1, 4, width, device=META))
    return flops, forward(
        [MapRecorder(ConceptStream(model, concepts, x.shape[-2:])), _attend_on_meta], plain_text
    ) - flops["plain"]


def _gradient_flops(model: ModelPatcher, vae: Any) -> int:
    """Counted on a small latent and scaled by area, which leaves out most of the decoder's one attention layer."""
    decode, cells = Decoder(vae, model.model.latent_format), 8
    pixels = torch.ones(1, 3, 8 * cells, 8 * cells)
    z = torch.zeros(1, 16, cells, cells)
    step = _count(lambda: loss_and_gradient(decode, z, pixels, pixels)) + _count(lambda: decode(z))  # and one trial
    return step * (CELLS // cells) ** 2
