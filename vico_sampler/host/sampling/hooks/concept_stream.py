"""ConceptAttention (Eq. 7 and 8) inside the loaded model: each block is run a second time, on the concepts.

The concepts read the picture's keys and values and write nothing back, so the model's output is unchanged.
"""

import math
from functools import partial
from typing import Any

import comfy.model_management
import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ....method.shares import weighted_shares
from ...models.architectures import model_config
from ...models.checks import UNHOOKABLE, hookable_architecture
from ...models.concepts import Concepts
from .attach import ATTENTION, Attention, Block, Options, around_attention, around_block, token_axis
from .kernels import UNCOMPILED


class ConceptStream:
    """Which concepts to run through which blocks, for latents of one size. `raw` scores them as published."""

    def __init__(
        self, model: ModelPatcher, concepts: Concepts, size: torch.Size, blocks: range | None = None, raw: bool = False
    ) -> None:
        self.architecture = hookable_architecture(model)
        self.transformer = model.get_model_object("diffusion_model")
        depth, _ = self.architecture.blocks(self.transformer)
        scoring = self.architecture.scoring
        first_block = scoring.raw_first_block if raw else scoring.first_block
        self.blocks = range(depth)[first_block:] if blocks is None else blocks
        self.concepts = concepts
        self.size = size
        self.shares = (
            partial(scoring.raw_shares, model_config(model))
            if raw
            else partial(weighted_shares, kept=len(concepts.phrases.keep), standardise=scoring.standardise)
        )
        self.grid = [math.ceil(side / self.architecture.patch_size(self.transformer)) for side in size]


class MapRecorder:
    """A forward hook for one prediction, which takes several passes when conditionings are combined."""

    def __init__(self, stream: ConceptStream) -> None:
        self.stream = stream
        self.passes: list[_Forward] = []

    def __call__(self, options: Options, x: Tensor, inputs: dict[str, Any]) -> None:
        if x.shape[-2:] != self.stream.size:  # an area conditioning sees only a part of the picture
            return
        forward = _Forward(self.stream, inputs)
        self.passes.append(forward)
        for index in range(self.stream.blocks[-1] + 1):
            around_block(options, ("double_block", index), partial(forward.run, index in self.stream.blocks))

    def maps(self, batch: int) -> Tensor:
        """[batch, concepts, rows, columns], averaged over the blocks and passes."""
        scores = [block for forward in self.passes for block in forward.scores]
        if len(scores) < len(self.stream.blocks):
            raise ValueError(UNHOOKABLE)
        return self.stream.shares(torch.cat(scores).unflatten(0, (-1, batch)).unflatten(-1, self.stream.grid))


class _Forward:
    """The concepts' state during one forward pass."""

    def __init__(self, stream: ConceptStream, inputs: dict[str, Any]) -> None:
        self.stream = stream
        self.inputs = inputs
        self.count = stream.concepts.rows.shape[1]
        self.state: dict[str, Any] = {}
        self.picture: list[Tensor] = []  # the current block's image keys, values and attention output
        self.scores: list[Tensor] = []  # for each scored block, [batch, concepts, tokens]

    def run(self, scored: bool, block: Block, args: dict[str, Any]) -> dict[str, Tensor]:
        first = args["txt"].shape[1] if self.stream.architecture.text_first else 0
        tokens = (first, math.prod(self.stream.grid))  # the picture's first and count; the reference's follow
        options = around_attention(dict(args["transformer_options"]), partial(self._record, tokens))
        output = block({**args, "transformer_options": options})
        if not self.picture:
            raise ValueError(UNHOOKABLE)
        self.state = self.state or self._begin(args)
        # Blocks need an image token and overwrite it. Other packs' patches expect a real picture, so they stay out.
        options = {ATTENTION: partial(self._attend, scored)}
        dummy = torch.zeros_like(args["img"][:, :1])
        self.state["txt"] = block({**self.state, "img": dummy, "transformer_options": options, UNCOMPILED: True})["txt"]
        return output

    def _begin(self, args: dict[str, Any]) -> dict[str, Any]:
        architecture, transformer, text = self.stream.architecture, self.stream.transformer, args["txt"]
        rows = comfy.model_management.cast_to_device(self.stream.concepts.rows, text.device, text.dtype)
        rows = architecture.embed(transformer, rows).repeat(len(text), 1, 1)
        if "attn_mask" not in args and self.inputs.get("attention_mask") is not None:
            # Qwen's block keeps the prompt's mask, and so takes only as many rows as the prompt has.
            if self.count > text.shape[1]:
                raise ValueError(
                    "keep and change hold more phrases than the padded prompt has tokens. Name fewer things."
                )
            rows = F.pad(rows, (0, 0, 0, text.shape[1] - self.count))
        state = {"txt": rows, "vec": architecture.modulate(transformer, args["vec"], self.inputs.get("y"))}
        if not architecture.text_first:
            state["pe"] = args["pe"][:, :1]  # the dummy image token's
        elif "pe" in args:
            state["pe"] = self._rotations(args["pe"], rows.shape[1])
        return state

    def _rotations(self, prompts: Tensor, rows: int) -> Tensor:
        """For the concepts' rows and the dummy image token."""
        prompt_rows, from_end = self.stream.architecture.scoring.prompt_rows, self.stream.concepts.from_end
        if prompt_rows is None or from_end is None:
            return prompts[:, :, :1].repeat_interleave(rows + 1, 2)
        # Computed and not looked up, since the block may have been given only a part of the prompt.
        transformer = self.stream.transformer
        ids = torch.zeros(len(prompts), rows + 1, len(transformer.params.axes_dim))
        ids[:, :-1, transformer.params.txt_ids_dims] = prompt_rows - ids.new_tensor(from_end)[:, None]
        return transformer.pe_embedder(ids.to(prompts.device))

    def _record(
        self, tokens: tuple[int, int], attention: Attention, q: Tensor, k: Tensor, v: Tensor, *args: Any, **kw: Any
    ) -> Tensor:
        output = attention(q, k, v, *args, **kw)
        # Here and below, the second attention of an SD3.5 Medium block, over the image alone, is passed by.
        axis = token_axis(kw)
        self.picture = self.picture or [k.narrow(axis, *tokens), v.narrow(axis, *tokens), output.narrow(1, *tokens)]
        return output

    def _attend(
        self,
        scored: bool,
        attention: Attention,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        heads: int,
        mask: Any = None,
        **kw: Any,
    ) -> Tensor:
        if not self.picture:
            return attention(q, k, v, heads, mask, **kw)
        keys, values, picture = self.picture
        self.picture = []
        axis = token_axis(kw)
        before = 0 if self.stream.architecture.text_first else 1  # the dummy image token
        after = q.shape[axis] - self.count - before
        q, k, v = (x.narrow(axis, before, self.count) for x in (q, k, v))
        output = attention(q, torch.cat([k, keys], axis), torch.cat([v, values], axis), heads, **kw)
        if scored:
            self.scores.append(output.float() @ picture.float().mT)
        return F.pad(output, (0, 0, before, after))
