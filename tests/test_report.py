"""What the nodes say, each line when it holds and only then."""

import pytest
import small_models
import torch
from helpers import edit, encode, picture, sample

from tools.evaluation.cases import miniature_case
from vicoedit.vico_sampler.method.phrases import reads_as_instruction

CASE = miniature_case(101, 1, "replace")
WORDS = {name: getattr(CASE, name) for name in ("prompt", "source_prompt", "keep", "change", "seed")}


def miniature_report(**inputs):
    defaults = {"image": CASE.source, "reference": CASE.reference, "steps": 0, "preset": "fast"}
    return edit(small_models.miniature(), **WORDS | defaults | inputs).ui["text"][0]


def report(**inputs):
    return edit(small_models.flux1(), **inputs).ui["text"][0]


@pytest.mark.slow
def test_a_good_edit_says_what_was_done_and_nothing_else():
    family, size, changed = miniature_report().splitlines()
    assert (family, size) == ("Family: flux1-kontext.", "Edited the whole picture at 192×192, in 12 steps.")
    assert 15 < int(changed.removesuffix("% of the picture changed.")) < 50


@pytest.mark.slow
@pytest.mark.parametrize(("left", "right", "share", "cut_off"), [(0, 168, "66%", False), (60, 100, "16%", True)])
def test_a_mask_is_measured_and_a_subject_at_its_edge_is_noticed(left, right, share, cut_off):
    mask = torch.zeros(1, 192, 192)
    mask[:, 48:, left:right] = 1
    text = miniature_report(mask=mask, crop="off")
    assert f"The mask confines the edit to {share} of the picture." in text
    assert ("meets the mask's edge" in text) == cut_off


@pytest.mark.slow
def test_a_kept_thing_that_changed_is_named_and_so_is_a_change_of_most_of_the_picture():
    text = miniature_report(reference=None, prompt="a diamond on snow under the night")
    assert "Most of the picture changed" in text
    assert f'"{CASE.keep.split(",")[0]}" is in keep, but it changed' in text


def test_a_missing_reference_is_noticed_where_the_model_reads_one():
    assert "No reference arrived" in report()
    assert "No reference arrived" not in report(reference=picture(1)) + report(family="flux1-dev")


def test_an_instruction_is_noticed():
    assert "reads as an instruction" in report(prompt="Replace the box with this")
    assert all(map(reads_as_instruction, ["please put it on the table", "swap mug for teapot", "把杯子换成茶壶"]))
    assert not any(map(reads_as_instruction, ["a place mat", "change purse on a table", "make-up on a shelf"]))


def test_the_hint_for_an_unchanged_picture_has_a_ceiling():
    assert "raise strength, to 1.5 at most" in report(source_prompt="a star", strength=1.5 / 5.5)
    assert (
        "try another seed"
        in edit(small_models.flux1(False), source_prompt="a star", steps=0, strength=1.5).ui["text"][0]
    )


def test_a_high_strength_is_named():
    assert "strength above 1.5" in report(strength=2)


def test_a_batch_says_which_results_a_line_holds_for():
    text = report(image=picture(batch=2), source_prompt="a star", strength=1.5 / 5.5)
    assert "In result 1, 2:\nNext to nothing changed" in text


def test_a_stretched_mask_is_noticed():
    assert "stretched to fit" in report(mask=torch.ones(1, 32, 64))
    assert "stretched to fit" not in report(mask=torch.ones(1, 64, 64))


def test_the_sampler_notices_a_late_start_and_a_missing_reference():
    models = small_models.flux1()
    target = encode(models, "a star", picture(1))
    assert "too late for a reference" in sample(models, target=target).ui["text"][0]
    assert sample(models, target=target, start=0).ui["text"][0] == "Ran 4 steps from noise level 0.98."
    assert "No reference arrived" in sample(models).ui["text"][0]
