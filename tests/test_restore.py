"""VicoRestore, on the studio's pairs as a model would return them."""

import pytest
import torch
from helpers import picture

from studio.autoencoders import load_vae
from studio.photographs import drifted, load_pair
from studio.scores import score
from tools.evaluation.restore import displaced
from tools.host import run_node
from tools.weights import studio_vae
from vicoedit.nodes import VicoRestore
from vicoedit.vico_sampler.method.filters import blur, resize
from vicoedit.vico_sampler.pictures.framing import Box
from vicoedit.vico_sampler.restore.align import align

SIZE = (448, 576)
SMALL = (224, 288)
SHIFT, ZOOM = torch.tensor([0.013, -0.017]), torch.tensor([1.03, 0.98])


def restore(source, edited, **inputs):
    output = run_node(VicoRestore, source=source.movedim(1, -1), edited=edited.movedim(1, -1), **inputs)
    return output[0].movedim(-1, 1), output[1], output.ui["text"][0]


def returned(after, size=SMALL):
    return resize(displaced(drifted(after), SHIFT, ZOOM), size, "bicubic").clamp(0, 1)


def small(name):
    return load_pair(name).resized(SMALL)


@pytest.mark.parametrize("name", ["old-shadow", "white-on-white"])
def test_a_shift_and_a_zoom_are_found_to_a_fraction_of_a_pixel(name):
    pair = load_pair(name)
    across, down = (0.5 + (torch.tensor([-0.5, 0.5]) - shift) / zoom for shift, zoom in zip(SHIFT, ZOOM, strict=True))
    position = align(pair.before, returned(pair.after, SIZE)).position
    assert position == pytest.approx([*down.tolist(), *across.tolist()], abs=0.4 / max(SIZE))


@pytest.mark.parametrize("name", ["old-shadow", "reflection", "new-lettering"])
def test_the_edit_arrives_and_the_rest_is_the_sources_own(name):
    pair = load_pair(name)
    result, changed, report = restore(pair.before, returned(pair.after, SIZE))
    scores = score(result, pair)
    assert scores["subject"] > 0.9
    assert scores.get("effects", 1) > 0.85
    assert scores.get("ghost", 0) < 0.08
    assert scores["backdrop_db"] > 50
    assert changed.gt(0).float().mean() < 0.2
    assert torch.equal(result[..., changed[0] == 0], pair.before[..., changed[0] == 0])
    assert "Aligned the edit, which had moved by up to 3% of a side." in report.splitlines()


def test_a_tint_leaves_the_subject_too():
    pair = small("floating")
    result, _, _ = restore(pair.before, 0.92 * pair.after + torch.tensor([0.07, 0.03, 0.0]).view(3, 1, 1))
    assert (result - pair.after)[..., pair.new[0, 0] > 0.99].mean(-1).abs().max() < 0.012


def test_a_strong_change_to_the_whole_picture_is_not_taken_for_a_tint():
    source = small("floating").before
    grey = source.mean(1, keepdim=True)
    result, _, report = restore(source, grey)
    assert (result - grey).abs().mean() < 0.02
    assert "Most of the picture changed." in report


@pytest.mark.parametrize("cropped", [True, False], ids=["cropped", "stretched"])
def test_an_edit_of_other_proportions_finds_its_place(cropped):
    pair = load_pair("long-shadow")
    seen = pair.after[..., 128:-128] if cropped else pair.after
    result, changed, report = restore(pair.before, returned(seen, (448, 448)))
    assert score(result, pair)["subject"] > 0.9
    assert not changed[..., :100].any()
    assert ("does not cover 2" in report and "% of source" in report) == cropped


def test_a_subject_that_the_crop_cuts_is_reported():
    pair = small("long-shadow").map(lambda x: x[..., 72:])
    result, _, report = restore(pair.before, pair.after[..., 24:-24])
    assert torch.equal(result[..., :24], pair.before[..., :24])
    assert "meets the edge of edited" in report


def test_an_edit_larger_than_models_make_keeps_its_finest_detail():
    source = load_pair("glass").resized((1344, 1728)).before
    edited, stripes = source.clone(), 0.2 * (torch.arange(200) % 2)
    Box(600, 800, 700, 900).of(edited).copy_(torch.tensor([0.1, 0.1, 0.7]).view(3, 1, 1) + stripes)
    result, _, _ = restore(source, edited)
    assert Box(620, 780, 720, 880).of(result - edited).abs().mean() < 0.02


def test_on_a_plain_backdrop_a_new_subject_stays_where_it_was_drawn():
    source, edited = torch.ones(2, 1, 3, *SMALL)
    Box(80, 140, 100, 160).of(source).fill_(0.2)
    Box(70, 150, 115, 165).of(edited).fill_(0.6)
    result, _, report = restore(source, edited)
    assert (result - edited).abs().max() < 0.02
    assert "too plain to align by" in report


@pytest.mark.parametrize("spoil", [torch.rand_like, torch.ones_like, lambda x: x.flip(-2), lambda x: x[..., :64, :]])
def test_pictures_that_do_not_match_are_refused(spoil):
    pair = small("old-shadow")
    with pytest.raises(ValueError, match=r"^edited does not match source in item 1: .* Give source"):
        restore(pair.before, spoil(pair.after))


def test_errors_name_the_input_and_the_item():
    pair = small("glass")
    with pytest.raises(ValueError, match=r"^edited does not match source in item 2"):
        restore(pair.before, torch.cat([pair.after, pair.after.flip(-2)]))
    with pytest.raises(ValueError, match=r"^source holds 2 items and edited holds 3"):
        restore(pair.before.expand(2, -1, -1, -1), pair.after.expand(3, -1, -1, -1))
    with pytest.raises(ValueError, match=r"^source is 8×8"):
        restore(pair.before[..., :8, :8], pair.after)


def test_one_source_serves_a_batch_and_keeps_its_alpha():
    pair = small("glass")
    source = torch.cat([pair.before, torch.rand(1, 1, *SMALL)], 1)
    result, changed, report = restore(source, torch.cat([pair.after, pair.before]))
    assert torch.equal(result[0, 3], source[0, 3])
    assert (result[:1, :3] - pair.after).abs().mean() < 0.005
    assert torch.equal(result[1], source[0])
    assert not changed[1].any()
    assert "In result 2:\nNext to nothing changed." in report


def test_a_mask_confines_the_edit():
    pair, mask = small("floating"), torch.zeros(1, *SMALL)
    mask[:, :110] = 0.5
    result, changed, _ = restore(pair.before, returned(pair.after), mask=mask)
    assert changed[0][pair.new[0, 0] > 0.99].min() > 0.99
    assert torch.equal(result[..., 110:, :], pair.before[..., 110:, :])


@pytest.mark.parametrize("size", [(32, 32), (33, 900), (900, 33), (101, 67)])
def test_an_unedited_picture_of_any_shape_comes_back_as_it_was(size):
    source = blur(picture(0, *size).movedim(-1, 1), 1)
    result, _, _ = restore(source, resize(source, [2 * side for side in size], "bicubic"))
    assert torch.equal(result, source)


def test_with_the_vae_its_error_is_not_taken_for_an_edit():
    vae, source = load_vae(studio_vae()), load_pair("old-shadow").resized((112, 144)).before
    decoded = vae.decode(vae.encode(source.movedim(1, -1))).movedim(-1, 1)
    assert restore(source, decoded)[1].any()
    assert not restore(source, decoded, vae=vae)[1].any()


def test_an_uneven_exposure_of_a_plain_backdrop_costs_the_subject_no_contrast():
    pair = small("white-on-white")
    result, _, _ = restore(pair.before, pair.after * torch.linspace(0.95, 1.05, SMALL[1]))
    assert score(result, pair)["subject"] > 0.95
