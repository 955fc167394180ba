"""Each family through VicoEdit, on the host's real classes at small size."""

import pytest
import small_models as small
import torch
from comfy_extras.nodes_qwen import TextEncodeQwenImageEdit, TextEncodeQwenImageEditPlus
from helpers import edit, encode, guidance, picture, sampled, watched

from vicoedit.vico_sampler.host.models.families import FAMILIES
from vicoedit.vico_sampler.host.models.prompts import PromptEncoder
from vicoedit.vico_sampler.settings import Scale

# The models, and the passes that one draw takes with both captions.
EXPECTED = {
    "flux1-kontext": (small.flux1, 2),
    "flux1-dev": (small.flux1, 2),
    "flux1-schnell": (lambda: small.flux1(guidance=False), 2),
    "flux2-dev": (lambda: small.flux2(klein=False), 2),
    "flux2-klein": (lambda: small.flux2(klein=True), 2),
    "flux2-klein-base": (lambda: small.flux2(klein=True), 4),
    "qwen-image-edit": (small.qwen, 5),
    "qwen-image-edit-lightning": (small.qwen, 2),
    "qwen-image-edit-2509": (small.qwen, 5),
    "qwen-image-edit-2509-lightning": (small.qwen, 2),
    "qwen-image-edit-2511": (small.qwen, 5),
    "qwen-image-edit-2511-lightning": (small.qwen, 2),
    "sd3": (small.sd3, 4),
    "other": (small.lumina, 4),
    "other-few-step": (small.lumina, 2),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_edits_with_its_own_settings(name):
    (build, passes), family = EXPECTED[name], FAMILIES[name]
    model, calls = watched(build().model)
    inputs = {"model": model, "family": name, "source_prompt": "a ball", "restore_pixels": False, "preset": "fast"}
    inputs["steps"] = 4
    if family.architecture:
        inputs |= {"keep": "grass", "change": "ball, star"}
    one, other = (
        ({"reference": picture(1)}, {"reference": picture(2)}) if family.references else ({}, {"prompt": "a box"})
    )
    result = edit(build(), **inputs | one)[0]
    assert calls[0]["t"] == pytest.approx(family.start, abs=1e-3)
    assert sum(call["t"] == calls[0]["t"] for call in calls) == passes * (2 if family.start > 0.93 else 1)
    assert "ref_latents" not in calls[0]
    assert {call.get("ref_latents_method") for call in calls} == {None, family.reference_method}
    assert result.shape == (1, 32, 32, 3)
    assert not torch.equal(result, edit(build(), **inputs | other)[0])


@pytest.mark.parametrize(
    "name", ["flux1-kontext", "flux2-dev", "qwen-image-edit", "sd3", "other", "flux1-schnell", "flux2-klein"]
)
def test_auto_shows_what_it_picked(name):
    assert f"Family: {name}." in edit(EXPECTED[name][0](), steps=4).ui["text"][0]


@pytest.mark.parametrize(("steps", "expected"), [(0, 4), (8, 8)])
def test_a_few_step_family_takes_its_own_steps(steps, expected):
    model, calls = watched(small.qwen().model)
    edit(small.qwen(), model=model, family="qwen-image-edit-lightning", reference=picture(1), steps=steps)
    assert len({call["t"] for call in calls}) == expected


def test_embedded_guidance_takes_table_4s_scales():
    model, calls = watched(small.flux1().model)
    for inputs in ({}, {"task": "add"}, {"strength": 2}):
        edit(small.flux1(), model=model, **inputs)
    assert [float(call["guidance"]) for call in calls] == [1.5, 5.5] * 4 + [1.5, 6.0] * 4 + [1.5, 11.0] * 4


def test_the_target_velocity_is_equation_33_and_the_sources_is_plain_cfg():
    models, outputs = small.qwen(), []
    model, calls = watched(models.model, lambda output, _: outputs.append(output) or output)
    family = FAMILIES["qwen-image-edit"]
    encoder = PromptEncoder(models.model, models.clip, family)
    source = encoder.source("a ball", family.source)
    target = encoder.target("a star", family.replace, [models.vae.encode(picture(1))], [picture(1).movedim(-1, 1)])
    latent = models.vae.encode(picture())
    result = sampled(
        models, model=model, latent={"samples": latent}, steps=2, start=1, target_scale=7.5, image_scale=2.5,
        guidance=guidance(models, strength=0), **source.named(), **target.named(),
    )  # fmt: skip
    x, t, base = calls[0]["x"], torch.tensor([calls[0]["t"]]), models.model.model

    def f(conditioning):
        rows, extras = conditioning[0]
        references = [base.process_latent_in(z) for z in extras.get("reference_latents", [])]
        return base.diffusion_model(x, t, rows, ref_latents=references or None)

    empty, with_image = f(target.negative), f(target.reference_negative)
    v_target = empty + 2.5 * (with_image - empty) + 7.5 * (f(target.caption) - with_image)
    v_source = empty + 1.5 * (f(source.caption) - empty)
    assert torch.allclose(
        base.process_latent_in(result), base.process_latent_in(latent) - t * (v_target - v_source), atol=1e-3
    )


@pytest.mark.parametrize("name", ["qwen-image-edit", "qwen-image-edit-2511"])
@pytest.mark.parametrize("size", [(150, 220), (1100, 1200)])
def test_qwens_encodings_are_those_of_the_hosts_own_nodes_on_pictures_that_need_resizing(name, size):
    models, family = small.qwen(), FAMILIES[name]
    node = TextEncodeQwenImageEdit if family.references == 1 else TextEncodeQwenImageEditPlus
    images = [picture(seed, *size) for seed in range(min(2, family.references))]
    expected = node.execute(models.clip, "a star", None, *images)[0]
    latents, pictures = [torch.ones(1)] * len(images), [image.movedim(-1, 1) for image in images]
    prompt = PromptEncoder(models.model, models.clip, family).target("a star", Scale(1.0), latents, pictures)
    assert torch.equal(prompt.caption[0][0], expected[0][0])


def test_every_reference_reaches_a_model_that_takes_several():
    models, inputs = small.qwen(), {"family": "qwen-image-edit-2511-lightning", "restore_pixels": False, "steps": 4}
    results = [edit(models, reference=picture(1), reference_2=picture(seed, 48), **inputs)[0] for seed in (2, 3)]
    assert not torch.equal(*results)
    with pytest.raises(ValueError, match="reference_2 would be ignored: family qwen-image-edit reads 1"):
        edit(models, reference=picture(1), reference_2=picture(2))


@pytest.mark.parametrize("name", ["flux1-dev", "sd3", "other"])
def test_a_reference_for_a_text_only_family_is_refused(name):
    with pytest.raises(ValueError, match="reference would be ignored"):
        edit(EXPECTED[name][0](), family=name, reference=picture(1))


def test_the_sampler_refuses_a_reference_that_the_model_does_not_read():
    models = small.sd3()
    with pytest.raises(ValueError, match="does not read references"):
        sampled(models, target=encode(models, "a star", picture(1)), source_scale=1, target_scale=1)


def test_concepts_for_an_unknown_model_are_refused():
    with pytest.raises(ValueError, match="Leave keep and change empty"):
        edit(small.lumina(), change="ball")
