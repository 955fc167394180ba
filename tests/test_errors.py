"""Bad input is named, with its remedy, and never becomes a black or unchanged picture."""

from types import SimpleNamespace

import psutil
import pytest
import small_models as small
import torch
from comfy_extras.nodes_model_advanced import ModelSamplingDiscrete
from helpers import concepts, edit, encode, guidance, picture, sampled, watched

NAN = picture().index_fill(1, torch.tensor([3]), torch.nan)

EDIT_FAULTS = {
    r"model \(Flux\) is not a rectified flow.*Load": lambda: {
        "model": ModelSamplingDiscrete().patch(small.miniature().model, "eps", False)[0]
    },
    "^vae belongs to another family.*Load": lambda: {"vae": small.qwen().vae},
    "^guidance_vae belongs to another family": lambda: {"guidance_vae": small.flux2(klein=True).vae},
    "^clip is not a text encoder for FLUX.1. Load": lambda: {"clip": small.qwen_clip()},
    "^clip is not a text encoder": lambda: {"clip": small.sd3().clip},
    "^family is sd3, but model is not": lambda: {"family": "sd3"},
    "^prompt is empty": lambda: {"prompt": " \r\n"},
    "in both keep and change": lambda: {"keep": "ball", "change": "Ball"},
    "image holds 2 items and reference holds 3": lambda: {"image": picture(batch=2), "reference": picture(batch=3)},
    "image holds 2 items and mask holds 3": lambda: {"image": picture(batch=2), "mask": torch.ones(3, 32, 32)},
    "^image holds NaN": lambda: {"image": NAN},
    "^reference holds NaN": lambda: {"reference": NAN},
    "^mask holds NaN": lambda: {"mask": NAN[..., 0]},
    "^image is 500×8, too small": lambda: {"image": picture(height=8, width=500)},
    "^reference is 1×1, too small": lambda: {"reference": picture(height=1, width=1)},
    "^megapixels gives a working size of 16×16": lambda: {"megapixels": 0.0001},
    "^megapixels gives .* too large": lambda: {"image": torch.zeros(1, 1, 1, 3).expand(1, 4000, 6000, 3)},
    "^image is larger than 256 megapixels": lambda: {"image": torch.zeros(1, 1, 1, 3).expand(1, 20000, 20000, 3)},
    "^image holds 513 items": lambda: {"image": picture().expand(513, -1, -1, -1)},
    "^image: 512 results need about .* GiB of memory": lambda: {
        "image": torch.zeros(1, 1, 1, 1).expand(1, 16000, 16000, 1),
        "reference": picture().expand(512, -1, -1, -1),
        "megapixels": 1,
    },
    "^image runs from .* to 255": lambda: {"image": (255 * picture()).round()},
    "^reference runs from -1 to 1": lambda: {"reference": (2 * picture() - 1).round()},
    "^reference_2 is all black": lambda: {"reference": picture(), "reference_2": 0 * picture()},
    "^reference_mask has a mask, but reference has no": lambda: {"reference_mask": torch.ones(1, 32, 32)},
    "^reference_mask leaves no subject": lambda: {
        "reference": picture(),
        "reference_mask": torch.ones(1, 32, 32),
        "invert_reference_mask": True,
    },
    '^prompt holds "茶壶", .* needs English': lambda: {"prompt": "a 茶壶 on a table"},
    '^source_prompt holds "чашка"': lambda: {"source_prompt": "чашка"},
    '^keep holds "桌子"': lambda: {"keep": "桌子，墙"},
    '^change holds "☕"': lambda: {"change": "mug, ☕"},
    "^steps are too far apart at high noise, from 0.98 to 0.00": lambda: {"steps": 1},
    "^crop is set to change, but change is empty": lambda: {"crop": "change", "keep": "grass", "change": " , "},
}


@pytest.mark.parametrize("message", EDIT_FAULTS)
def test_vicoedit_refuses_before_any_model_runs(message, monkeypatch):
    models, inputs = small.miniature(), EDIT_FAULTS[message]()
    model, calls = watched(inputs.pop("model", models.model))
    for part, method in ((models.vae, "encode"), (models.clip, "encode_from_tokens")):
        monkeypatch.setattr(part, method, lambda *_, **__: pytest.fail("a model ran"))
    with pytest.raises(ValueError, match=message):
        edit(models, model=model, **inputs)
    assert not calls


@pytest.mark.parametrize(
    ("build", "other", "loader_type"),
    [
        (small.longcat, small.qwen, "longcat_image"),
        (small.qwen, small.longcat, "qwen_image"),
        (small.joy_image, small.boogu, "joyimage"),
        (small.boogu, small.joy_image, "boogu"),
        (small.mage_flow, small.qwen, "mage"),
        (small.omnigen2, small.qwen, "omnigen2"),
    ],
)
def test_a_text_encoder_that_was_loaded_for_another_model_is_refused(build, other, loader_type):
    with pytest.raises(ValueError, match=f"^clip is not a text encoder for .* type {loader_type}"):
        edit(build(), clip=other().clip, steps=6)


def test_a_job_is_refused_by_the_memory_that_there_is(monkeypatch):
    """178 results of 12 megapixels, with their masks, are 32 GiB."""
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=24 * 2**30))
    inputs = {"image": picture(height=3000, width=4000), "reference": picture().expand(178, -1, -1, -1)}
    with pytest.raises(ValueError, match=r"^image: 178 results need about 33\.\d GiB of memory, and 24.0 GiB are free"):
        edit(small.miniature(), megapixels=1, **inputs)


def test_words_are_refused_only_where_the_encoder_cannot_read_them():
    with pytest.raises(ValueError, match=r'^change holds "茶壶"'):
        concepts(small.miniature(), change="茶壶")
    assert not torch.equal(*concepts(small.qwen(), keep="桌子", change="茶壶").rows[0])
    assert edit(small.miniature(), prompt="a jalapeño™ in a café ☕")[0].isfinite().all()


def test_a_text_encoder_of_another_width_is_named():
    with pytest.raises(ValueError, match=r"^clip came from another model's text encoder"):
        edit(small.miniature(), model=small.random_model("Flux", small.SMALL_FLUX | {"context_in_dim": 48}))


SAMPLER_FAULTS = {
    "^latent is empty.*VAE Encode": lambda m: {"latent": {"samples": torch.zeros(1, 16, 4, 4)}},
    "^latent is empty": lambda m: {"latent": {"samples": torch.zeros(1, 4, 4, 4)}},
    "^latent came from a VAE of another family": lambda m: {"latent": {"samples": torch.ones(1, 4, 4, 4)}},
    "^target came from another model's text encoder": lambda m: {"target": encode(small.qwen(), "a star")},
    "^concepts came from another model's text encoder": lambda m: {
        "guidance": guidance(m, concepts=concepts(small.qwen()))
    },
    "^guidance: its vae belongs to another family": lambda m: {"guidance": guidance(small.qwen())},
    "^guidance: its mask holds 2": lambda m: {"guidance": guidance(m, mask=torch.ones(2, 32, 32))},
    "^target_negative would be ignored": lambda m: {"target_negative": encode(m, "")},
    "^start is 9, but there are only 4": lambda m: {"start": 9},
    "^steps are too far apart.*not karras": lambda m: {"scheduler": "karras", "steps": 33, "start": 0},
    "^steps are too far apart.*from 0.8": lambda m: {"scheduler": "karras", "steps": 33, "start": 32},
    "^n_min is 4, but only 3": lambda m: {"n_min": 4},
    "^latent and the reference latents": lambda m: {
        "latent": {"samples": torch.ones(3, 16, 4, 4)},
        "target": encode(m, "a", picture(batch=2)),
    },
}


@pytest.mark.parametrize("message", SAMPLER_FAULTS)
def test_the_sampler_refuses(message):
    models = small.miniature()
    with pytest.raises(ValueError, match=message):
        sampled(models, **SAMPLER_FAULTS[message](models))


def test_true_cfg_needs_its_negative():
    with pytest.raises(ValueError, match=r"^source_negative is needed"):
        sampled(small.qwen())


def test_a_batch_that_qwens_vae_took_for_a_video_is_refused():
    models = small.qwen()
    with pytest.raises(ValueError, match=r"^latent holds several frames"):
        sampled(models, latent={"samples": models.vae.encode(picture(batch=5))}, source_scale=1, target_scale=1)


@pytest.mark.parametrize("at", [1, 7])
@pytest.mark.parametrize("words", ["", "ball"])
def test_nan_from_the_model_is_named(at, words):
    model, _ = watched(small.miniature().model, lambda output, count: output * torch.nan if count == at else output)
    with pytest.raises(ValueError, match=r"^model produced NaN.*Load it with"):
        edit(small.miniature(), model=model, steps=4, change=words, preset="fast")
