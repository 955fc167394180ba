"""The tokens that really reach a model's blocks, and what they cost."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from vicoedit.vico_sampler.host.models.architectures import model_config
from vicoedit.vico_sampler.host.models.checks import hookable_architecture
from vicoedit.vico_sampler.host.sampling.hooks.attach import Attention, around_attention
from vicoedit.vico_sampler.host.sampling.hooks.kernels import cudnn_attention

from ..random_weights import random_model

META = torch.device("meta")
COUNTED_CELLS = 128
COUNTED_PROMPT = 256


class Call(NamedTuple):
    queries: int  # tokens that are computed
    keys: int  # tokens that they read


def tallying(model: ModelPatcher, attend: bool = True) -> tuple[ModelPatcher, list[Call]]:
    """A clone, and the list that receives what each pass's last block attends with. `attend` off only counts."""
    model, passes = model.clone(), []
    *_, (kind, last) = hookable_architecture(model).block_keys(model.get_model_object("diffusion_model"))

    def note(attention: Attention, q: Tensor, k: Tensor, *args: Any, **kw: Any) -> Tensor:
        options = kw["transformer_options"]
        if kind.startswith(options["block_type"]) and options["block_index"] == last:
            passes.append(Call(q.shape[2], k.shape[2]))
        return attention(q, k, *args, **kw) if attend else q.transpose(1, 2).flatten(2)

    around_attention(model.model_options["transformer_options"], note)
    return model, passes


def flops_of(model: ModelPatcher) -> Callable[[Iterable[Call]], float]:
    """One pass is counted, on a twin with no weights. Its layers cost by the query, and its attention by the pair."""
    model = random_model(type(model.model.model_config).__name__, model_config(model), device=META)
    transformer, architecture = model.get_model_object("diffusion_model"), hookable_architecture(model)
    latents = model.model.latent_format
    frames = [1] * (latents.latent_dimensions - 2)
    x = torch.empty(1, latents.latent_channels, *frames, COUNTED_CELLS, COUNTED_CELLS, device=META)
    text = torch.empty(1, COUNTED_PROMPT, architecture.text_width(model_config(model)), device=META)
    with FlopCounterMode(display=False) as counter:
        model.model.apply_model(x, torch.empty(1, device=META), None, text, None, around_attention({}, cudnn_attention))
    tokens = COUNTED_PROMPT + (COUNTED_CELLS // architecture.patch_size(transformer)) ** 2
    per_pair = 4 * architecture.width(transformer) * len(architecture.block_keys(transformer))
    per_query = counter.get_total_flops() / tokens - per_pair * tokens
    return lambda passes: sum(queries * (per_query + per_pair * keys) for queries, keys in passes)
