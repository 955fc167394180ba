"""The speed-ups do what they claim and nothing else. Times belong to the benchmark."""

from itertools import groupby

import pytest
import small_models
import torch
from comfy_api.torch_helpers import set_torch_compile_wrapper
from comfy_extras.nodes_torch_compile import TorchCompileModel
from helpers import edit, encode, picture, sample, watched
from torch._dynamo.testing import CompileCounter

from tools.bench.literal import literal_edit
from vicoedit.vico_sampler.host.hooks.chaining import around_attention, with_forward_hooks
from vicoedit.vico_sampler.host.hooks.kernels import cudnn_attention
from vicoedit.vico_sampler.host.hooks.reference_cache import ReferenceCache

WORDS = {"keep": "grass", "change": "ball, star", "source_prompt": "a ball", "restore_pixels": False}


@pytest.mark.parametrize(
    ("build", "family"), [(small_models.miniature, "flux1-kontext"), (small_models.qwen, "qwen-image-edit")]
)
def test_the_paper_preset_is_the_literal_port(build, family):
    models, source, reference = build(), picture(), picture(1)
    expected = literal_edit(
        *models, family, source, reference, "a ball", "a star", "grass", "ball, star", seed=3, steps=3
    )
    result = edit(models, image=source, reference=reference, preset="paper", seed=3, steps=3, **WORDS)[0]
    assert torch.allclose(result, expected, atol=2e-3)
    assert not torch.allclose(
        edit(models, image=source, reference=reference, seed=3, steps=3, **WORDS)[0], expected, atol=2e-2
    )


@pytest.mark.parametrize(
    ("build", "method"),
    [
        (small_models.flux1, "offset"),
        (lambda: small_models.flux2(klein=False), "index"),
        (small_models.qwen, "index"),
        (small_models.qwen, "index_timestep_zero"),
    ],
)
def test_on_the_same_input_a_cached_reference_gives_the_exact_output_from_fewer_tokens(build, method):
    models, tokens = build(), []
    x, text = models.vae.encode(picture()), encode(models, "a star")[0][0]
    options = with_forward_hooks({}, [ReferenceCache(refresh=2)])["transformer_options"] | {"uuids": [0]}
    around_attention(options, lambda attention, q, *args, **kw: tokens.append(q.shape[2]) or attention(q, *args, **kw))

    def forward():
        inputs = {"ref_latents": [models.vae.encode(picture(1, 64, 32))], "ref_latents_method": method}
        return models.model.model.apply_model(x, torch.tensor([0.5]), None, text, None, options, **inputs), tokens[-1]

    (exact, full), (reused, fewer), (_, refreshed) = forward(), forward(), forward()
    assert torch.allclose(reused, exact, atol=1e-4)
    assert (fewer, refreshed) == (full - 8, full)


def test_fast_drops_the_negative_passes_at_low_noise():
    model, calls = watched(small_models.qwen().model)
    edit(small_models.qwen(), model=model, reference=picture(1), preset="fast", steps=0, **WORDS)
    times = sorted({call["t"] for call in calls})
    assert [sum(call["t"] == t for call in calls) for t in times] == [
        2 if t < 0.5 else 5 if t < 0.93 else 10 for t in times
    ]


@pytest.mark.parametrize(
    ("preset", "with_tiny", "expected"),
    [
        ("balanced", False, ""),
        ("fast", False, ""),
        ("paper", False, "own"),
        ("fast", True, "tiny"),
        ("paper", True, "tiny"),
    ],
)
def test_which_decoder_is_differentiated(preset, with_tiny, expected):
    models, tiny = small_models.flux1()._replace(vae=small_models.flux_vae()), small_models.miniature().vae
    names = {type(tiny.first_stage_model.taesd_decoder): "tiny", type(models.vae.first_stage_model.decoder): "own"}
    differentiated = set()

    def note(module, inputs, output):
        if type(module) in names and output.requires_grad:
            differentiated.add(names[type(module)])

    with torch.nn.modules.module.register_module_forward_hook(note):
        edit(models, preset=preset, guidance_vae=tiny if with_tiny else None)
    assert differentiated == set(expected.split())


def test_the_sampler_node_has_the_fast_presets_levers():
    models, queries = small_models.qwen(), []
    model, calls = watched(models.model)
    around_attention(
        model.model_options["transformer_options"],
        lambda run, q, *a, **k: queries.append(q.shape[2]) or run(q, *a, **k),
    )
    empty, target = encode(models, ""), encode(models, "a star", picture(1))
    inputs = {"source_negative": empty, "target_negative": empty, "reference_refresh": 2, "cfg_until": 0.6}
    sample(models, model=model, target=target, **inputs)
    assert [len(list(passes)) for _, passes in groupby(calls, lambda call: call["t"])] == [4, 4, 2]
    image_tokens = [
        tokens - call["text"].shape[1]
        for call, tokens in zip(calls, queries[::3], strict=True)
        if "ref_latents" in call
    ]
    assert image_tokens == [8, 4, 8]


@pytest.mark.parametrize("build", [small_models.flux1, small_models.qwen])
def test_compiled_blocks_give_the_eager_result_and_a_new_prompt_compiles_nothing(build):
    torch.compiler.reset()
    models, counter = build(), CompileCounter()
    set_torch_compile_wrapper(model := models.model.clone(), backend=counter)
    inputs = WORDS | {"reference": picture(1), "preset": "fast"}
    compiled, eager = edit(models, model=model, **inputs), edit(models, **inputs)
    assert torch.allclose(compiled[0], eager[0], atol=1e-4)
    graphs = counter.frame_count
    edit(models, model=model, **inputs | {"prompt": "a very large blue box " * 5, "keep": "sand, sky, snow"})
    assert 0 < graphs == counter.frame_count <= 8


def test_cudagraphs_are_refused():
    with pytest.raises(ValueError, match="Choose the inductor backend"):
        edit(small_models.flux1(), model=TorchCompileModel.execute(small_models.flux1().model, "cudagraphs")[0])


@pytest.mark.parametrize("build", [small_models.flux1, small_models.qwen, small_models.sd3])
def test_the_preferred_attention_call_computes_the_hosts_attention(build):
    models = build()
    around_attention((model := models.model.clone()).model_options["transformer_options"], cudnn_attention)
    assert torch.allclose(edit(models, model=model, **WORDS)[0], edit(models, **WORDS)[0], atol=5e-3)
