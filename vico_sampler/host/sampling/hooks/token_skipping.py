"""An approximation: each block is given only the tokens that a pass needs, at their true positions.

The picture's other tokens are left out. So are the references', whose keys and values come from an earlier pass.
Tokens are picked and put back block by block, so whatever acts between the blocks, as a ControlNet does, sees them all.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ....method.filters import resize
from ...models.checks import hookable_architecture
from .attach import Attention, Block, BlockKey, ForwardHook, Options, around_attention, around_block, token_axis

LIVE_PROMPT = 128  # where a prompt holds the reference, only its last rows are the caption


@dataclass
class _Store:
    """Of one conditioning, since its text shapes the references' keys."""

    whole_passes: int = 0
    keys_and_values: dict[BlockKey, list[Tensor]] = field(default_factory=dict)


class TokenSkipper:
    """Makes one side's forward hooks for one run."""

    def __init__(self, model: ModelPatcher, refresh: int, blocks: int, outlines: Sequence[Tensor] = ()) -> None:
        """Only the last `blocks` skip more than the blank ground beyond the references' `outlines`."""
        self.architecture, transformer = hookable_architecture(model), model.get_model_object("diffusion_model")
        self.patch = self.architecture.patch_size(transformer)
        self.keys = self.architecture.block_keys(transformer)
        self.refresh = refresh
        self.first_skipping = len(self.keys) - blocks
        self.outlines = outlines
        self.stores: dict[Hashable, _Store] = {}

    def hook(self, cells: Tensor | None, perturbed: bool = False) -> ForwardHook:
        """For a pass over `cells`, or the whole picture. A pass that a CFG patch has `perturbed` stores nothing."""
        return partial(self._attach, cells, perturbed)

    def _attach(self, cells: Tensor | None, perturbed: bool, options: Options, x: Tensor, inputs: Options) -> None:
        latents = inputs.get("ref_latents") or []
        picture, edit = (tokens_touching(mask, x, self.patch) for mask in (None, cells))
        references = reference_tokens(latents, self.outlines, self.patch)
        # A padded prompt's mask stays with the block, and fixes the prompt's length.
        reuses_prompt = self.architecture.prompt_holds_reference and inputs.get("attention_mask") is None

        def cut(*wanted: Tensor) -> _Cut:
            rows = torch.cat(wanted).nonzero()[:, 0].to(x.device)
            return _Cut(rows, len(picture) + len(references), self.architecture.text_first, reuses_prompt)

        whole, store = cut(picture, references), self.stores.setdefault(tuple(options["uuids"]), _Store())
        skipping: Callable[[BlockKey, Block, Options], dict[str, Tensor]]
        if not latents:
            skipping = cut(edit).run
        elif store.keys_and_values and (cells is not None or store.whole_passes % self.refresh):
            # Blocks may tell the references by their place in the sequence, so they are never live in a cut picture.
            skipping = partial(cut(edit).run_reusing, store)
        else:
            skipping = whole.run if perturbed else partial(whole.run_storing, store, int(references.sum()))
        store.whole_passes += cells is None and not perturbed
        for index, key in enumerate(self.keys):
            around_block(options, key, partial(skipping if index >= self.first_skipping else whole.run, key))


def tokens_touching(mask: Tensor | None, latent: Tensor, patch: int) -> Tensor:
    """Whether each of the latent's tokens touches `mask`, which has any size. Without one, all do."""
    size = latent.shape[-2:]
    cells = torch.ones(1, 1, *size) if mask is None else resize(mask.cpu(), size, "area")
    return F.max_pool2d(cells, patch, ceil_mode=True).flatten() > 0


def reference_tokens(latents: Sequence[Tensor], outlines: Sequence[Tensor], patch: int) -> Tensor:
    each = (tokens_touching(outline, z, patch) for outline, z in zip_longest(outlines[: len(latents)], latents))
    return torch.cat([torch.ones(0, dtype=torch.bool), *each])


def reused_rows(prompt: Tensor) -> int:
    """Of a prompt that holds the reference: how many of its first rows are stored with it."""
    return max(0, prompt.shape[1] - LIVE_PROMPT)


@dataclass(frozen=True)
class _Cut:
    """Runs a block on some `rows` of the image tokens, which are the picture's and then the references'."""

    rows: Tensor
    total: int
    text_first: bool
    reuses_prompt: bool

    def run(self, key: BlockKey, block: Block, args: Options, first_text: int = 0) -> dict[str, Tensor]:
        if len(self.rows) == self.total:
            return block(args)
        joined = "txt" not in args  # a single block's `img` begins with the prompt
        text = args["img"].shape[1] - self.total if joined else args["txt"].shape[1]
        sequence = torch.cat([torch.arange(first_text, text, device=self.rows.device), text + self.rows])
        rows = sequence if joined else self.rows
        picked = {"img": args["img"].index_select(1, rows)}
        if "pe" in args:
            picked["pe"] = args["pe"].index_select(2, sequence) if self.text_first else args["pe"][:, rows]
        if first_text:
            picked["txt"] = args["txt"][:, first_text:].clone()
        output = block(args | picked)
        if first_text:
            output["txt"] = torch.cat([args["txt"][:, :first_text], output["txt"]], 1)
        return output | {"img": args["img"].index_copy_(1, rows, output["img"])}

    def run_storing(self, store: _Store, count: int, key: BlockKey, block: Block, args: Options) -> dict[str, Tensor]:
        """The last `count` rows are the references'."""

        def attend(attention: Attention, q: Tensor, k: Tensor, v: Tensor, *rest: Any, **kw: Any) -> Tensor:
            axis = token_axis(kw)
            text, image_end = (0, k.shape[axis]) if self.text_first else (len(self.rows), len(self.rows))
            spans = (text, self._reused_rows(args)), (image_end - count, count)
            store.keys_and_values[key] = [torch.cat([x.narrow(axis, *span) for span in spans], axis) for x in (k, v)]
            return attention(q, k, v, *rest, **kw)

        return self.run(key, block, _attending(args, attend))

    def run_reusing(self, store: _Store, key: BlockKey, block: Block, args: Options) -> dict[str, Tensor]:
        keys, values = store.keys_and_values[key]

        def attend(
            attention: Attention, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Any = None, **kw: Any
        ) -> Tensor:
            axis = token_axis(kw)
            mask = None if mask is None else F.pad(mask, (0, keys.shape[axis]))
            return attention(q, torch.cat([k, keys], axis), torch.cat([v, values], axis), heads, mask, **kw)

        return self.run(key, block, _attending(args, attend), self._reused_rows(args))

    def _reused_rows(self, args: Options) -> int:
        return reused_rows(args["txt"]) if self.reuses_prompt else 0


def _attending(args: Options, hook: Callable[..., Tensor]) -> Options:
    return args | {"transformer_options": around_attention(dict(args["transformer_options"]), hook)}
