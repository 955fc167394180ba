"""The speed-ups do what they claim and nothing else. Times belong to the benchmark."""

import pytest
import small_models
import torch
from comfy_api.torch_helpers import set_torch_compile_wrapper
from comfy_extras.nodes_torch_compile import TorchCompileModel
from helpers import edit, picture, watched
from torch._dynamo.testing import CompileCounter

from tools.bench.literal import literal_edit
from tools.bench.scripted import scripted
from tools.bench.tally import tallying
from vicoedit.vico_sampler.host.sampling.hooks.attach import around_attention
from vicoedit.vico_sampler.host.sampling.hooks.kernels import cudnn_attention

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


@pytest.mark.parametrize(("preset", "cfg", "draws"), [("fast", 0.5, 0.96), ("balanced", 0.5, 0.86), ("exact", 0, 0.86)])
def test_how_far_down_a_preset_takes_negative_passes_and_second_draws(preset, cfg, draws):
    model, calls = watched(small_models.qwen().model)
    edit(small_models.qwen(), model=model, reference=picture(1), preset=preset, steps=0, **WORDS)
    times = sorted({call["t"] for call in calls})
    assert [sum(call["t"] == t for call in calls) for t in times] == [
        2 if t < cfg else 5 if t < draws else 10 for t in times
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


def test_blocks_are_compiled_once_with_the_users_mode_and_other_tokens_compile_nothing(monkeypatch):
    torch.compiler.reset()
    models, counter, compiled, real = small_models.flux1(), CompileCounter(), [], torch.compile
    set_torch_compile_wrapper(model := models.model.clone(), backend=counter)
    model.model_options["torch_compile_kwargs"]["mode"] = "default"
    monkeypatch.setattr(torch, "compile", lambda *args, **kw: compiled.append(kw["mode"]) or real(*args, **kw))
    graphs = []
    for share in (0.1, 0.3):
        tallied, passes = tallying(scripted(model, share))
        edit(models, model=tallied, image=picture(0, 192, 192), reference=picture(1), preset="fast", steps=0)
        graphs.append((counter.frame_count, min(passes)))
    assert compiled == ["default"] * 2
    assert graphs[0][0] == graphs[1][0] > 0
    assert graphs[0][1] < graphs[1][1]


def test_a_batch_of_references_shares_the_sources_whole_passes():
    models = small_models.flux1()
    model, calls = watched(models.model)
    edit(models, model=model, reference=picture(1, batch=3), preset="paper")
    assert sum("ref_latents" in call for call in calls) == 3 * sum("ref_latents" not in call for call in calls)


def test_cudagraphs_are_refused():
    with pytest.raises(ValueError, match="Choose the inductor backend"):
        edit(small_models.flux1(), model=TorchCompileModel.execute(small_models.flux1().model, "cudagraphs")[0])


@pytest.mark.parametrize("build", [small_models.flux1, small_models.qwen, small_models.sd3])
def test_the_preferred_attention_call_computes_the_hosts_attention(build):
    models = build()
    around_attention((model := models.model.clone()).model_options["transformer_options"], cudnn_attention)
    assert torch.allclose(edit(models, model=model, **WORDS)[0], edit(models, **WORDS)[0], atol=5e-3)
