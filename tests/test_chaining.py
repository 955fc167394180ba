"""Other nodes' patches and conditionings take effect on the edit, and the edit leaves them as it found them."""

import comfy.controlnet
import comfy.latent_formats
import comfy.model_management
import comfy.ops
import comfy.sd
import node_helpers
import nodes
import pytest
import small_models
import torch
from comfy.ldm.flux.controlnet import ControlNetFlux
from comfy_extras.nodes_cfg import CFGNorm
from comfy_extras.nodes_easycache import EasyCacheNode, LazyCacheNode
from comfy_extras.nodes_flux import FluxKVCache
from comfy_extras.nodes_model_advanced import ModelSamplingAuraFlow
from helpers import concepts, edit, encode, guidance, overlap, picture, sample, sampled, watched
from safetensors.torch import load_file

from miniature.cases import make_cases
from miniature.load import WEIGHTS
from tools.random_weights import randomise
from vicoedit.vico_sampler.host.sampling.hooks.attach import around_attention


@pytest.fixture
def models():
    return small_models.miniature()


def with_concepts(models, **inputs):
    """The latent, and the concept mask."""
    latent, mask, _ = sample(models, guidance=guidance(models, concepts=concepts(models), strength=0), **inputs).args
    return latent["samples"], mask


def miniature_weights():
    return {name: x.float() for name, x in load_file(WEIGHTS / "kontext.safetensors").items()}


def block_matrices(weights):
    return [name for name, x in weights.items() if "_blocks" in name and x.ndim == 2]


def assert_same_edit(models, model, weights):
    """`model` edits as these plain float32 weights do, and unlike the miniature's own."""
    (result, mask), (expected, expected_mask) = (
        with_concepts(models, model=m) for m in (model, comfy.sd.load_diffusion_model_state_dict(weights))
    )
    assert (result - expected).abs().max() < 0.1 * (result - sampled(models)).abs().max()
    assert (mask != expected_mask).float().mean() < 0.01


def test_lora(models):
    layer, weights = "double_blocks.0.txt_attn.qkv", miniature_weights()
    up, down = 0.1 * torch.randn(768, 4), 0.1 * torch.randn(4, 256)
    lora = {f"diffusion_model.{layer}.lora_up.weight": up, f"diffusion_model.{layer}.lora_down.weight": down}
    weights[f"{layer}.weight"] += up @ down
    assert_same_edit(models, comfy.sd.load_lora_for_models(models.model, None, lora, 1, 0)[0], weights)


def test_in_bfloat16_the_transformer_and_the_concept_stream_give_float32s_edit(models):
    half = comfy.sd.load_diffusion_model_state_dict(miniature_weights(), {"dtype": torch.bfloat16})
    half.set_model_compute_dtype(torch.bfloat16)
    seen = set()
    around_attention(
        half.model_options["transformer_options"], lambda run, q, *a, **k: seen.add(q.dtype) or run(q, *a, **k)
    )
    source = make_cases(1, 3).source.movedim(1, -1)
    latent = models.vae.encode(source)
    (result, mask), (expected, expected_mask) = (
        with_concepts(models, model=model, latent={"samples": latent}) for model in (half, models.model)
    )
    assert seen == {torch.bfloat16}
    assert result.dtype == torch.float32
    assert 0 < (result - expected).norm() < 0.1 * (expected - latent).norm()
    assert overlap(mask, expected_mask) > 0.9


def test_plain_fp8(models):
    model = comfy.sd.load_diffusion_model_state_dict(miniature_weights(), {"dtype": torch.float8_e4m3fn})
    assert model.model.diffusion_model.txt_in.weight.dtype == torch.float8_e4m3fn
    assert_same_edit(
        models, model, {name: x.to(torch.float8_e4m3fn).float() for name, x in miniature_weights().items()}
    )


def test_scaled_fp8(models):
    stored, expanded = (
        miniature_weights() | {"scaled_fp8": torch.zeros(2, dtype=torch.float8_e4m3fn)},
        miniature_weights(),
    )
    for name in block_matrices(expanded):
        scale = stored[name].abs().max() / 448
        stored[name], stored[name.replace(".weight", ".scale_weight")] = (
            (stored[name] / scale).to(torch.float8_e4m3fn),
            scale,
        )
        expanded[name] = stored[name].float() * scale
    assert_same_edit(models, comfy.sd.load_diffusion_model_state_dict(stored), expanded)


def test_weights_that_a_loader_expands_on_each_call_as_gguf_does(models):
    class Expanding(comfy.ops.manual_cast):
        class Linear(comfy.ops.manual_cast.Linear):
            def forward_comfy_cast_weights(self, x):
                return torch.nn.functional.linear(x, self.weight / 64, self.bias)

    stored, expanded = miniature_weights(), miniature_weights()
    for name in (name for name, x in stored.items() if x.ndim == 2):
        stored[name] = (64 * stored[name]).round()
        expanded[name] = stored[name] / 64
    assert_same_edit(
        models, comfy.sd.load_diffusion_model_state_dict(stored, {"custom_operations": Expanding}), expanded
    )


def test_a_partly_offloaded_model_gives_the_same_edit(models):
    model = comfy.sd.load_diffusion_model_state_dict(miniature_weights())
    offloaded = []

    def offload(executor, *args, **kwargs):
        loaded = executor(*args, **kwargs)
        model.partially_unload(model.offload_device, model.model_size() // 2)
        offloaded.append(model.model.model_lowvram and model.loaded_size() < 0.6 * model.model_size())
        return loaded

    model.add_wrapper("prepare_sampling", offload)
    inputs = {"guidance": guidance(models, concepts=concepts(models))}
    assert torch.allclose(sampled(models, model=model, **inputs), sampled(models, **inputs), atol=1e-5)
    assert offloaded == [True]


@pytest.mark.parametrize("side", ["source", "target"])
def test_a_controlnet_acts_on_its_own_side_only(side):
    models = small_models.flux1()
    network = ControlNetFlux(
        latent_input=True, operations=comfy.ops.manual_cast, **models.model.model.model_config.unet_config
    )
    control = comfy.controlnet.ControlNet(
        randomise(network), compression_ratio=1, latent_format=comfy.latent_formats.Flux(),
        load_device=models.model.load_device, extra_conds=["y", "guidance"],
    )  # fmt: skip
    text = encode(models, {"source": "a ball", "target": "a star"}[side])
    controlled = nodes.ControlNetApplyAdvanced().apply_controlnet(text, text, control, picture(3), 1, 0, 1, models.vae)[
        0
    ]
    model, calls = watched(models.model)
    assert not torch.equal(with_concepts(models, model=model, **{side: controlled})[0], sampled(models))
    assert [call["control"] is not None for call in calls] == [side == "source", side == "target"] * 3


@pytest.mark.parametrize("reference", [None, picture(1)], ids=["plain CFG", "Eq. 33"])
def test_cfg_norm(reference):
    models = small_models.qwen()
    inputs = {"family": small_models.QUICK_QWEN, "reference": reference, "restore_pixels": False}
    normed = CFGNorm.execute(models.model, 1.0)[0]
    assert not torch.allclose(edit(models, model=normed, **inputs)[0], edit(models, **inputs)[0], atol=1e-3)


def test_a_shift_spaces_the_steps_from_the_same_start():
    models, times = small_models.qwen(), []
    for shift in (1.0, 6.0):
        model, calls = watched(ModelSamplingAuraFlow().patch_aura(models.model, shift)[0])
        edit(models, model=model, steps=8)
        times.append(sorted({round(call["t"], 2) for call in calls})[3::4])
    assert times == [[0.48, 0.97], [0.81, 0.97]]


def replace_block(model):
    def replacement(args, extra):
        output = extra["original_block"]({**args, "a_later_hosts_key": 1})
        return {**output, "img": 1.2 * output["img"]}

    model.set_model_patch_replace(replacement, "dit", "double_block", 1)


def override_attention(model):
    def override(attention, q, *args, **kwargs):
        return attention(1.5 * q, *args, a_later_hosts_keyword=1, **kwargs)

    model.model_options["transformer_options"]["optimized_attention_override"] = override


def patch_attention(model):
    model.set_model_attn1_patch(lambda q, k, v, **_: {"v": 1.2 * v})


@pytest.mark.parametrize("patch", [replace_block, override_attention, patch_attention])
def test_another_packs_patch_acts_beside_the_concept_stream(models, patch):
    patch(model := models.model.clone())
    patched = with_concepts(models, model=model)[0]
    assert torch.equal(patched, sampled(models, model=model))
    assert not torch.allclose(patched, sampled(models), atol=1e-3)


def test_keywords_that_a_later_host_adds_pass_through_the_hooks(models):
    model = models.model.clone()

    def later_host(executor, *args, **kwargs):
        *args, options = args
        ours = options.get("optimized_attention_override")
        if ours:
            options = options | {"optimized_attention_override": lambda *a, **k: ours(*a, later=1, **k)}
        return executor(*args, options, later=1, **kwargs)

    model.add_wrapper("diffusion_model", later_host)
    inputs = {"reference": picture(1), "preset": "fast", "change": "ball", "restore_pixels": False}
    assert torch.equal(edit(models, model=model, **inputs)[0], edit(models, **inputs)[0])


def test_blocks_that_skip_the_hosts_attention_refuse_concepts_and_edit_without(models):
    model = models.model.clone()
    model.set_model_patch_replace(lambda args, _: args, "dit", "double_block", 2)
    with pytest.raises(ValueError, match="Leave keep and change empty"):
        edit(models, model=model, change="ball")
    stars, boxes = (edit(models, model=model, prompt=text, restore_pixels=False)[0] for text in ("a star", "a box"))
    assert not torch.equal(stars, boxes)


def ranged(conditioning, start, end):
    return nodes.ConditioningSetTimestepRange().set_range(conditioning, start, end)[0]


def test_combined_conditionings_are_averaged(models):
    star, box, one_step = encode(models, "a star"), encode(models, "a box"), {"steps": 2, "start": 1}
    expected = (sampled(models, target=star, **one_step) + sampled(models, target=box, **one_step)) / 2
    assert torch.allclose(with_concepts(models, target=star + box, **one_step)[0], expected, atol=1e-4)


def test_time_ranged_conditionings_take_turns_and_a_gap_is_refused(models):
    star, box = encode(models, "a star"), encode(models, "a box")
    model, calls = watched(models.model)
    with_concepts(models, model=model, target=ranged(star, 0, 0.6) + ranged(box, 0.6, 1))
    assert [torch.equal(call["text"], box[0][0]) for call in calls[1::2]] == [False, False, True]
    with pytest.raises(ValueError, match="target has no conditioning at noise level"):
        sampled(models, target=ranged(star, 0, 0.6))


def test_an_area_conditioning_works_beside_the_concept_stream(models):
    area = node_helpers.conditioning_set_values(encode(models, "a box"), {"area": (2, 2, 0, 0)})
    target = encode(models, "a star") + area
    assert torch.equal(with_concepts(models, target=target)[0], sampled(models, target=target))


@pytest.mark.parametrize("models", [small_models.miniature, small_models.qwen], ids=["4-D", "5-D"])
def test_a_latent_noise_mask_confines_the_edit(models):
    models, mask = models(), torch.zeros(1, 32, 32)
    mask[..., :16] = 1
    source = models.vae.encode(picture())
    latent = nodes.SetLatentNoiseMask().set_mask({"samples": source}, mask)[0]
    change = (sampled(models, latent=latent, guidance=guidance(models), source_scale=1, target_scale=1) - source).abs()
    assert change[..., 2:].max() < 1e-5 < 1e-3 < change[..., :2].mean()


@pytest.mark.parametrize("node", [EasyCacheNode, LazyCacheNode])
def test_step_skipping_caches_are_set_aside(models, node):
    cached, steps = node.execute(models.model, 3.0, 0.0, 1.0, False)[0], {"steps": 8, "start": 8}
    assert torch.equal(sampled(models, model=cached, **steps), sampled(models, **steps))
    assert any(cached.wrappers.values())


class ApplyFBCacheOnModel:
    """Marks a model as Comfy-WaveSpeed's node of this name does."""

    @staticmethod
    def patch(model):
        model.set_model_unet_function_wrapper(lambda apply, call: apply(call["input"], call["timestep"], **call["c"]))


def test_stateful_caches_are_refused_by_name(models):
    tea, first_block = models.model.clone(), models.model.clone()
    tea.model_options["transformer_options"]["rel_l1_thresh"] = 0.4
    ApplyFBCacheOnModel.patch(first_block)
    for name, model in {
        "TeaCache": tea,
        "First Block Cache": first_block,
        "FluxKVCache": FluxKVCache.execute(models.model)[0],
    }.items():
        with pytest.raises(ValueError, match=f"model has {name} applied"):
            sampled(models, model=model)
