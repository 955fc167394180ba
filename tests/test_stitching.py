"""Framing and stitching, with edits painted by hand so that the right answer is known."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vicoedit.vico_sampler.method.filters import blur, resize
from vicoedit.vico_sampler.pictures.batches import item
from vicoedit.vico_sampler.pictures.framing import Box, bounds, plan_frame
from vicoedit.vico_sampler.pictures.job import read_job
from vicoedit.vico_sampler.restore.detail import stitch_detail
from vicoedit.vico_sampler.restore.stitch import Rendered, stitch

EVERYWHERE = torch.ones(1, 1, 1, 1)
RED = torch.tensor([0.95, 0.05, 0.05]).view(1, 3, 1, 1)


def finish(image, paint, mask=None, megapixels=0.06, restore=True, vae=lambda x: x, free=EVERYWHERE):
    """The results and their masks, when the model's edit is `paint` and the VAE's error is `vae`."""
    job = read_job(image, mask)
    images, masks = job.blank_results()
    for index in range(job.edits):
        allowed = job.mask(index)
        frame = plan_frame(job.size, None if allowed is None else bounds(allowed), megapixels, 16)
        source = frame.picture(*job.scene(index))
        rendered = Rendered(source, vae(source), vae(paint(source.clone())), free)
        stitch(item(images, index), item(masks, index), frame, rendered, allowed, restore=restore)
    return images.movedim(1, -1), masks[:, 0]


def part(x, top, bottom, left, right):
    height, width = x.shape[-2:]
    return x[..., round(top * height) : round(bottom * height), round(left * width) : round(right * width)]


def red_square(x):
    part(x, 0.375, 0.625, 0.375, 0.625).copy_(RED)
    return x


def ramp(height, width):
    return torch.linspace(0.3, 0.7, width).view(1, 1, width, 1).expand(1, height, width, 3).clone()


@st.composite
def jobs(draw):
    height, width, channels = (
        draw(st.integers(32, 300)),
        draw(st.integers(32, 300)),
        draw(st.sampled_from([1, 2, 3, 4])),
    )
    count, generator = draw(st.integers(1, 3)), torch.Generator().manual_seed(draw(st.integers(0, 999)))
    image = torch.rand(draw(st.sampled_from([1, count])), height, width, channels, generator=generator)
    size = draw(st.sampled_from([(height, width), (64, 64), (2 * height, 3 * width)]))
    blobs = resize(torch.rand(draw(st.sampled_from([1, count])), 1, 4, 4, generator=generator), size)[:, 0]
    speck = torch.zeros_like(blobs)
    speck[:, 5:11, 5:11] = 1
    masks = [None, blobs.gt(0.6).float(), blobs[0].gt(0.5), (4 * blobs - 2).clamp(0, 1), speck, 0 * blobs]
    return image, masks[draw(st.integers(0, len(masks) - 1))]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(jobs(), st.sampled_from([0, 0.02, 0.1]), st.booleans())
def test_any_input_comes_back_at_its_size_and_untouched_outside_the_masks(inputs, megapixels, restore):
    image, mask = inputs
    original = image.clone()
    result, changed = finish(image, red_square, mask, megapixels, restore, vae=lambda x: blur(x, 1) + 0.01)
    job = read_job(image, mask)
    source = job.blank_results()[0].movedim(1, -1)
    assert torch.equal(image, original)
    assert result.shape[1:3] == changed.shape[1:] == image.shape[1:3]
    assert 0 <= result.min() <= result.max() <= 1
    assert 0 <= changed.min() <= changed.max() <= 1
    assert torch.equal(result[..., 3:], source[..., 3:])
    if restore:
        assert torch.equal(result[changed == 0], source[changed == 0])
    for index in range(job.edits):
        if (allowed := job.mask(index)) is not None:
            outside = allowed[0, 0] == 0
            assert torch.equal(result[index][outside], source[index][outside])
            assert not changed[index][outside].any()


@pytest.mark.parametrize("size", [(1000, 1500), (1080, 1920), (1000, 3000), (644, 604)])
def test_a_checkerboard_is_neither_shifted_zoomed_cropped_nor_fringed(size):
    rows, columns = torch.meshgrid(*(torch.arange(side) // 50 for side in size), indexing="ij")
    board = ((rows + columns) % 2).float()[None, ..., None].expand(-1, -1, -1, 3)
    result, _ = finish(board, lambda x: x, megapixels=1, restore=False)
    assert torch.equal(result.round(), board)


def test_colour_errors_of_the_vae_and_drift_of_the_edit_leave_no_step():
    source = ramp(600, 900)
    result, changed = finish(source, lambda x: red_square(x) + 0.02, vae=lambda x: x - 0.04)
    ring = changed > 0
    part(ring, 0.36, 0.64, 0.36, 0.64).fill_(False)
    assert ring.sum() > 5000
    assert (result - source)[ring].abs().max() < 1.5 / 255
    assert changed.gt(0).float().mean() < 0.15


def test_the_subject_loses_the_edits_drift_and_takes_no_tint_from_the_backdrops_vae_error():
    def errs_on_grey(x):
        return x - 0.04 * (x.std(1, keepdim=True) < 0.05)

    result, _ = finish(ramp(600, 900), lambda x: red_square(x) + 0.02, vae=errs_on_grey)
    assert torch.allclose(part(result.movedim(-1, 1), 0.4, 0.6, 0.4, 0.6), RED, atol=1 / 255)


def test_where_a_subject_is_removed_the_vaes_error_leaves_no_patch():
    empty = torch.full((1, 600, 900, 3), 0.5)
    source = red_square(empty.clone().movedim(-1, 1)).movedim(1, -1)
    result, _ = finish(source, lambda x: torch.full_like(x, 0.5), vae=lambda x: x - 0.03)
    assert (result - empty).abs().max() < 1.5 / 255


def test_a_decoder_that_recolours_the_held_backdrop_changes_none_of_it():
    def normalising(x):
        return x if x.std(1).max() < 0.1 else 0.5 + 1.6 * (x - 0.5)

    source, free = ramp(600, 900), torch.zeros(1, 1, 16, 16)
    free[..., 5:11, 5:11] = 1
    result, changed = finish(source, red_square, vae=normalising, free=free)
    assert changed.gt(0).float().mean() < 0.15
    assert (result - source)[:, :200].abs().max() < 1 / 255


def test_faint_lettering_that_the_edit_removed_does_not_come_back():
    plain = ramp(600, 900)
    source = plain.clone()
    source[:, 280:320, 400:500].unflatten(2, (10, 10))[:, :, :, :3] -= 0.15
    result, _ = finish(source, lambda x: resize(plain.movedim(-1, 1), x.shape[-2:]), megapixels=0.13)
    assert (result - plain).abs().max() < 0.01


def noisy(levels, channels=3, radius=0):
    noise = blur(torch.randn(1, channels, 1200, 1200), radius).movedim(1, -1)
    return ramp(1200, 1200) + levels / 255 * noise / noise.std()


def subjects_grain(source):
    def dark_square(x):
        part(x, 0.375, 0.625, 0.375, 0.625).fill_(0.2)
        return x

    result, _ = finish(source, dark_square)
    return 255 * (part(result.movedim(-1, 1), 0.42, 0.58, 0.42, 0.58) - 0.2)


@pytest.mark.parametrize(("levels", "radius"), [(2, 0), (8, 0), (5, 1)])
def test_new_content_gets_the_photographs_grain(levels, radius):
    source = noisy(levels, radius=radius)
    ours, theirs = (x - blur(x, 1) for x in (subjects_grain(source), 255 * source.movedim(-1, 1)))
    assert float(ours.std()) == pytest.approx(float(theirs.std()), rel=0.3)


def test_the_sources_own_grain_reaches_to_within_four_working_pixels_of_new_content():
    source = noisy(5)
    result, _ = finish(source, red_square)  # at 256 pixels, so the square spans 96 to 160
    difference = (result - source).movedim(-1, 1)
    part(difference, 92 / 256, 164 / 256, 92 / 256, 164 / 256).zero_()
    assert difference.abs().max() < 4 / 255


def test_grey_grain_stays_grey():
    grain = subjects_grain(noisy(5, channels=1))
    assert grain.std(1).max() < 0.1 < 3 < grain.std()


@pytest.mark.parametrize("texture", [0, 12])
def test_a_clean_picture_gives_no_grain_however_textured(texture):
    mottle = resize(torch.randn(1, 3, 200, 200), (1200, 1200), "bicubic").movedim(1, -1)
    grain = subjects_grain(ramp(1200, 1200) + texture / 255 * mottle)
    assert (grain - blur(grain, 1)).std() < 0.05


def test_a_faint_shadow_is_kept_and_the_sources_fine_detail_shows_through_it():
    source = ramp(1024, 1024) + 0.1 * (torch.arange(1024) % 2 - 0.5).view(1, -1, 1, 1)

    def with_shadow(x):
        part(x, 0.625, 0.875, 0.375, 0.625).sub_(0.025)
        return red_square(x)

    result, _ = finish(source, with_shadow)
    shade = part((result - source).movedim(-1, 1), 0.7, 0.85, 0.4, 0.6)
    assert torch.allclose(shade, torch.tensor(-0.025), atol=0.004)  # it dims the detail in proportion
    assert float(shade.mean()) == pytest.approx(-0.025, abs=0.001)


@pytest.mark.parametrize("tint", [0.05, 0.2])
def test_a_whole_picture_edit_is_not_cut_down_to_a_patch(tint):
    source = ramp(300, 400)
    result, changed = finish(source, lambda x: red_square(x + tint))
    assert changed.min() > 0.99
    assert torch.allclose((result - source)[:, :60], torch.tensor(tint), atol=0.005)


def test_a_small_mask_is_edited_close_up_and_a_large_one_is_not():
    small, large = (
        plan_frame((4000, 6000), Box(100, 700, 5500, 5900), 1, 16),
        plan_frame((4000, 6000), Box(0, 3000, 0, 3000), 1, 16),
    )
    assert (small.box, small.size) == (Box(0, 960, 5040, 6000), (1024, 1024))
    assert (large.box, large.size) == (Box(0, 4000, 0, 6000), (832, 1248))


def test_a_half_transparent_edge_gets_no_halo():
    source = torch.cat([ramp(256, 256), torch.full((1, 256, 256, 1), 0.5)], -1)
    result, _ = finish(source, lambda x: x, restore=False, megapixels=0)
    assert torch.allclose(result, source, atol=1e-5)


def test_a_detail_pass_sharpens_where_it_agrees_with_the_first_and_cannot_eat_a_tip():
    source, frame = torch.full((1, 3, 256, 256), 0.5), plan_frame((256, 256), None, 0, 16)
    body, tip = Box(80, 200, 60, 200), Box(50, 80, 115, 145)
    first, redrawn = source.clone(), source.clone()
    for picture, parts in ((first, (body, tip)), (redrawn, (body,))):
        for part in parts:
            part.of(picture).copy_(RED)
    body.of(redrawn)[..., ::2] += 0.04
    result, window = first.clone(), torch.ones(1, 1, 256, 256)
    assert stitch_detail(result, window, source, frame, Rendered(source, source, redrawn, EVERYWHERE), window, True)
    assert torch.equal(tip.of(result), tip.of(first))
    assert result[..., 140:160, 120:140].diff().abs().mean() > 0.03
