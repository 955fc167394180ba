"""Other nodes' patches that assume one picture on one trajectory. An edit alternates between two."""

from comfy.model_patcher import ModelPatcher

from ...models.architectures import FLUX2, find_architecture

STEP_SKIPPERS = ("easycache", "lazycache")  # they skip one side only, and the two sides' errors must cancel
WHOLE_MODEL_COMPILE = "torch.compile"  # it drops per-call hooks; kernels.py compiles the blocks instead


def without_caches(model: ModelPatcher) -> ModelPatcher:
    """A clone that gives exact velocities, or an error that names the node to remove."""
    architecture = find_architecture(model)
    model = model.clone()
    if architecture is FLUX2:  # klein KV needs the reference method that the node sets; on FLUX.1 that crashes the host
        _remove_kv_cache(model)
    _refuse_stateful_patches(model)
    unwanted = [*STEP_SKIPPERS, *([WHOLE_MODEL_COMPILE] if architecture and architecture.double_blocks else [])]
    for kind in model.wrappers:
        for key in unwanted:
            model.remove_wrappers_with_key(kind, key)
    return model


def _remove_kv_cache(model: ModelPatcher) -> None:
    patches = model.model_options["transformer_options"].get("patches", {})
    for kind in list(patches):
        patches[kind] = [patch for patch in patches[kind] if not _is_kv_cache(patch)]
        if not patches[kind]:
            del patches[kind]


def _is_kv_cache(patch: object) -> bool:
    """FluxKVCache leaves two patches: one stores the reference's keys, and one then drops its tokens."""
    return type(patch).__name__ == "KV_Attn_Input" or getattr(patch, "__qualname__", "").startswith("FluxKVCache.")


def _refuse_stateful_patches(model: ModelPatcher) -> None:
    options = model.model_options["transformer_options"]
    wrapper = getattr(model.model_options.get("model_function_wrapper"), "__qualname__", "")
    found = {
        "TeaCache": "rel_l1_thresh" in options,
        "First Block Cache": "FBCache" in wrapper,
        "FluxKVCache": any(map(_is_kv_cache, options.get("patches", {}).get("attn1_patch", []))),
    }
    for node, present in found.items():
        if present:
            raise ValueError(
                f"model has {node} applied, which would answer one side of the edit from the other's cache. "
                "Remove that node; balanced and fast have caching of their own."
            )
    if model.model_options.get("torch_compile_kwargs", {}).get("backend") == "cudagraphs":
        raise ValueError(
            "model is compiled with cudagraphs, which reuses its outputs' memory. Choose the inductor backend."
        )
