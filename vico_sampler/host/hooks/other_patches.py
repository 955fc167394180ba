"""Other nodes' patches that assume one picture on one trajectory. An edit alternates between two."""

from comfy.model_patcher import ModelPatcher

from ..models.architectures import find_architecture

STEP_SKIPPERS = ("easycache", "lazycache")  # they skip one side only, and the two sides' errors must cancel
WHOLE_MODEL_COMPILE = "torch.compile"  # it drops per-call hooks; kernels.py compiles the blocks instead


def without_caches(model: ModelPatcher) -> ModelPatcher:
    """A clone that gives exact velocities, or an error that names the node to remove."""
    _refuse_stateful_patches(model)
    model = model.clone()
    unwanted = [*STEP_SKIPPERS, *([WHOLE_MODEL_COMPILE] if find_architecture(model) else [])]
    for kind in model.wrappers:
        for key in unwanted:
            model.remove_wrappers_with_key(kind, key)
    return model


def _refuse_stateful_patches(model: ModelPatcher) -> None:
    options = model.model_options["transformer_options"]
    wrapper = getattr(model.model_options.get("model_function_wrapper"), "__qualname__", "")
    attention_patches = [type(patch).__name__ for patch in options.get("patches", {}).get("attn1_patch", [])]
    found = {
        "TeaCache": "rel_l1_thresh" in options,
        "First Block Cache": "FBCache" in wrapper,
        "FluxKVCache": "KV_Attn_Input" in attention_patches,
    }
    for node, present in found.items():
        if present:
            raise ValueError(
                f"model has {node} applied, which would answer one side of the edit from the other's cache. "
                "Remove that node; the fast preset has caching of its own."
            )
    if model.model_options.get("torch_compile_kwargs", {}).get("backend") == "cudagraphs":
        raise ValueError(
            "model is compiled with cudagraphs, which reuses its outputs' memory. Choose the inductor backend."
        )
