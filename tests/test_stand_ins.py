"""True CFG and few-step sampling: on the miniature's two stand-ins, and the levels that real families are given."""

from functools import cache
from statistics import mean

import pytest
import small_models as small
import torch
from comfy.samplers import calculate_sigmas
from comfy_extras.nodes_flux import Flux2Scheduler
from helpers import edit, encode, picture, sampled, watched

from miniature.cases import score
from tools.evaluation.cases import miniature_case
from tools.evaluation.models import BAKED_GUIDANCE, load_models
from tools.evaluation.rows import filled, one_node
from vicoedit.vico_sampler.method.sides import Prediction, difference
from vicoedit.vico_sampler.pictures.framing import Box

SEED = 101
stand_in = cache(load_models)


def scores(case, edited):
    return {name: float(value) for name, value in score(case.truth, edited.movedim(-1, 1)).items()}


@pytest.mark.parametrize("name", BAKED_GUIDANCE)
def test_a_stand_in_is_the_miniature_at_that_guidance(name):
    x, t, text = torch.randn(1, 16, 4, 4), torch.tensor([0.7]), encode(small.miniature(), "a star")[0][0]
    expected = small.miniature().model.model.diffusion_model(x, t, text, guidance=torch.tensor([BAKED_GUIDANCE[name]]))
    assert torch.allclose(stand_in(name).model.model.diffusion_model(x, t, text), expected, atol=1e-4)


@pytest.mark.parametrize("name", BAKED_GUIDANCE)
def test_the_subject_arrives_with_no_blotches_and_the_horizon_stays(name):
    """Likeness is a mean, since a few subjects in a hundred come out with their colours swapped."""
    cases = [miniature_case(SEED, index, "replace") for index in range(12, 24)]
    results = [scores(case, one_node(stand_in(name), case)) for case in cases]
    assert mean(each["likeness"] for each in results) > 0.65
    assert mean(each["backdrop_db"] for each in results) > 37
    assert min(each["backdrop_db"] for each in results) > 34
    assert max(each["leftover"] for each in results) < 0.05


def test_a_few_step_model_places_a_subject_and_removes_one():
    case, empty = miniature_case(SEED, 1, "replace"), miniature_case(SEED, 4, "remove")
    assert scores(case, filled(stand_in("baked"), case))["likeness"] > 0.75
    assert scores(empty, one_node(stand_in("baked"), empty))["hole_db"] > 23


def test_strength_sets_how_far_a_few_step_edit_goes():
    case = miniature_case(SEED, 3, "replace")
    changes = [(one_node(stand_in("baked"), case, strength=each) - case.source).abs().mean() for each in (0.5, 1, 1.5)]
    assert changes[0] < changes[1] < changes[2]


def test_guidance_acts_on_the_subject_and_not_on_the_backdrop():
    subject, zero = Box(4, 12, 4, 12), torch.zeros(1, 4, 16, 16)
    plain = zero + subject.mask((16, 16))
    v = difference([Prediction(zero)], [Prediction(3 * plain + 0.5, unguided=plain)], zero, 0.9, None)
    assert Box(5, 11, 5, 11).of(v).eq(3.5).all()
    assert not v[..., :3, :].any()


@pytest.mark.parametrize("steps", [0, 8])
@pytest.mark.parametrize("family", ["qwen-image-edit-lightning", "flux2-klein"])
def test_a_few_step_model_meets_only_the_levels_of_its_own_template(family, steps):
    models = small.flux2(klein=True) if family == "flux2-klein" else small.qwen()
    own = calculate_sigmas(models.model.get_model_object("model_sampling"), "simple", steps or 4)
    if family == "flux2-klein":
        own = Flux2Scheduler.execute(steps or 4, 32, 32)[0]
    model, calls = watched(models.model)
    inputs = {"model": model, "family": family, "reference": picture(1), "steps": steps}
    edit(models, **inputs)
    assert sorted({call["t"] for call in calls}, reverse=True) == own[:-1].tolist()
    calls.clear()
    everywhere = torch.ones(1, 32, 32)
    edit(models, placement="fill", mask=everywhere, reference_mask=Box(8, 24, 8, 24).mask((32, 32))[0], **inputs)
    assert set() < {call["t"] for call in calls} < set(own.tolist())


def test_the_sampler_node_chains_on_request():
    models = small.miniature()
    assert not torch.allclose(sampled(models, draws=2, chained=True), sampled(models, draws=2), atol=1e-2)
    with pytest.raises(ValueError, match=r"^n_min would be ignored"):
        sampled(models, chained=True, n_min=1)
