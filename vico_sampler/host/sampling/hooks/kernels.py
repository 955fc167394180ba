"""Speed-ups that leave the arithmetic as it is: the attention kernel, and compiled blocks."""

from typing import Any

import comfy.cli_args
import comfy.ldm.modules.attention
import comfy.model_management
import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from torch import Tensor
from torch.fx.experimental import _config as shape_config
from torch.nn.attention import SDPBackend, sdpa_kernel

from ...models.architectures import find_architecture
from .attach import ATTENTION, Attention, Block, BlockKey, ForwardHook, Options, around_attention, around_block

UNCOMPILED = "vicoedit_uncompiled"  # in a block's arguments: too small a call to be worth a graph
HOPPER = 9
CUDNN_FIRST = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def compiled_blocks(model: ModelPatcher) -> ForwardHook | None:
    """If the model came through a compiling node."""
    compiling, architecture = model.model_options.get("torch_compile_kwargs"), find_architecture(model)
    if not (compiling and architecture):
        return None
    return CompiledBlocks(architecture.block_keys(model.get_model_object("diffusion_model")), compiling)


def prefer_cudnn(model: ModelPatcher) -> None:
    """On Hopper cards cuDNN's attention is faster than the host's first choice. A kernel that the user chose stays."""
    options, attention = model.model_options["transformer_options"], comfy.ldm.modules.attention
    chosen = (
        ATTENTION in options
        or comfy.cli_args.args.use_pytorch_cross_attention
        or attention.optimized_attention is not attention.attention_pytorch
    )
    on_nvidia = model.load_device.type == "cuda" and comfy.model_management.is_nvidia()
    if not chosen and on_nvidia and torch.cuda.get_device_capability(model.load_device)[0] == HOPPER:
        around_attention(options, cudnn_attention)


def cudnn_attention(
    attention: Attention, q: Tensor, k: Tensor, v: Tensor, heads: int, mask: Tensor | None = None, *args: Any, **kw: Any
) -> Tensor:
    """The host fixes its kernel order inside its own function, so the plain case is computed here."""
    plain = kw.keys() - {"transformer_options", "_inside_attn_wrapper"} == {"skip_reshape"} and kw["skip_reshape"]
    if mask is not None or args or not plain:
        return attention(q, k, v, heads, mask, *args, **kw)
    with sdpa_kernel(CUDNN_FIRST, set_priority=True):
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)


class CompiledBlocks:
    """Compiles each kind of block around its attention call, which stays eager along with every hook on it.

    So one set of graphs serves both sides, any prompt and any choice of tokens.
    """

    def __init__(self, keys: list[BlockKey], compiling: dict[str, Any]) -> None:
        self.keys = keys
        # The graphs end at attention, and the number of tokens changes from pass to pass.
        settings: dict[str, Any] = compiling | {"fullgraph": False, "dynamic": True}
        self.call = torch.compile(_call, **settings)

    def __call__(self, options: Options, x: Tensor, inputs: dict[str, Any]) -> None:
        for key in self.keys:
            around_block(options, key, self._run)

    def _run(self, block: Block, args: dict[str, Any]) -> dict[str, Tensor]:
        if UNCOMPILED in args:
            return block(args)
        options = args["transformer_options"]
        # Whatever else is in the options changes from call to call, and would be guarded on.
        steady = dict(options) if any(name.startswith("attn") for name in options.get("patches", {})) else {}
        steady[ATTENTION] = _EagerAttention(options)
        # A prompt's length that happens to equal another size must not be compiled in as that size.
        with shape_config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
            return self.call(block, {**args, "transformer_options": steady})


def _call(block: Block, args: dict[str, Any]) -> dict[str, Tensor]:
    return block(args)


class _EagerAttention:
    def __init__(self, options: Options) -> None:
        self.options = options

    @torch.compiler.disable
    def __call__(self, attention: Attention, *args: Any, **kw: Any) -> Tensor:
        kw["transformer_options"] = self.options
        override = self.options.get(ATTENTION)
        return override(attention, *args, **kw) if override else attention(*args, **kw)
