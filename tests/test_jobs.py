"""Placement, several regions, takes, the detail pass, removal and the preview, through the VicoEdit node."""

from dataclasses import replace

import pytest
import small_models
import torch
from helpers import edit, picture, watched
from quality import SEED, cases, means, scores

from miniature.cases import overlap
from tools.evaluation.cases import miniature_case
from vicoedit.vico_sampler.host.pipeline.encoding import encode_passes
from vicoedit.vico_sampler.host.pipeline.recipes import first_passes
from vicoedit.vico_sampler.host.pipeline.request import Models, Settings, make_request
from vicoedit.vico_sampler.method.filters import blur, resize
from vicoedit.vico_sampler.pictures.batches import MEGAPIXEL
from vicoedit.vico_sampler.pictures.framing import Box
from vicoedit.vico_sampler.pictures.job import read_job, read_references
from vicoedit.vico_sampler.pictures.sheets import CAPTION, TILE
from vicoedit.vico_sampler.pictures.shots import Subject

WORKING = 192**2 / MEGAPIXEL


def on_the_miniature(case, **inputs):
    words = {name: getattr(case, name) for name in ("prompt", "source_prompt", "keep", "change", "seed")}
    defaults = {"image": case.source, "reference": case.reference, "task": case.node_task, "preset": "fast", "steps": 0}
    return edit(small_models.miniature(), **words | defaults | inputs)


def enlarged(case, side):
    return resize(case.truth.source, (side, side), "bicubic").clamp(0, 1).movedim(1, -1)


@pytest.mark.slow
@pytest.mark.parametrize(("task", "by_words"), [("add", False), ("replace", False), ("replace", True)])
def test_fill_stands_the_subject_in_the_box(task, by_words):
    def measure(case):
        masks = {"mask": case.place().mask((192, 192))[0], "reference_mask": case.new_outline()[0]}
        output = on_the_miniature(case, placement="fill", **{} if by_words else masks)
        assert output.ui["text"][0].count("by the words in change") == 2 * by_words
        fit = overlap(case.truth, output[0].movedim(-1, 1), case.outline_in_place())
        return scores(case, output[0]) | {"overlap": float(fit)}

    result = means(map(measure, cases(task)))
    assert result["overlap"] > 0.8
    assert result["leftover"] < 0.02


@pytest.mark.slow
def test_a_removal_leaves_the_backdrop_and_no_ghost():
    """The last case's hole is filled best, so there even a faint ghost would show."""
    chosen = cases("remove", 5)
    results = [scores(case, on_the_miniature(case, reference=None)[0]) for case in chosen]
    result, last = means(results), chosen[-1]
    assert result["hole_db"] > 24
    assert result["backdrop_db"] > 45
    by_mask = on_the_miniature(last, reference=None, mask=last.truth.old_mask[0], keep="", change="")[0]
    for each in (results[-1], scores(last, by_mask)):
        assert each["hole_db"] > 28
        assert each["backdrop_db"] > 45


@pytest.mark.slow
@pytest.mark.parametrize("source_prompt", ["grass under the clouds", ""])
def test_a_caption_of_the_whole_picture_paints_no_sky_into_a_close_up_of_grass(source_prompt):
    case = miniature_case(SEED, 3, "add")
    large = enlarged(case, 768)
    mask = Box(600, 720, 300, 420).mask((768, 768))[0]
    result = on_the_miniature(case, image=large, mask=mask, megapixels=WORKING, source_prompt=source_prompt)[0]
    change = (result - large)[mask > 0]
    assert change.abs().amax(-1).gt(0.3).float().mean() > 0.15  # the ball, which is orange and green
    assert change[:, 2].gt(0.2).float().mean() < 0.03


@pytest.mark.slow
def test_the_detail_pass_runs_only_where_it_is_sharper_and_keeps_to_what_changed():
    def measure(case):
        inputs = {"image": (large := enlarged(case, 576)), "megapixels": WORKING, "preset": "balanced"}
        detailed, plain = (on_the_miniature(case, detail=on, **inputs) for on in (True, False))
        assert "A detail pass redrew" in detailed.ui["text"][0]
        assert torch.equal(detailed[1], plain[1])
        assert torch.equal(detailed[0][plain[1] == 0], large[plain[1] == 0])
        assert not torch.equal(detailed[0], plain[0])
        reduced = (resize(each[0].movedim(-1, 1), (192, 192)).movedim(1, -1) for each in (detailed, plain))
        return dict(zip(("detailed", "plain"), (scores(case, each)["likeness"] for each in reduced), strict=True))

    likeness = means(map(measure, cases("add", 2)))
    assert likeness["detailed"] > likeness["plain"] - 0.03
    assert "detail" not in on_the_miniature(miniature_case(SEED, 0, "add")).ui["text"][0]


@pytest.mark.slow
def test_a_detail_pass_that_draws_something_else_is_left_out():
    case = miniature_case(SEED, 0, "add")
    large = enlarged(case, 576)
    model, calls = watched(small_models.miniature().model)
    plain = on_the_miniature(case, image=large, megapixels=WORKING, detail=False, model=model)
    first_pass = len(calls)
    model, _ = watched(
        small_models.miniature().model, lambda output, count: output + 2 * (count > first_pass and count % 2)
    )
    spoilt = on_the_miniature(case, image=large, megapixels=WORKING, model=model)
    assert torch.equal(spoilt[0], plain[0])
    assert "drew something else" in spoilt.ui["text"][0]


WIDE = picture(height=64, width=256)
LEFT, RIGHT = (Box(16, 48, left, left + 32).mask((64, 256))[0] for left in (16, 208))


def in_a_wide_picture(**inputs):
    return edit(
        small_models.flux1(), **{"image": WIDE, "megapixels": 0.004, "strength": 3, "reference": picture(1)} | inputs
    )


def merged(left, right):
    return torch.where(LEFT[..., None] > 0, left[0], right[0])


def test_far_islands_are_each_edited_close_up_as_they_would_be_alone():
    both, left, right = (in_a_wide_picture(mask=mask) for mask in (LEFT + RIGHT, LEFT, RIGHT))
    assert torch.equal(both[0], merged(left, right))
    assert torch.equal(both[1], left[1] + right[1])
    assert min(left[1].sum(), right[1].sum()) > 0
    assert "Edited 2 places" in both.ui["text"][0]
    assert "places" not in in_a_wide_picture(mask=LEFT + LEFT.roll(40, -1)).ui["text"][0]


@pytest.mark.parametrize("mask", [torch.cat([LEFT, RIGHT]), LEFT + RIGHT], ids=["a batch", "one mask"])
def test_together_each_subject_goes_into_its_own_place_with_its_own_caption(mask):
    left = in_a_wide_picture(mask=LEFT, reference=picture(1), prompt="a star", source_prompt="sand")
    right = in_a_wide_picture(mask=RIGHT, reference=picture(2), prompt="a box", source_prompt="sand")
    references = torch.cat([picture(1), picture(2)])
    both = in_a_wide_picture(
        mask=mask, reference=references, prompt="a star\r\n\r\na box\n", source_prompt="sand", together=True
    )
    assert torch.equal(both[0], merged(left, right))


def test_a_later_region_leaves_an_earlier_one_intact():
    first = in_a_wide_picture(mask=LEFT)
    references = torch.cat([picture(1), picture(2)])
    both = in_a_wide_picture(mask=torch.cat([LEFT, LEFT.roll(16, -1)]), reference=references, together=True)
    assert torch.equal(both[0][first[1] > 0], first[0][first[1] > 0])
    assert both[1].sum() > 1.2 * first[1].sum()
    assert both[1].max() <= 1


def test_one_vision_encoding_serves_every_working_size_of_a_reference():
    job = read_job(picture(), None, read_references({"reference": (picture(1), None)}, invert=False))
    request = make_request(Models(*small_models.qwen()), job, Settings(prompt="a star", family="qwen-image-edit-2509"))
    (first,) = first_passes(request)
    passes = [replace(first, shot=replace(first.shot, subject=Subject(job, 0, side**2, 16))) for side in (32, 64)]
    small, large = (each.target for each in encode_passes(request, passes).values())
    assert small.caption[0][0] is large.caption[0][0]
    assert [{latent.shape[-1] for latent in target.reference_latents()} for target in (small, large)] == [{4}, {8}]
    assert large.negative[0][1].get("reference_latents") is None


def test_take_k_is_what_seed_plus_k_gives_alone():
    models, references, seed = small_models.flux1(), picture(1, batch=2), 2**64 - 1
    takes = edit(models, reference=references, takes=2, seed=seed)[0]
    alone = [edit(models, reference=each, seed=(seed + k) % 2**64)[0] for each in references.split(1) for k in (0, 1)]
    assert torch.equal(takes, torch.cat(alone))
    assert not torch.equal(takes[0], takes[1])


def test_every_reference_can_have_a_mask():
    models, mask = small_models.flux1(), Box(8, 24, 8, 24).mask((32, 32))[0]
    cut_out = torch.cat([picture(2), mask[..., None]], -1)
    expected = edit(models, reference=picture(1), reference_2=cut_out, reference_3=cut_out)[0]
    masked = {
        "reference_2": picture(2),
        "reference_2_mask": mask,
        "reference_3": picture(2),
        "reference_3_mask": 1 - mask,
    }
    assert torch.equal(edit(models, reference=picture(1), **masked)[0], expected)


def test_the_preview_shows_each_pass_from_the_crop_to_what_changed():
    images, masks, sheet = edit(
        small_models.flux1(), image=picture(height=TILE, width=TILE), reference=picture(1), megapixels=0.002, takes=2
    ).args
    assert sheet.shape == (1, 2 * (TILE + CAPTION), 6 * TILE, 3)
    crop, _, _, before, after, changed = sheet[:, -TILE:].split(TILE, 2)
    source = picture(height=TILE, width=TILE)
    for tile, expected in ((crop, source), (before, source), (after, images[1:]), (changed[..., 0], masks[1:])):
        assert torch.allclose(tile, expected, atol=1 / 250)


HAIRLINE = Box(321, 322, 100, 2400).mask((640, 2560))[0]
FAULTS = {
    "^placement is fill, but no reference": {"placement": "fill", "reference": None},
    "^placement is fill, but reference is not cut out": {"placement": "fill", "mask": LEFT},
    "^placement is fill and task is add, but mask is blank": {"placement": "fill", "task": "add", "change": "ball"},
    "^mask and change are both empty": {"task": "remove", "reference": None},
    "^task is remove, which brings nothing new": {"task": "remove", "mask": LEFT},
    "^together needs one picture": {"together": True},
    "^mask marks 2 places, and there are 3": {"together": True, "mask": LEFT + RIGHT, "reference": picture(batch=3)},
    "^mask marks only a speck or a thin line": {"together": True, "mask": HAIRLINE},
    "^mask marks only a speck": {"together": True, "mask": HAIRLINE, "reference": picture(batch=2)},
    "^prompt has 3 lines, and there are 2 places": {"together": True, "mask": LEFT + RIGHT, "prompt": "a\nb\nc"},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_job_that_cannot_be_done_is_named_before_the_model_runs(message):
    model, calls = watched(small_models.flux1().model)
    with pytest.raises(ValueError, match=message):
        in_a_wide_picture(model=model, **FAULTS[message])
    assert not calls


def test_what_is_protected_keeps_its_pixels_and_the_model_is_shown_it_throughout():
    post, (model, calls) = Box(0, 64, 24, 40).mask((64, 64))[0], watched(small_models.flux1().model)
    inputs = {
        "image": (source := picture(0, 64, 64)),
        "reference": picture(1),
        "strength": 3,
        "model": model,
        "steps": 10,
    }
    result, changed, _ = edit(small_models.flux1(), protect=post, **inputs).args
    assert torch.equal(result[post > 0], source[post > 0])
    assert changed.any() and not changed[post > 0].any()
    assert torch.equal(calls[-1]["x"][..., 3:5], calls[-2]["x"][..., 3:5])
    assert edit(small_models.flux1(), **inputs)[1][post > 0].any()


@pytest.mark.slow
def test_a_removal_from_a_large_photograph_leaves_no_edge_of_the_subject():
    case = miniature_case(SEED, 4, "remove")
    large, old = enlarged(case, 640), resize(case.truth.old_mask, (640, 640))
    output = on_the_miniature(case, image=large, reference=None, mask=old[0], megapixels=WORKING)
    edges = (output[0] - blur(output[0].movedim(-1, 1), 3).movedim(1, -1))[:, 340:][old[0, :, 340:] > 0]  # on the grass
    assert edges.abs().max() < 6 / 255
    assert "detail" not in output.ui["text"][0]
