"""Masks as people and other nodes really make them give the clean mask's result, or an error that names the cause."""

import folder_paths
import nodes
import pytest
import small_models
import torch
from helpers import edit, guidance, picture, sampled
from PIL import Image, ImageDraw

from tools import pictures
from tools.host import run_node
from vicoedit.nodes import VicoReference
from vicoedit.vico_sampler.method.filters import blur
from vicoedit.vico_sampler.pictures.painted import read_areas, read_outlines

SIZE = (96, 128)
SOURCE = picture(height=96, width=128)


def box(top=24, bottom=56, left=40, right=72, size=SIZE):
    mask = torch.zeros(1, *size)
    mask[:, top:bottom, left:right] = 1
    return mask


AS_MADE = {
    "default brush": 0.7 * box(),
    "faint brush": 0.1 * box(),
    "nearly white": 0.98 * box(),
    "overlapping strokes": 0.7 * box() + 0.21 * box(bottom=40),
    "two brushes": 0.3 * box() + 0.7 * box(bottom=40),
    "floor": box().clamp(min=1 / 255),
    "faint speck": box() + box(90, 91, 120, 121) / 255,
    "bright speck": box() + box(90, 92, 120, 122),
    "0 to 255": (255 * box()).byte(),
    "boolean": box().bool(),
    "channel last": box()[..., None],
    "channel first": box()[None],
    "no batch axis": box()[0],
}


@pytest.fixture
def models():
    return small_models.flux1()


@pytest.mark.parametrize("form", AS_MADE)
def test_a_mask_as_made_reads_as_the_clean_one(form):
    assert torch.equal(read_areas(AS_MADE[form], "mask").at(0, SIZE)[0], box())
    assert torch.equal(read_outlines(AS_MADE[form], "mask", invert=False)[0].subject[0], box().bool())


def test_a_soft_edge_stays_near_the_stroke():
    read = read_areas(blur(box()[None], 6), "mask").at(0, SIZE)[0]
    assert (read >= box()).all()
    assert (read <= box(19, 61, 35, 77)).all()


def test_a_small_island_that_was_meant_stays():
    mask = box() + box(80, 90, 110, 120)
    assert torch.equal(read_areas(mask, "mask").at(0, SIZE)[0], mask)


def through_vicoedit(models, mask):
    return edit(models, image=SOURCE, mask=mask, megapixels=0.004)[0]


def through_the_guidance(models, mask):
    return sampled(
        models, latent={"samples": models.vae.encode(SOURCE)}, guidance=guidance(models, mask=mask, strength=0)
    )


def through_the_latent(models, mask):
    return sampled(models, latent={"samples": models.vae.encode(SOURCE), "noise_mask": mask})


every_way_in = pytest.mark.parametrize("run", [through_vicoedit, through_the_guidance, through_the_latent])


@every_way_in
def test_every_node_reads_masks_so(models, run):
    untidy = (0.7 * box() + box(90, 91, 120, 121)).clamp(min=1 / 255)[..., None]
    assert torch.equal(run(models, untidy), run(models, box()))
    assert not torch.equal(run(models, box(0, 96, 0, 128)), run(models, box()))


FAULTS = {
    "marks only a speck or a thin line": box(40, 41, 10, 110),
    "marks only a speck or a thin line.*transparency": box(401, 402, 10, 1200, size=(960, 1280)),
    "holds no mask": torch.zeros(0, *SIZE),
    "is 96×128 and its picture is 128×96, so one is turned": box().transpose(1, 2),
    "is blank in item 2": torch.cat([box(), 0 * box()]),
    r"has shape \[1, 96, 128, 3\]": SOURCE,
}


@every_way_in
@pytest.mark.parametrize("message", FAULTS)
def test_a_mask_that_cannot_serve_is_named(models, run, message):
    with pytest.raises(ValueError, match=f"mask {message}"):
        run(models, FAULTS[message])


def test_a_blank_mask_is_reported_or_if_one_is_required_refused(models):
    assert "mask is blank" in edit(models, mask=torch.zeros(1, 32, 32)).ui["text"][0]
    assert "mask is blank" not in edit(models, mask=torch.zeros(1, 64, 64)).ui["text"][0]
    with pytest.raises(ValueError, match=r"^mask is blank, and require_mask is on"):
        edit(models, mask=torch.zeros(1, 32, 32), require_mask=True)
    with pytest.raises(ValueError, match=r"^latent's noise mask is blank"):
        through_the_latent(models, 0 * box())


@pytest.fixture
def load(tmp_path, monkeypatch):
    """What Load Image makes of a PNG with this alpha channel."""
    monkeypatch.setattr(folder_paths, "input_directory", str(tmp_path))

    def load(alpha):
        pictures.write(torch.cat([SOURCE, alpha[..., None]], -1), tmp_path / "photo.png")
        return nodes.LoadImage().load_image("photo.png")

    return load


def rounded():
    alpha = Image.new("L", (4 * SIZE[1], 4 * SIZE[0]))
    ImageDraw.Draw(alpha).rounded_rectangle((0, 0, *alpha.size), 80, 255)
    return pictures.to_tensor(alpha.reduce(4))[..., 0]


def test_a_photograph_with_rounded_corners_is_edited_and_keeps_them(models, load):
    image, mask = load(rounded())
    output = edit(models, image=image, mask=mask, megapixels=0.004)
    expected = edit(models, image=torch.cat([image, rounded()[..., None]], -1), megapixels=0.004)[0]
    assert torch.allclose(output[0], expected, atol=1e-3)
    assert output[1].mean() > 0.2
    assert "taken for the picture's transparency" in output.ui["text"][0]


def test_what_is_painted_on_such_a_photograph_still_counts(load):
    areas = read_areas(load(rounded() - 0.7 * box())[1], "mask")
    assert torch.equal(areas.at(0, SIZE)[0], box())
    assert torch.allclose(areas.transparency[0], 1 - rounded(), atol=1e-3)


@pytest.mark.parametrize("level", [0.7, 1.0])
def test_paint_that_touches_a_transparent_corner_makes_no_hole(level):
    stroke = box(0, 50, 0, 50)
    areas = read_areas((1 - rounded()).maximum(level * stroke), "mask")
    assert torch.equal(areas.at(0, SIZE)[0, :, 20:], stroke[:, 20:])
    assert not areas.transparency[..., 12:-12, 12:-12].any()


def test_painting_over_a_cut_out_keeps_its_subject():
    for stroke in (box(), box(30, 50, 46, 66)):
        (outline,) = read_outlines((1 - box()).maximum(0.7 * stroke), "mask", invert=False)
        assert torch.equal(outline.subject[0], box().bool())


def test_one_nearly_opaque_pixel_is_no_mask(models, load):
    image, mask = load(1 - box(5, 6, 5, 6) / 255)
    assert mask.any()
    assert torch.equal(*(edit(models, image=image, mask=m, megapixels=0.004)[0] for m in (mask, None)))


def framed(mask, reference=SOURCE, **inputs):
    return run_node(VicoReference, reference=reference, reference_mask=mask, megapixels=0.01, **inputs)


SUBJECTS = {
    "in the middle": box(),
    "standing on the bottom edge": box(bottom=96),
    "with shoulders in two corners": box(10, 96, 40, 90).maximum(box(85, 96, 0, 128)),
    "cropped tight": rounded().round(),
}


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_painted_subject_a_cut_out_and_a_segmentation_need_no_switch(name, invert):
    subject = SUBJECTS[name]
    (expected,) = framed(None, torch.cat([SOURCE, subject[..., None]], -1))[0]
    for mask in (0.7 * subject, 1 - subject, subject.clamp(min=1 / 255)):
        assert torch.equal(framed(mask, invert_reference_mask=invert)[0][0], expected)


def test_the_switch_decides_what_is_ambiguous_and_the_report_names_it():
    left = box(0, 96, 0, 64)
    off, on = (framed(left, invert_reference_mask=invert) for invert in (False, True))
    assert off[0][0][:, :, -20:].min() == on[0][0][:, :, :20].min() == 1
    assert "flip invert_reference_mask" in off.ui["text"][0]


def test_the_reference_node_frames_as_vicoedit_does(models):
    (cut_out,) = run_node(VicoReference, reference=SOURCE, reference_mask=box(), megapixels=4096 / 2**20)[0]
    scene = {"image": picture(height=64, width=64), "restore_pixels": False}
    direct = edit(models, reference=SOURCE, reference_mask=box(), **scene)[0]
    assert torch.equal(edit(models, reference=cut_out, **scene)[0], direct)
