"""Pictures, masks and batches through the VicoEdit node."""

import folder_paths
import nodes
import pytest
import small_models
import torch
from helpers import edit, picture, watched

from tools import pictures


@pytest.fixture
def models():
    return small_models.flux1()


def half(height=64, width=64):
    mask = torch.zeros(1, height, width)
    mask[..., : width // 2] = 1
    return mask


@pytest.mark.parametrize("restore", [True, False])
@pytest.mark.parametrize("mask", [half(70, 50), half(140, 100), half(35, 26)[0]], ids=["own size", "larger", "smaller"])
def test_a_mask_of_any_size_confines_the_edit_exactly(models, mask, restore):
    source = picture(height=70, width=50)
    result, changed = edit(models, image=source, mask=mask, restore_pixels=restore).args[:2]
    assert torch.equal(result[:, :, 25:], source[:, :, 25:])
    assert not changed[:, :, 25:].any()
    assert not torch.equal(result, source)


@pytest.mark.parametrize("blank", [torch.zeros(64, 64), torch.zeros(1, 64, 64)])
def test_load_images_empty_mask_means_none(models, blank):
    inputs = {"reference": picture(1), "restore_pixels": False}
    masks = {"mask": blank, "reference_mask": blank, "invert_reference_mask": True}
    assert torch.equal(edit(models, **inputs, **masks)[0], edit(models, **inputs)[0])


def test_five_chained_edits_leave_the_untouched_pixels_bit_equal(models):
    source = result = picture(height=90, width=210)
    touched = torch.zeros(1, 90, 210, dtype=torch.bool)
    for step in range(5):
        mask = torch.zeros(1, 90, 210)
        mask[:, 25:65, 30 * step : 30 * step + 40] = 1
        result, changed = edit(models, image=result, mask=mask, seed=step, megapixels=0.004).args[:2]
        touched |= changed > 0
    assert 0 < touched.float().mean() < 0.4
    assert torch.equal(result[~touched], source[~touched])


def cut_out(hidden):
    """A subject in the left half, and `hidden` under alpha 0 in the right."""
    rgba = torch.cat([picture(1, 64, 64).mul(255).round() / 255, half()[..., None]], -1)
    rgba[:, :, 32:, :3] = torch.tensor(hidden)
    return rgba


def test_every_wiring_of_a_cut_out_gives_one_result_with_no_hidden_colour(models, tmp_path, monkeypatch):
    red, green = cut_out([1.0, 0, 0]), cut_out([0, 1.0, 0])
    pictures.write(red, tmp_path / "cut.png")
    monkeypatch.setattr(folder_paths, "input_directory", str(tmp_path))
    loaded, transparency = nodes.LoadImage().load_image("cut.png")
    wirings = [
        {"reference": red},
        {"reference": green},
        {"reference": green[..., :3], "reference_mask": half()},
        {"reference": loaded, "reference_mask": transparency, "invert_reference_mask": True},
        {"reference": red[..., :3]},
    ]
    first, *same, uncut = (edit(models, restore_pixels=False, **wiring)[0] for wiring in wirings)
    assert all(torch.allclose(first, other, atol=1e-4) for other in same)
    assert not torch.allclose(first, uncut, atol=1e-2)


def test_a_source_keeps_its_alpha_and_its_hidden_colour_stays_hidden(models):
    red, green = (edit(models, image=cut_out(hidden), megapixels=0.002)[0] for hidden in ([1.0, 0, 0], [0, 1.0, 0]))
    assert torch.equal(red[..., 3], half())
    assert torch.equal(red[:, :, :32], green[:, :, :32])
    assert torch.equal(red[:, :, 32:], cut_out([1.0, 0, 0])[:, :, 32:])


def test_greyscale_is_its_rgb_equal(models):
    grey = picture(channels=1)
    one, three = (edit(models, image=x, reference=x, restore_pixels=False)[0] for x in (grey, grey.repeat(1, 1, 1, 3)))
    assert torch.allclose(one, three, atol=1e-4)


@pytest.mark.parametrize(("scenes", "references"), [(1, 2), (2, 1), (2, 2)])
@pytest.mark.parametrize(
    ("build", "family"), [(small_models.miniature, "auto"), (small_models.qwen, small_models.QUICK_QWEN)]
)
def test_each_item_of_a_batch_is_what_it_would_be_alone_and_the_model_sees_one_at_a_time(
    build, family, scenes, references
):
    models, images, subjects = build(), picture(batch=scenes), picture(1, batch=references)
    model, calls = watched(models.model)
    inputs = {"family": family, "keep": "grass", "change": "ball", "restore_pixels": False}
    results, masks = edit(models, model=model, image=images, reference=subjects, **inputs).args[:2]
    alone, mask = edit(models, image=images[-1:], reference=subjects[-1:], **inputs).args[:2]
    assert torch.equal(results[1:], alone)
    assert torch.equal(masks[1:], mask)
    assert not torch.equal(results[0], results[1])
    assert {len(call["x"]) for call in calls} == {1}


def test_a_batch_of_references_shares_the_source_passes(models):
    model, calls = watched(models.model)
    edit(models, model=model, reference=picture(batch=3))
    assert [sum(("ref_latents" in call) == side for call in calls) for side in (False, True)] == [5, 18]


def test_prompts_as_typed_give_the_clean_result(models):
    clean = edit(models, prompt="a red star", keep="grass, sky", change="ball")[0]
    assert torch.equal(
        edit(models, prompt="\ufeffa red\r\nstar \n", keep="grass，\r\n\r\n sky, Sky", change=" ball ")[0], clean
    )


def test_an_edit_that_changes_nothing_says_so_and_returns_the_source(models):
    output = edit(models, source_prompt="a star", strength=1.5 / 5.5)
    assert "Next to nothing changed." in output.ui["text"][0]
    assert torch.equal(output[0], picture())
    assert not output[1].any()
