"""Seeds, progress, cancelling, the custom-sampler nodes and FlowEdit's extras."""

import gc
import itertools

import comfy.cli_args
import comfy.model_management
import comfy.sample
import comfy.samplers
import comfy.utils
import node_helpers
import nodes
import pytest
import small_models
import torch
from comfy_extras.nodes_custom_sampler import (
    BasicGuider,
    BasicScheduler,
    DisableNoise,
    RandomNoise,
    SamplerCustomAdvanced,
)
from helpers import concepts, edit, encode, guidance, picture, sample, sampled, sides, watched

from miniature.cases import score
from tools.evaluation.cases import miniature_case
from tools.host import run_node
from vicoedit.nodes import VicoEditGuider
from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.host.sampling.hooks.concept_stream import ConceptStream
from vicoedit.vico_sampler.host.sampling.hooks.token_skipping import TokenSkipper


@pytest.fixture
def models():
    return small_models.flux1()


def stock(models, **inputs):
    text, latent = encode(models, "a star"), {"samples": models.vae.encode(picture())}
    text = node_helpers.conditioning_set_values(text, {"guidance": 5.5})
    return nodes.common_ksampler(models.model, 0, 4, 1.0, "euler", "simple", text, text, latent, **inputs)[0]["samples"]


def test_a_seed_repeats_and_another_differs(models):
    first, again, other = (edit(models, seed=seed, reference=picture(1))[0] for seed in (2**64 - 1, 2**64 - 1, 1))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_equal_prompts_and_scales_without_a_reference_return_the_source(models):
    result = sampled(
        models, target=encode(models, "a ball"), target_scale=1.5, guidance=guidance(models, concepts=concepts(models))
    )
    assert torch.allclose(result, models.vae.encode(picture()), atol=1e-4)


def test_the_stock_sampler_is_the_same_before_and_after(models):
    before, options = stock(models), repr(models.model.model_options)
    edit(models, reference=picture(1), keep="grass", change="ball", preset="fast")
    assert torch.equal(stock(models), before)
    assert repr(models.model.model_options) == options
    assert not any(models.model.wrappers.values())


def test_n_min_at_the_start_step_is_the_hosts_image_to_image(models):
    assert torch.allclose(sampled(models, n_min=3), stock(models, start_step=1), atol=1e-4)


def test_the_path_runs_from_the_source_to_the_result(models):
    result, mask, path = sample(models).args
    assert len(path["samples"]) == 4
    assert torch.equal(path["samples"][0], models.vae.encode(picture())[0])
    assert torch.equal(path["samples"][-1], result["samples"][0])
    assert mask.shape == (1, 32, 32)


def test_the_stock_decoder_turns_a_5d_path_into_frames():
    models = small_models.qwen()
    path = sample(models, source_scale=1, target_scale=1)[2]
    assert nodes.VAEDecode().decode(models.vae, path)[0].shape == (4, 32, 32, 3)


def test_one_latent_serves_a_batch_of_references(models):
    both = sampled(models, target=encode(models, "a star", torch.cat([picture(1), picture(2)])))
    assert len(both) == 2
    assert torch.allclose(both[:1], sampled(models, target=encode(models, "a star", picture(1))), atol=1e-3)


def test_progress_counts_every_step_of_a_batch_and_carries_a_preview(models, monkeypatch):
    updates = []
    monkeypatch.setattr(
        comfy.utils, "PROGRESS_BAR_HOOK", lambda done, total, preview, **_: updates.append((done, total, preview))
    )
    monkeypatch.setattr(comfy.cli_args.args, "preview_method", comfy.cli_args.LatentPreviewMethod.Latent2RGB)
    edit(models, image=picture(batch=2))
    assert [update[:2] for update in updates] == [(done, 6) for done in range(1, 7)]
    assert all(preview[1].size == (4, 4) for *_, preview in updates)


def test_the_preview_fades_what_is_being_kept(models):
    guider, sampler = run_node(VicoEditGuider, **sides(models)).args
    latent, shown = models.vae.encode(picture()), []
    noise, sigmas, right_half = torch.randn_like(latent), torch.tensor([0.8, 0.5, 0.0]), torch.zeros(1, 32, 32)
    right_half[..., 16:] = 1
    guider.sample(noise, latent, sampler, sigmas, right_half, lambda step, preview, *_: shown.append(preview[..., :2]))
    kept = models.model.model.process_latent_in(latent)[..., :2]
    assert torch.allclose(shown[0], 0.4 * kept)
    assert torch.allclose(shown[1], kept)


@pytest.mark.parametrize(
    ("build", "family"), [(small_models.flux1, "auto"), (small_models.qwen, small_models.QUICK_QWEN)]
)
def test_a_batch_loads_each_model_as_often_as_the_architecture_page_says(build, family, monkeypatch):
    models, loaded = build(), []
    names = {models.vae.patcher.model: "vae", models.clip.patcher.model: "clip", models.model.model: "model"}
    load = comfy.model_management.load_models_gpu

    def note(patchers, *args, **kwargs):
        loaded.append(names[patchers[0].model])
        return load(patchers, *args, **kwargs)

    monkeypatch.setattr(comfy.model_management, "load_models_gpu", note)
    edit(models, image=picture(batch=2), reference=picture(1, batch=2), change="ball", family=family)
    assert [name for name, _ in itertools.groupby(loaded)] == ["vae", "clip", "model", "vae"]


def test_the_host_keeps_track_of_its_model_once_the_runs_clone_has_gone(models):
    """It follows a clone back to its parent, unless a reference cycle takes both at once."""
    edit(models, model=models.model.clone(), reference=picture(1), change="ball", preset="fast")
    (loaded, *_) = (
        each for each in comfy.model_management.current_loaded_models if each.real_model() is models.model.model
    )
    gc.collect()
    assert loaded.model is models.model


def cancel():
    comfy.model_management.interrupt_current_processing()


def run_out_of_memory():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    ("stop", "error"),
    [(cancel, comfy.model_management.InterruptProcessingException), (run_out_of_memory, torch.OutOfMemoryError)],
)
def test_a_run_that_is_stopped_leaves_nothing_behind(models, stop, error):
    inputs = {"reference": picture(1), "change": "ball", "preset": "fast", "steps": 4}
    expected = edit(models, **inputs)[0]
    model, calls = watched(models.model, lambda output, count: (count == 5 and stop()) or output)
    with pytest.raises(error):
        edit(models, model=model, **inputs)
    assert len(calls) <= 6
    calls.clear()
    gc.collect()
    assert not [held for held in gc.get_objects() if type(held) in (Decoder, ConceptStream, TokenSkipper)]
    assert torch.equal(edit(models, **inputs)[0], expected)


def custom(models, guider, sampler, noise=None, scheduler="simple"):
    sigmas = BasicScheduler.execute(models.model, scheduler, 4, 1.0)[0][1:]
    latent = {"samples": models.vae.encode(picture())}
    return [
        out["samples"]
        for out in SamplerCustomAdvanced.execute(
            noise or RandomNoise.execute(0)[0], guider, sampler, sigmas, latent
        ).args
    ]


@pytest.mark.parametrize("scheduler", ["simple", "sgm_uniform", "kl_optimal"])
def test_the_guider_equals_the_sampler_node_however_often_it_is_reused(models, scheduler):
    settings = guidance(models, concepts=concepts(models), sigma=0.1)
    pair = run_node(VicoEditGuider, **sides(models), draws=1, guidance=settings).args
    expected = sampled(models, scheduler=scheduler, guidance=settings)
    for _ in range(2):
        assert all(torch.equal(output, expected) for output in custom(models, *pair, scheduler=scheduler))


@pytest.mark.parametrize("steps", [4, 12, 50])
@pytest.mark.parametrize(
    ("build", "reference", "level"),
    [(small_models.flux1, picture(1), 0.98), (small_models.flux1, None, 0.95), (small_models.qwen, picture(1), 0.966)],
)
def test_by_default_the_start_follows_the_steps_and_the_model(build, reference, level, steps):
    model, calls = watched(build().model)
    inputs = {"target": encode(build(), "a star", reference), "source_scale": 1, "target_scale": 1}
    sample(build(), model=model, steps=steps, start=0, **inputs)
    times = [call["t"] for call in calls[::2]]
    assert times[0] == pytest.approx(level, abs=1e-3)
    assert times == sorted(set(times), reverse=True)
    assert 0.75 * steps <= len(times) <= steps


@pytest.mark.slow
def test_a_reference_without_guidance_holds_the_backdrop():
    models, case = small_models.miniature(), miniature_case(101, 1, "replace")
    inputs = {"source": encode(models, case.source_prompt), "target": encode(models, case.prompt, case.reference)}
    latent = {"samples": models.vae.encode(case.source)}

    def backdrop_db(**more):
        result = models.vae.decode(sampled(models, latent=latent, steps=12, start=0, **inputs, **more))
        return float(score(case.truth, result.movedim(-1, 1))["backdrop_db"])

    assert backdrop_db() > 36 > 33 > backdrop_db(guidance=guidance(models, strength=0))


def test_with_noise_disabled_the_guider_draws_its_own(models):
    model, calls = watched(models.model)
    custom(models, *run_node(VicoEditGuider, **sides(models) | {"model": model}).args, noise=DisableNoise.execute()[0])
    assert calls[0]["x"].std() > 0.7


def test_a_wrong_partner_is_named(models):
    guider, sampler = run_node(VicoEditGuider, **sides(models)).args
    with pytest.raises(ValueError, match="sampler must be the SAMPLER output"):
        custom(models, guider, comfy.samplers.sampler_object("euler"))
    with pytest.raises(ValueError, match="guider must be the GUIDER output"):
        custom(models, BasicGuider.execute(models.model, encode(models, "a star"))[0], sampler)
