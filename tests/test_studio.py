"""Photographs through VicoEdit, with a released autoencoder and an ideal editor. docs/evaluation.md has larger runs."""

from functools import cache

import pytest
import torch
from helpers import encode, guidance, sampled
from small_models import Models

from studio.autoencoders import load_vae
from studio.ideal import EMPTY_WORD, ideal_clip, ideal_model
from studio.photographs import Pair, grainy, load_pair, redrawn, with_mistake
from studio.scores import score, score_grain
from tools.evaluation.studio import WORDS, ideal_edit
from tools.weights import studio_vae
from vicoedit.vico_sampler.pictures.framing import Box

SMALL = 0.06  # megapixels
REFERENCE = torch.full((1, 32, 32, 3), 0.5)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("studio")]


@cache
def vae():
    """It takes nearly all the time, so it works on each picture once."""
    loaded = load_vae(studio_vae())
    loaded.first_stage_model.to(memory_format=torch.channels_last)
    loaded.encode, loaded.decode = remembering(loaded.encode), remembering(loaded.decode)
    return loaded


def remembering(work):
    known = {}

    def once(x):
        if (key := (x.shape, x.numpy().tobytes())) not in known:
            known[key] = work(x)
        return known[key].clone()

    return once


def edited(pair, megapixels=SMALL, **inputs):
    return ideal_edit(vae(), pair, megapixels, reference=REFERENCE, **inputs)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("long-shadow", WORDS),
        ("long-shadow", {"true_cfg": True}),
        ("old-shadow", {}),
        ("reflection", WORDS | {"preset": "fast"}),
        ("floating", {}),
    ],
)
def test_shadows_and_reflections_arrive_and_the_backdrop_is_the_sources_own(name, inputs):
    pair = load_pair(name)
    scores = score(edited(pair, **inputs), pair)
    assert scores["effects"] > 0.75
    assert scores["subject"] > 0.85
    assert scores["backdrop_db"] > 45


def test_texture_that_the_model_drew_anew_is_put_back():
    pair = load_pair("long-shadow")
    scores = score(edited(pair, drift=redrawn), pair)
    assert scores["effects"] > 0.75
    assert scores["backdrop_db"] > score(redrawn(pair.after), pair)["backdrop_db"] + 10


def test_with_words_a_distant_mistake_is_put_back():
    pair = load_pair("white-on-white")
    with_words, without = (score(edited(with_mistake(pair), **words), pair) for words in (WORDS, {}))
    assert with_words["backdrop_db"] > 50 > 35 > without["backdrop_db"]


def test_close_up_the_old_lettering_is_gone():
    pair = load_pair("new-lettering")
    mask = torch.zeros_like(pair.new)
    Box(380, 600, 480, 680).of(mask).fill_(1)
    scores = score(edited(pair, mask=mask[0]), pair)
    assert abs(scores["ghost"]) < 0.08
    assert scores["subject"] > 0.8


def test_the_detail_pass_sharpens_the_subject_and_leaves_no_seam():
    pair = load_pair("floating")
    plain, detailed = (score(edited(pair, detail=detail), pair) for detail in (False, True))
    assert detailed["subject_db"] > plain["subject_db"] + 2
    assert detailed["backdrop_db"] > plain["backdrop_db"] - 1


def test_a_removal_takes_the_shadow_outside_the_mask_with_it():
    pair = load_pair("removal")
    inputs = {
        "task": "remove",
        "mask": pair.old[0],
        "reference": None,
        "prompt": EMPTY_WORD,
        "source_prompt": "a product",
    }
    assert score(ideal_edit(vae(), pair, SMALL, **inputs), pair)["effects"] > 0.7


def test_the_new_subject_has_the_photographs_grain():
    pair = grainy(load_pair("glass"))
    scores = score_grain(edited(pair, SMALL / 2), pair)
    assert scores["grain"] == pytest.approx(scores["grain_around"], rel=0.3)


@pytest.mark.parametrize("centre", [1.0, 0.95, 0.0, None], ids=["white", "grey", "black", "textured"])
def test_the_decoders_gradient_is_safe_on_any_backdrop(centre):
    """The decoder is a hundred times stiffer on the gravel than on a flat centre."""
    picture = Box(600, 664, 500, 564).of(load_pair("glass").before).clone()
    if centre is not None:
        picture[..., 8:-8, 8:-8] = centre
    pair = Pair(picture, picture, *torch.zeros(2, 1, 1, 64, 64))

    models = Models(ideal_model(vae(), pair), ideal_clip(), vae())
    image = picture.movedim(1, -1)
    inputs = {"latent": {"samples": vae().encode(image)}, "target": encode(models, EMPTY_WORD)}

    def error(**settings):
        result = sampled(models, guidance=guidance(models, image=image, **settings), **inputs)
        return (vae().decode(result) - image).square().mean()

    assert max(error(method="paper"), error(method="balanced")) < error(strength=0)
