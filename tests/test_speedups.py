"""The speed-ups do what they claim and nothing else. Times belong to the benchmark."""

import comfy.cli_args
import comfy.ldm.modules.attention as host_attention
import comfy.model_management
import pytest
import small_models
import torch
from comfy_api.torch_helpers import set_torch_compile_wrapper
from comfy_extras.nodes_torch_compile import TorchCompileModel
from helpers import edit, picture, watched
from torch._dynamo.testing import CompileCounter
from torch.nn.attention import SDPBackend
from torch.overrides import TorchFunctionMode
from torch.profiler import ProfilerActivity, profile

from tools.bench.literal import literal_edit
from tools.bench.scripted import scripted
from tools.bench.tally import tallying
from vicoedit.vico_sampler.host.sampling.hooks.attach import ATTENTION, around_attention
from vicoedit.vico_sampler.host.sampling.hooks.kernels import cudnn_attention
from vicoedit.vico_sampler.host.sampling.loading import prepare_model

WORDS = {"keep": "grass", "change": "ball, star", "source_prompt": "a ball", "restore_pixels": False}


@pytest.mark.slow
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
    inputs = {"family": small_models.QUICK_QWEN, "reference": picture(1), "preset": preset, "steps": 0}
    edit(small_models.qwen(), model=model, **inputs, **WORDS)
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


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "family"), [(small_models.flux1, "auto"), (small_models.qwen, small_models.QUICK_QWEN)]
)
def test_compiled_blocks_give_the_eager_result_and_a_new_prompt_compiles_nothing(build, family):
    torch.compiler.reset()
    models, counter = build(), CompileCounter()
    set_torch_compile_wrapper(model := models.model.clone(), backend=counter)
    inputs = WORDS | {"family": family, "reference": picture(1), "preset": "fast"}
    compiled, eager = edit(models, model=model, **inputs), edit(models, **inputs)
    assert torch.allclose(compiled[0], eager[0], atol=1e-4)
    graphs = counter.frame_count
    edit(models, model=model, **inputs | {"prompt": "a very large blue box " * 5, "keep": "sand, sky, snow"})
    assert 0 < graphs == counter.frame_count <= 8


@pytest.mark.slow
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


class FirstKernels(TorchFunctionMode):
    """Notes which of the enabled kernels torch would try first, at each attention call."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.scaled_dot_product_attention:
            enabled = torch.nn.attention._cur_sdpa_kernel_backends()
            order = map(SDPBackend, torch._C._get_sdp_priority_order())
            self.seen.append(next(kernel for kernel in order if kernel in enabled))
        return function(*args, **kwargs or {})


def test_cudnn_comes_first_inside_the_call_and_only_there():
    q, k, v = torch.randn(3, 1, 2, 5, 8)
    with FirstKernels() as kernels:
        result = cudnn_attention(None, q, k, v, 2, skip_reshape=True, transformer_options={})
        torch.nn.functional.scaled_dot_product_attention(q, k, v)
    assert [kernel == SDPBackend.CUDNN_ATTENTION for kernel in kernels.seen] == [True, False]
    assert torch.allclose(result, host_attention.attention_basic(q, k, v, 2, skip_reshape=True), atol=1e-5)


@pytest.mark.parametrize(
    ("args", "keywords"),
    [
        (("a mask",), {"skip_reshape": True}),
        ((None, "a precision"), {"skip_reshape": True}),
        ((None,), {}),
        ((None,), {"skip_reshape": False}),
        ((None,), {"skip_reshape": True, "skip_output_reshape": True}),
    ],
)
def test_any_but_the_plain_call_goes_to_the_host_as_it_came(args, keywords):
    call = ("q", "k", "v", 2, *args)
    assert cudnn_attention(lambda *a, **k: (a, k), *call, **keywords) == (call, keywords)


@pytest.mark.parametrize(
    ("but", "attached"),
    [
        ({}, True),
        ({"capability": (8, 9)}, False),
        ({"capability": (10, 0)}, False),
        ({"device": "cpu"}, False),
        ({"nvidia": False}, False),
        ({"flag": True}, False),
        ({"kernel": host_attention.attention_split}, False),
        ({"options": {ATTENTION: print}}, False),
    ],
    ids=["Hopper", "Ada", "Blackwell", "CPU", "AMD", "chosen by flag", "another kernel", "chosen by a node"],
)
def test_cudnn_is_preferred_only_on_hopper_where_no_kernel_was_chosen(but, attached, monkeypatch):
    model = small_models.flux1().model.clone()
    model.load_device = torch.device(but.get("device", "cuda"))
    model.model_options["transformer_options"] |= but.get("options", {})
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: but.get("capability", (9, 0)))
    monkeypatch.setattr(comfy.model_management, "is_nvidia", lambda: but.get("nvidia", True))
    monkeypatch.setattr(comfy.cli_args.args, "use_pytorch_cross_attention", but.get("flag", False))
    monkeypatch.setattr(host_attention, "optimized_attention", but.get("kernel", host_attention.attention_pytorch))
    before = model.model_options["transformer_options"].get(ATTENTION)
    after = prepare_model(model).model_options["transformer_options"].get(ATTENTION)
    assert (after is not before) == attached
    if attached:
        with FirstKernels() as kernels:
            after(None, *torch.randn(3, 1, 2, 5, 8), 2, skip_reshape=True)
        assert kernels.seen == [SDPBackend.CUDNN_ATTENTION]


@pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] != 9, reason="needs CUDA on a Hopper card"
)
def test_on_hopper_cudnns_own_kernel_runs_and_computes_the_hosts_attention():
    q, k, v = torch.randn(3, 1, 24, 1024, 128, device="cuda", dtype=torch.bfloat16)
    with profile(activities=[ProfilerActivity.CPU]) as operations:
        result = cudnn_attention(None, q, k, v, 24, skip_reshape=True)
    assert "aten::_scaled_dot_product_cudnn_attention" in {event.name for event in operations.events()}
    expected = host_attention.attention_basic(q.float(), k.float(), v.float(), 24, skip_reshape=True)
    assert torch.allclose(result.float(), expected, atol=1e-2)
