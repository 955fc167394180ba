"""True CFG and few-step sampling: on the miniature's two stand-ins, and the levels that real families are given."""

from functools import cache, partial

import pytest
import small_models as small
import torch
from comfy.samplers import calculate_sigmas
from comfy_extras.nodes_flux import Flux2Scheduler
from helpers import edit, encode, guidance, picture, sampled, watched
from quality import SEED, cases, mean_scores, means, scores

from tools.evaluation.cases import miniature_case
from tools.evaluation.models import BAKED_GUIDANCE, load_models
from tools.evaluation.rows import filled, one_node
from vicoedit.vico_sampler.method.sides import Prediction, difference
from vicoedit.vico_sampler.pictures.framing import Box

stand_in = cache(load_models)


@pytest.mark.parametrize("name", BAKED_GUIDANCE)
def test_a_stand_in_is_the_miniature_at_that_guidance(name):
    x, t, text = torch.randn(1, 16, 4, 4), torch.tensor([0.7]), encode(small.miniature(), "a star")[0][0]
    expected = small.miniature().model.model.diffusion_model(x, t, text, guidance=torch.tensor([BAKED_GUIDANCE[name]]))
    assert torch.allclose(stand_in(name).model.model.diffusion_model(x, t, text), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", BAKED_GUIDANCE)
def test_the_subject_arrives_with_no_blotches_and_the_horizon_stays(name):
    """A few subjects in a hundred come out with their colours swapped, but none may have a blotch or a ghost."""
    results = [scores(case, one_node(stand_in(name), case)) for case in cases("replace", 8)]
    result = means(results)
    assert result["likeness"] > 0.65
    assert result["backdrop_db"] > 37
    assert min(each["backdrop_db"] for each in results) > 34
    assert max(each["leftover"] for each in results) < 0.05


@pytest.mark.slow
def test_a_few_step_model_places_a_subject_and_removes_one():
    assert mean_scores(partial(filled, stand_in("baked")), "replace")["likeness"] > 0.75
    removals = [scores(case, one_node(stand_in("baked"), case)) for case in cases("remove", 5)]
    assert means(removals)["hole_db"] > 21.5
    assert removals[-1]["hole_db"] > 23


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("steps", [0, 8])
@pytest.mark.parametrize("family", ["qwen-image-edit-2509-lightning", "flux2-klein"])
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


@pytest.mark.parametrize("chained", [True, False])
def test_a_chained_draw_starts_from_where_the_one_before_was_heading(chained):
    """Unchained, the draws of one level all start from the same edit, which at the first level is none."""
    models, heading = small.miniature(), []
    model, calls = watched(models.model, lambda denoised, _: heading.append(denoised) or denoised)
    sampled(models, model=model, draws=2, chained=chained, guidance=guidance(models, strength=0))
    (t,) = {call["t"] for call in calls[:4]}
    first, second = (calls[target]["x"] - calls[target - 1]["x"] for target in (1, 3))
    expected = (1 - t) * (heading[1] - heading[0])
    assert not first.any()
    assert expected.abs().max() > 0.01
    assert torch.allclose(second, chained * expected, atol=1e-4)


def test_chained_draws_refuse_n_min():
    with pytest.raises(ValueError, match=r"^n_min would be ignored"):
        sampled(small.miniature(), chained=True, n_min=1)
