"""Conditionings from a model's own nodes, through VicoEdit."""

import node_helpers
import pytest
import small_models as small
import torch
from comfy_extras.nodes_qwen import TextEncodeQwenImageEditPlus
from helpers import edit, encode, picture, watched

from tools.evaluation.cases import miniature_case
from vicoedit.vico_sampler.host.models.families import start_level
from vicoedit.vico_sampler.method.filters import resize
from vicoedit.vico_sampler.pictures.batches import MEGAPIXEL
from vicoedit.vico_sampler.pictures.framing import Box
from vicoedit.vico_sampler.pictures.job import read_job, read_references
from vicoedit.vico_sampler.pictures.shots import Subject

unknown_editor = small.omnigen2  # it reads references, with true CFG, and has no blocks that the pack can hook


def ready_made(models, seed=1, **inputs):
    sides = {"source": encode(models, "a ball"), "target": encode(models, "a star", picture(seed) if seed else None)}
    return edit(models, **{"prompt": "", "steps": 4} | sides | inputs)


def as_vicoedit_frames(reference, pixels):
    job = read_job(reference, None, read_references({"reference": (reference, None)}, invert=False))
    return Subject(job, 0, pixels, 16).pictures()[0].movedim(1, -1)


@pytest.mark.slow
@pytest.mark.parametrize("side", [192, 576], ids=["whole", "with a detail pass"])
def test_conditionings_equal_to_ours_give_the_same_picture(side):
    models, case = small.miniature(), miniature_case(101, 0, "add")
    image = resize(case.truth.source, (side, side), "bicubic").clamp(0, 1).movedim(1, -1)
    inputs = {"image": image, "task": "add", "preset": "fast", "steps": 0, "seed": case.seed}
    inputs |= {"keep": case.keep, "change": case.change, "megapixels": 192**2 / MEGAPIXEL}
    ours = edit(models, prompt=case.prompt, source_prompt=case.source_prompt, reference=case.reference, **inputs)
    source = encode(models, case.source_prompt)
    target = encode(models, case.prompt, as_vicoedit_frames(case.reference, 192**2))
    theirs = edit(models, prompt="", source=source, target=target, **inputs)
    assert ours[1].any()
    assert ("A detail pass redrew" in ours.ui["text"][0]) == (side > 192)
    assert torch.equal(theirs[0], ours[0])
    assert theirs.ui == ours.ui


@pytest.mark.slow
def test_fill_places_the_reference_and_finds_both_subjects_by_words():
    models, case = small.miniature(), miniature_case(101, 0, "replace")
    inputs = {"image": case.source, "reference": case.reference, "placement": "fill", "preset": "fast", "steps": 5}
    inputs |= {"keep": case.keep, "change": case.change}
    ours = edit(models, prompt=case.prompt, source_prompt=case.source_prompt, **inputs)
    source, target = encode(models, case.source_prompt), encode(models, case.prompt, case.reference)
    theirs = edit(models, prompt="", source=source, target=target, **inputs)
    assert theirs.ui["text"][0].count("by the words in change") == 2
    # Only VicoEdit's own reference is cut out for the model too.
    assert (theirs[0] - ours[0]).abs().mean() < 0.25 * (case.source - ours[0]).abs().mean()


def test_a_close_up_is_guided_as_it_is_with_captions():
    models, mask = small.flux1(), Box(16, 48, 16, 48).mask((64, 256))[0]
    inputs = {"image": picture(height=64, width=256), "mask": mask, "megapixels": 0.004, "strength": 3, "steps": 4}
    ours = edit(models, source_prompt="a ball", **inputs)
    assert "close up" in ours.ui["text"][0]
    assert ours[1].any()
    assert torch.equal(ready_made(models, seed=None, **inputs)[0], ours[0])


def test_a_removal_is_the_same_as_with_captions():
    models, inputs = small.flux1(), {"task": "remove", "mask": Box(8, 24, 8, 24).mask((32, 32))[0], "steps": 4}
    ours, theirs = edit(models, source_prompt="a ball", **inputs), ready_made(models, seed=None, **inputs)
    assert torch.equal(theirs[0], ours[0])
    assert theirs.ui == ours.ui


@pytest.mark.parametrize("family", ["other", "other-few-step"])
def test_an_unknown_model_gets_its_reference_an_early_start_and_exact_pixels(family):
    models, image, mask = unknown_editor(), picture(height=50, width=70), Box(10, 40, 20, 50).mask((50, 70))[0]
    model, calls = watched(models.model)
    inputs = {"model": model, "family": family, "image": image, "mask": mask, "preset": "fast", "restore_pixels": False}
    one, other = (ready_made(models, seed, **inputs) for seed in (1, 2))
    assert calls[0]["t"] == pytest.approx(start_level(model, with_reference=True) if family == "other" else 1, abs=1e-3)
    assert not torch.equal(one[0], other[0])
    assert torch.equal(one[0][mask == 0], image[mask == 0])
    assert "No reference" not in one.ui["text"][0]

    early, calls[:] = calls[0]["t"], []
    assert "No reference arrived in target" in ready_made(models, None, **inputs).ui["text"][0]
    assert (calls[0]["t"] < early) == (family == "other")


@pytest.mark.parametrize("name", ["source_negative", "target_negative"])
def test_a_negative_is_the_empty_prompt_unless_one_is_given(name):
    models = unknown_editor()
    default, empty, given = (
        ready_made(models, family="other", restore_pixels=False, **negative)[0]
        for negative in ({}, {name: encode(models, "")}, {name: encode(models, "a box")})
    )
    assert torch.equal(default, empty)
    assert not torch.equal(default, given)


def test_each_picture_and_take_of_a_batch_is_what_it_would_be_alone():
    models, images = small.flux1(), picture(batch=2)
    alone = [ready_made(models, image=image)[0] for image in images.split(1)]
    takes = ready_made(models, image=images, takes=2)[0]
    assert torch.equal(takes[::2], torch.cat(alone))
    assert not torch.equal(takes[0], takes[1])


def test_the_hosts_own_encoding_node_serves_and_gets_the_familys_method_unless_it_has_one():
    models = small.qwen()
    model, calls = watched(models.model)
    source = TextEncodeQwenImageEditPlus.execute(models.clip, "a ball")[0]
    target = TextEncodeQwenImageEditPlus.execute(models.clip, "a star", None, picture(1))[0]
    for own, expected in (({}, "index_timestep_zero"), ({"reference_latents_method": "index"}, "index")):
        extras = {"reference_latents": [models.vae.encode(picture(1))], **own}
        sides = {"source": source, "target": node_helpers.conditioning_set_values(target, extras)}
        calls.clear()
        edit(models, model=model, family="qwen-image-edit-2511-lightning", prompt="", steps=4, **sides)
        assert {call.get("ref_latents_method") for call in calls} == {None, expected}


def test_a_model_that_does_not_read_the_reference_is_found_out():
    with pytest.raises(ValueError, match=r"^target carries a reference, but model does not read references"):
        ready_made(small.sd3(), family="other-few-step")


def star(reference=None, **extras):
    return lambda models: node_helpers.conditioning_set_values(encode(models, "a star", reference), extras)


FILL = {"placement": "fill", "task": "add", "mask": torch.ones(1, 32, 32), "reference": picture(1)}
FAULTS = [
    ("target is connected, but source is not", {"source": None}),
    ("source is connected, but target is not", {"target": None}),
    ("target_negative is connected, but source is not", {"source": None, "target": None, "target_negative": star()}),
    ("prompt would be ignored, since target", {"prompt": "a star"}),
    ("source_prompt would be ignored, since source", {"source_prompt": "a ball"}),
    ("reference would be ignored, since target", {"reference": picture(1)}),
    ("reference_2 would be ignored, since target", FILL | {"reference_2": picture(2)}),
    ("reference holds a batch", FILL | {"reference": picture(1, batch=2)}),
    ("placement is fill, but no reference arrived to place", FILL | {"reference": None}),
    ("task is remove, which brings nothing new, but target", {"task": "remove"}),
    ("target carries 1 references, and family flux1-dev reads 0", {"family": "flux1-dev"}),
    ("target holds a batch", {"target": star(picture(1, batch=2))}),
    ("source carries a reference", {"source": star(picture(1))}),
    ("target carries a control picture, an area or a mask", {"target": star(mask=torch.ones(1, 32, 32))}),
    ("target_negative would be ignored", {"target_negative": star()}),
]


@pytest.mark.parametrize(("message", "inputs"), FAULTS, ids=[message for message, _ in FAULTS])
def test_an_input_that_would_be_lost_is_named_before_the_model_runs(message, inputs):
    models = small.flux1()
    model, calls = watched(models.model)
    inputs = {name: value(models) if callable(value) else value for name, value in inputs.items()}
    with pytest.raises(ValueError, match=f"^{message}"):
        ready_made(models, model=model, **inputs)
    assert not calls


def test_a_few_step_model_takes_no_negative():
    models = unknown_editor()
    with pytest.raises(ValueError, match=r"^source_negative would be ignored"):
        ready_made(models, family="other-few-step", source_negative=encode(models, ""))
