"""Framing and stitching, with edits painted by hand so that the right answer is known."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vicoedit.vico_sampler.filters import blur, resize
from vicoedit.vico_sampler.pictures.framing import Box, bounds, plan_frame
from vicoedit.vico_sampler.pictures.inputs import item
from vicoedit.vico_sampler.pictures.job import Job
from vicoedit.vico_sampler.pictures.stitch import Rendered, stitch

RED = torch.tensor([0.95, 0.05, 0.05]).view(1, 3, 1, 1)


def finish(image, paint, mask=None, megapixels=0.06, restore=True, vae=lambda x: x):
    """The results and their masks, when the model's edit is `paint` and the VAE's error is `vae`."""
    job = Job(image, {}, mask)
    images, masks = job.blank_results()
    for index in range(job.edits):
        allowed = job.mask(index)
        frame = plan_frame(job.size, None if allowed is None else bounds(allowed), megapixels, 16)
        source = frame.picture(*job.scene(index))
        rendered = Rendered(source, vae(source), vae(paint(source.clone())))
        stitch(item(images, index), item(masks, index), frame, rendered, allowed, restore)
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
    job = Job(image, {}, mask)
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
    assert torch.allclose(part(result.movedim(-1, 1), 0.4, 0.6, 0.4, 0.6), RED, atol=1 / 255)
    assert changed.gt(0).float().mean() < 0.15


def test_a_faint_shadow_is_kept_and_the_sources_fine_detail_shows_through_it():
    source = ramp(1024, 1024) + 0.1 * (torch.arange(1024) % 2 - 0.5).view(1, -1, 1, 1)

    def with_shadow(x):
        part(x, 0.625, 0.875, 0.375, 0.625).sub_(0.025)
        return red_square(x)

    result, _ = finish(source, with_shadow)
    shade = part((result - source).movedim(-1, 1), 0.7, 0.85, 0.4, 0.6)
    assert torch.allclose(shade, torch.tensor(-0.025), atol=0.002)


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
