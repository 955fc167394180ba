"""An approximation: between refreshes, the reference's tokens are left out and their keys and values reused."""

import math
from collections import Counter
from typing import Any

import comfy.model_management
import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..models.architectures import find_architecture
from .chaining import Attention, Options, around_attention


class ReferenceCache:
    """A forward hook for one run. Each conditioning has its own entry, since its text shapes the reference's keys."""

    def __init__(self, refresh: int) -> None:
        self.refresh = refresh
        self.passes: Counter[tuple[Any, ...]] = Counter()
        self.stored: dict[tuple[Any, ...], list[tuple[Tensor, Tensor]]] = {}

    def __call__(self, options: Options, x: Tensor, inputs: dict[str, Any]) -> None:
        # Other packs' patches count on the reference's tokens being there, so with them every pass stays exact.
        if not inputs.get("ref_latents") or options.get("patches") or options.get("patches_replace"):
            return
        key = tuple(options["uuids"])
        reusing = self.passes[key] % self.refresh > 0
        self.passes[key] += 1
        if not reusing:
            self.stored[key] = []
        stored = self.stored[key]
        layers = iter(stored)
        tokens = 0  # the reference's, known once the model has embedded its input

        def drop_reference(embedded: dict[str, Any]) -> dict[str, Any]:
            nonlocal tokens
            tokens = sum(embedded["transformer_options"]["reference_image_num_tokens"])
            if not reusing:
                return embedded
            # A fresh tensor, since a slice's strides would cost compiled blocks another graph.
            image = embedded["img"][:, :-tokens].clone(memory_format=torch.contiguous_format)
            return {**embedded, "img": image, "img_ids": embedded["img_ids"][:, :-tokens]}

        def attend(
            attention: Attention, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None = None, **kw: Any
        ) -> Tensor:
            if tokens and reusing:
                keys, values = next(layers)
                k, v = torch.cat([k, keys], 2), torch.cat([v, values], 2)
                mask = None if mask is None else F.pad(mask, (0, tokens))
            elif tokens:
                stored.append((k[:, :, -tokens:].clone(), v[:, :, -tokens:].clone()))
            return attention(q, k, v, heads, mask, **kw)

        options["patches"] = {"post_input": [drop_reference]}
        around_attention(options, attend)


def cache_bytes(model: ModelPatcher, references: list[Tensor]) -> int:
    """The memory that caching these reference latents takes; 0 where the model's blocks cannot be hooked."""
    architecture = find_architecture(model)
    transformer = model.get_model_object("diffusion_model")
    layers = sum(architecture.blocks(transformer)) if architecture else 0
    if not references or not layers:
        return 0
    tokens = sum(len(latent) * math.prod(latent.shape[-2:]) for latent in references) // transformer.patch_size**2
    size = comfy.model_management.dtype_size(model.model.get_dtype_inference())
    return 2 * layers * tokens * transformer.txt_in.out_features * size
