"""VicoRestore, on the studio's pairs as a model would return them."""

from types import SimpleNamespace

import psutil
import pytest
import torch
import torch.nn.functional as F
from helpers import picture

from studio.autoencoders import load_vae
from studio.photographs import drifted, load_pair, redrawn, with_mistake
from studio.scores import score
from tools.evaluation.restore import displaced
from tools.host import run_node
from tools.weights import studio_vae
from vicoedit.nodes import VicoRestore
from vicoedit.vico_sampler.method.filters import blur, resize
from vicoedit.vico_sampler.pictures.framing import Box
from vicoedit.vico_sampler.pictures.sheets import CAPTION, TILE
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


@pytest.mark.parametrize("spoil", [torch.rand_like, torch.ones_like, lambda x: x.flip(-2)])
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


@pytest.mark.parametrize("name", ["old-shadow", "thin-stem", "glass"])
def test_texture_that_the_model_drew_anew_is_no_edit(name):
    pair = load_pair(name)
    edited = resize(redrawn(pair.after), SIZE, "bicubic").clamp(0, 1)
    assert score(resize(edited, pair.before.shape[-2:]), pair)["backdrop_db"] < 32
    scores = score(restore(pair.before, edited)[0], pair)
    assert scores["subject"] > 0.85
    assert scores["effects"] > 0.85
    assert scores["backdrop_db"] > 50


def zoomed(factor):
    return lambda x: displaced(x, torch.zeros(2), torch.tensor([factor] * 2))


FRAMINGS = {
    "zoomed in by 12%": zoomed(1.12),
    "zoomed in by 20%": zoomed(1.2),
    "zoomed out by 20%": zoomed(0.8),
    "black bars": lambda x: F.pad(x, (0, 0, 64, 64)),
    "white bars at the sides": lambda x: F.pad(x, (110, 110), value=1.0),
    "cropped off centre": lambda x: x[..., 20:400],
}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_an_edit_that_was_framed_anew_finds_its_place(framing):
    pair = load_pair("old-shadow").resized(SIZE)
    result, changed, _ = restore(pair.before, FRAMINGS[framing](drifted(pair.after)))
    assert score(result, pair)["subject"] > 0.9
    assert (result - pair.after).square().mean() < 10**-3.6
    assert changed.gt(0).float().mean() < 0.2


def test_parts_that_moved_by_different_amounts_each_find_their_place():
    """The left moves up and the right down, by 1.5% each. One position for both leaves an error of 1.4e-3."""
    pair = load_pair("removal").resized(SIZE)
    up, down = (displaced(drifted(pair.after), torch.tensor([0, shift]), torch.ones(2)) for shift in (-0.015, 0.015))
    result, _, _ = restore(pair.before, torch.cat([up[..., :340], down[..., 340:]], -1))
    assert (result - pair.after).square().mean() < 7e-4


def table(level=0.94, size=(384, 384)):
    """Nearly plain, with enough to align by."""
    return level + 0.01 * blur(torch.randn(1, 1, *size), 1).expand(-1, 3, -1, -1)


def disc(size=(384, 384), radius=70):
    down, across = torch.meshgrid(*(torch.arange(side) - side / 2 for side in size), indexing="ij")
    return (radius - torch.hypot(down, across)).clamp(0, 1)[None, None]


@pytest.mark.parametrize("colour", [(219, 30, 40), (219, 219, 219), (232, 228, 220)])
def test_a_flat_colour_with_a_soft_shadow_round_it_keeps_its_level(colour):
    source, wanted = table(), torch.tensor(colour).view(3, 1, 1) / 255
    edited = (source * (1 - 0.3 * blur(blur(disc(radius=84), 12), 12))).lerp(wanted, disc())
    result, _, _ = restore(source, edited)
    assert (result - wanted)[..., disc(radius=66)[0, 0] > 0].abs().max() <= 3 / 255


@pytest.mark.parametrize("side", [768, 384, 256])
def test_a_smooth_disc_gains_nothing_of_the_weave_that_it_lies_on(side):
    threads = (torch.arange(768) % 3 == 0).float()
    source, outline = table(0.5, (768, 768)) + 0.08 * (threads + threads[:, None]), disc((768, 768), 140)
    result, _, _ = restore(source, resize(source.lerp(torch.tensor(0.75), outline), (side, side), "bicubic"))
    assert result[..., disc((768, 768), 125)[0, 0] > 0].std() < 1 / 255


def test_in_a_grey_photograph_only_the_new_subject_has_colour():
    pair = load_pair("floating").resized(SIZE)
    source, shaded = (x.mean(1, keepdim=True) for x in (pair.before, pair.after))
    warm = torch.tensor([0.015, 0, -0.015]).view(3, 1, 1) * torch.linspace(-1, 1, SIZE[1]).mul(9).cos()
    result, _, _ = restore(source, (shaded + warm).lerp(pair.after, pair.new))
    coloured = result.amax(1) - result.amin(1) > 1 / 255
    assert (result - pair.after)[..., blur(pair.new, 1)[0, 0] > 0.99].abs().max() < 0.03
    assert not coloured[blur(pair.new, 6)[0] == 0].any()


def test_a_brick_wall_gives_way_to_a_plain_one_of_its_tone_and_the_subject_keeps_its_pixels():
    pair = load_pair("long-shadow").resized(SIZE)
    source, wall = pair.after, Box(0, 222, 0, SIZE[1]).mask(SIZE) * (1 - pair.new) * (pair.before[:, :1] < 0.75)
    tone = source[..., wall[0, 0] > 0.99].mean(-1)[..., None, None]
    result, changed, _ = restore(source, source.lerp(tone, wall))
    assert (result - tone)[..., :190, :].abs().amax(1)[blur(wall, 2)[0, :, :190] > 0.999].max() < 0.03
    assert not changed[0, 270:][pair.new[0, 0, 270:] > 0].any()


def test_a_cut_out_that_is_given_a_ground_has_no_black_outline():
    pair = load_pair("long-shadow").resized(SIZE)
    outline = pair.new.gt(0.5).float()
    edited = torch.tensor([0.9, 0.85, 0.8]).view(3, 1, 1).expand_as(pair.after).lerp(pair.after, outline)
    result, _, _ = restore(pair.after * outline, edited, mask=1 - outline[0])
    assert (result - edited).abs().max() < 0.05


def test_a_shadow_that_crosses_the_mask_dies_away_before_its_edge():
    source, mask = table(0.7), Box(0, 384, 0, 192).mask((384, 384))[0]
    result, _, _ = restore(source, source - 0.15 * blur(Box(150, 240, 60, 320).mask((384, 384)), 3), mask=mask)
    along = (result - source)[0, 0, 195]
    assert along[120] < -0.14
    assert along[150:].diff().abs().max() < 0.02


def test_what_is_protected_stays_the_sources_and_spoils_nothing_beside_it():
    pair, post = small("glass"), Box(0, SMALL[0], 140, 146).mask(SMALL)
    plain, guarded = (restore(pair.before, pair.after, **inputs) for inputs in ({}, {"protect": 0.7 * post[0]}))
    assert torch.equal(guarded[0][..., 140:146], pair.before[..., 140:146])
    assert plain[1][..., 140:146].any() and not guarded[1][..., 140:146].any()
    assert ((guarded[0] - plain[0]) * (1 - post)).abs().max() < 0.02
    assert torch.equal(restore(pair.before, pair.after, protect=torch.zeros(1, 64, 64))[0], plain[0])
    with pytest.raises(ValueError, match=r"^protect covers all that may change"):
        restore(pair.before, pair.after, protect=post[0], mask=post[0])


def test_sensitivity_sets_how_small_a_second_change_may_be():
    pair, corner = small("long-shadow"), Box(10, 30, 10, 30)
    edited = pair.after.lerp(with_mistake(pair).after, 0.15)
    low, high = (restore(pair.before, edited, sensitivity=each)[1] for each in (0.5, 3))
    assert corner.of(high).mean() > 0.9
    assert not corner.of(low).any()
    assert low[0][pair.new[0, 0] > 0.99].min() > 0.99


def test_the_preview_shows_the_aligned_edit_beside_before_and_after():
    source = load_pair("glass").resized((TILE, TILE))
    edited = zoomed(0.9)(source.after).movedim(1, -1)
    result, changed, sheet = run_node(VicoRestore, source=source.before.movedim(1, -1), edited=edited).args
    _, _, aligned, _, after, mask = sheet[:, CAPTION:].split(TILE, 2)
    assert (aligned - source.after.movedim(1, -1)).abs().mean() < 0.02 < (aligned - edited).abs().mean()
    assert torch.allclose(after, result, atol=1 / 250)
    assert torch.allclose(mask[..., 0], changed, atol=1 / 250)


def test_a_batch_that_will_not_fit_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**30, total=2**34))
    source = torch.rand(1, 3, 1, 1).expand(-1, -1, 2000, 2000)
    with pytest.raises(ValueError, match=r"^source: 64 results need about 4\.\d GiB of memory"):
        restore(source, torch.rand(64, 3, 32, 32))
