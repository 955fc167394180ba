"""Chaining onto the host's hooks without displacing anyone else's."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import comfy.patcher_extension
from comfy.patcher_extension import WrapperExecutor, WrappersMP, copy_nested_dicts
from torch import Tensor

type Options = dict[str, Any]
type Block = Callable[[dict[str, Any]], dict[str, Tensor]]
type BlockKey = tuple[str, int]
type Attention = Callable[..., Tensor]
type ForwardHook = Callable[[Options, Tensor, dict[str, Any]], None]  # (transformer options, latent, other inputs)

ATTENTION = "optimized_attention_override"


def with_wrapper(model_options: Options, kind: str, wrapper: Callable[..., Any]) -> Options:
    options = copy_nested_dicts(model_options)
    comfy.patcher_extension.add_wrapper_with_key(kind, "vicoedit", wrapper, options, is_model_options=True)
    return options


def with_forward_hooks(model_options: Options, hooks: Iterable[ForwardHook]) -> Options:
    """Before each forward pass, let every hook in turn change a private copy of the transformer options."""

    def wrapper(
        executor: WrapperExecutor, x: Tensor, t: Tensor, concat: Any, text: Any, control: Any, options: Options,
        *args: Any, **inputs: Any,
    ) -> Tensor:  # fmt: skip
        options = copy_nested_dicts(options)
        for hook in hooks:
            hook(options, x, inputs)
        return executor(x, t, concat, text, control, options, *args, **inputs)

    return with_wrapper(model_options, WrappersMP.APPLY_MODEL, wrapper)


def around_block(options: Options, key: BlockKey, hook: Callable[[Block, dict[str, Any]], Any]) -> None:
    """Call `hook(block, args)` in place of a block, inside any replacement that is already there."""
    replacements = options.setdefault("patches_replace", {}).setdefault("dit", {})
    outer = replacements.get(key)

    def replacement(args: dict[str, Any], extra: dict[str, Any]) -> Any:
        block = partial(hook, extra["original_block"])
        return outer(args, {**extra, "original_block": block}) if outer else block(args)

    replacements[key] = replacement


def around_attention(options: Options, hook: Callable[..., Tensor]) -> Options:
    """Call `hook(attention, q, k, v, ...)` in place of attention, outside any override that is already there."""
    inner = options.get(ATTENTION)

    def override(attention: Attention, *args: Any, **kwargs: Any) -> Tensor:
        return hook(partial(inner, attention) if inner else attention, *args, **kwargs)

    options[ATTENTION] = override
    return options


def token_axis(attention_keywords: dict[str, Any]) -> int:
    """FLUX and Qwen hand attention their heads already split; SD3 and JoyAI do not."""
    return 2 if attention_keywords.get("skip_reshape") else 1
