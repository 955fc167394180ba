"""Edits on the trained miniature, scored against its ground truth. docs/evaluation.md has the full-size runs."""

import pytest
import small_models
import torch
from helpers import edit
from quality import cases, mean_scores, means, scores

from miniature import scenes
from tools.evaluation.models import Models
from tools.evaluation.rows import ROWS, one_node
from vicoedit.vico_sampler.method.filters import erode
from vicoedit.vico_sampler.pictures.framing import Box

pytestmark = pytest.mark.slow


@pytest.fixture
def models():
    return Models(*small_models.miniature(), "flux1-kontext")


@pytest.mark.parametrize(
    ("row", "task"),
    [
        ("balanced", "replace"),
        ("prompt-only", "add"),
        ("fast", "replace"),
        ("4-steps", "replace"),
        ("pasted", "replace"),
    ],
)
def test_the_subject_arrives_and_the_backdrop_stays(models, row, task):
    result = mean_scores(lambda case: ROWS[row].edit(models, case), task)
    assert result["backdrop_db"] > (38 if row == "4-steps" else 35)  # four steps give 37 even unchained
    assert result["likeness"] > 0.6
    assert result["leftover"] < 0.05


@pytest.mark.parametrize("blank", ["keep", "change"])
def test_either_list_works_alone(models, blank):
    result = mean_scores(lambda case: one_node(models, case, preset="fast", **{blank: ""}), "replace")
    assert result["backdrop_db"] > 34
    assert result["likeness"] > 0.6


def test_an_added_subject_appears_whole_inside_the_mask(models):
    mask = Box(56, 168, 10, 118).mask((192, 192))

    def measure(case):
        edited = one_node(models, case, preset="fast", mask=mask[0], restore_pixels=True)
        subject = (edited - case.source).abs().amax(-1) > 0.25
        return scores(case, edited) | {"at_edge": float((subject * (mask - erode(mask, 3))).sum() / subject.sum())}

    result = means(map(measure, cases("add")))
    assert result["likeness"] > 0.6
    assert result["at_edge"] < 0.01


def test_cropping_to_the_change_concept_edits_only_round_the_old_subject(models):
    def measure(case):
        edited = one_node(models, case, preset="fast", crop="change")
        return scores(case, edited) | {"untouched": float((edited == case.source).all(-1).float().mean())}

    result = means(map(measure, cases("replace")))
    assert result["untouched"] > 0.25
    assert result["leftover"] < 0.05


def ball_on_grass():
    backdrop = scenes.Backdrops(torch.tensor([0]), torch.tensor([0]), torch.rand(1, 64))
    ball = scenes.Subjects(
        torch.tensor([0]), torch.tensor([0]), torch.zeros(1, 2), torch.tensor([[0.5, 0.6]]), torch.tensor([0.22])
    )
    return backdrop, ball, scenes.draw(backdrop, ball)[0].movedim(1, -1)


def text_only(source, prompt):
    inputs = {"source_prompt": "a red ball on grass under the sky", "steps": 0, "preset": "fast"}
    return edit(small_models.miniature(), image=source, prompt=prompt, **inputs)


def test_a_text_only_edit_gives_the_named_colour_and_shape():
    backdrop, ball, source = ball_on_grass()
    output = text_only(source, "a blue star on grass under the sky")
    red, green, blue = output[0][0].unbind(-1)
    blue_part = (blue > 0.8) & (red < 0.45) & (green < 0.45)
    subject = (
        output[0] - scenes.draw(backdrop, scenes.replace(ball, radius=0 * ball.radius))[0].movedim(1, -1)
    ).abs().amax(-1)[0] > 0.3
    centre, area = subject.nonzero().float().mean(0).flip(0)[None] / 192, subject.sum()

    def fit(shape):
        shaped = scenes.replace(ball, shape=torch.tensor([shape]), centre=centre)
        radius = ball.radius * (area / scenes.draw(backdrop, shaped)[1].sum()).sqrt()
        return float((scenes.draw(backdrop, scenes.replace(shaped, radius=radius))[1][0, 0] * subject).sum() / area)

    assert scenes.SHAPES[max(range(len(scenes.SHAPES)), key=fit)] == "star"
    assert blue_part.sum() > 0.4 * area
    assert torch.equal(output[0][:, :30], source[:, :30])
    assert "Next to nothing" not in output.ui["text"][0]


def test_a_whole_picture_edit_changes_sky_and_ground():
    result, changed = text_only(ball_on_grass()[2], "a red ball on snow under the night").args[:2]
    assert result[:, 50:60].mean() < 0.3
    assert result[:, -20:].mean() > 0.7
    assert changed.mean() > 0.85
