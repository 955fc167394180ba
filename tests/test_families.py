"""Each family through VicoEdit, on the host's real classes at small size."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import NamedTuple

import pytest
import small_models as small
import torch
from comfy_extras.nodes_flux import FluxKVCache
from helpers import concepts, edit, encode, guidance, picture, sampled, watched

from vicoedit.vico_sampler.host.models.architectures import find_architecture
from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.host.models.families import FAMILIES
from vicoedit.vico_sampler.host.models.prompts import PromptEncoder
from vicoedit.vico_sampler.host.sampling.probes import locate_concepts
from vicoedit.vico_sampler.method.guidance import gradient_is_sound
from vicoedit.vico_sampler.method.presets import Scale


class Expected(NamedTuple):
    """As docs/compatibility.md gives it."""

    build: Callable[[], small.Models]
    passes: int  # that one draw takes with both captions
    references: int
    scales: tuple[float, ...]  # source, target and, if it has its own, image
    start: float
    paper: tuple[int, int]  # steps and draws
    method: str | None = None
    concepts: bool = True


SCHNELL, FLUX2_DEV, KLEIN = (
    partial(small.flux1, guidance=False),
    partial(small.flux2, klein=False),
    partial(small.flux2, klein=True),
)
UNGUIDED, ZERO = (1, 1), "index_timestep_zero"
EXPECTED = {
    "flux1-kontext": Expected(small.flux1, 2, 3, (1.5, 5.5), 0.980, (47, 3)),
    "flux1-dev": Expected(small.flux1, 2, 0, (1.5, 5.5), 0.950, (24, 1)),
    "flux1-schnell": Expected(SCHNELL, 2, 0, UNGUIDED, 1, (4, 1)),
    "flux2-dev": Expected(FLUX2_DEV, 2, 3, (1.5, 5.5), 0.980, (47, 3)),
    "flux2-klein": Expected(KLEIN, 2, 3, UNGUIDED, 1, (4, 3)),
    "flux2-klein-base": Expected(KLEIN, 4, 3, (1.5, 5.5), 0.980, (47, 3)),
    "qwen-image-edit": Expected(small.qwen, 5, 1, (1.5, 7.5, 2.5), 0.966, (45, 2)),
    "qwen-image-edit-lightning": Expected(small.qwen, 2, 1, UNGUIDED, 1, (4, 2)),
    "qwen-image-edit-2509": Expected(small.qwen, 5, 3, (1.5, 7.5, 2.5), 0.966, (45, 2)),
    "qwen-image-edit-2509-lightning": Expected(small.qwen, 2, 3, UNGUIDED, 1, (4, 2)),
    "qwen-image-edit-2511": Expected(small.qwen, 5, 3, (1.5, 7.5, 2.5), 0.966, (45, 2), ZERO),
    "qwen-image-edit-2511-lightning": Expected(small.qwen, 2, 3, UNGUIDED, 1, (4, 2), ZERO),
    "sd3": Expected(small.sd3, 4, 0, (3.5, 13.5), 0.853, (33, 1)),
    "other": Expected(small.lumina, 4, 0, (1.5, 5.5), 0.950, (24, 1), concepts=False),
    "other-few-step": Expected(small.lumina, 2, 0, UNGUIDED, 1, (8, 1), concepts=False),
    "flux2-klein-kv": Expected(KLEIN, 2, 3, UNGUIDED, 1, (4, 3), ZERO),
    "firered-image-edit": Expected(small.qwen, 4, 3, (1.5, 4, 1), 0.966, (40, 2)),
    "firered-image-edit-lightning": Expected(small.qwen, 2, 3, UNGUIDED, 1, (8, 2)),
    "longcat-image-edit": Expected(small.longcat, 4, 1, (1.5, 4.5, 1), 0.966, (50, 2), "index"),
    "longcat-image-edit-turbo": Expected(small.longcat, 2, 1, UNGUIDED, 1, (8, 2), "index"),
    "mage-flow-edit": Expected(small.mage_flow, 4, 3, (1.5, 5, 1), 0.966, (30, 2)),
    "mage-flow-edit-turbo": Expected(small.mage_flow, 2, 3, UNGUIDED, 1, (4, 2)),
    "joyai-image-edit": Expected(small.joy_image, 4, 3, (1.5, 4, 1), 0.966, (40, 2)),
    "omnigen2": Expected(small.omnigen2, 5, 3, (1.5, 5, 2), 0.966, (20, 2), concepts=False),
    "boogu-image-edit": Expected(small.boogu, 4, 3, (1.5, 3.5, 1), 0.966, (25, 2), concepts=False),
}
# The encoding node of each family's template in the host.
QWEN_EDIT, QWEN_EDIT_PLUS = "nodes_qwen.TextEncodeQwenImageEdit", "nodes_qwen.TextEncodeQwenImageEditPlus"
HOST_NODES = {
    "qwen-image-edit": QWEN_EDIT,
    "qwen-image-edit-2509": QWEN_EDIT_PLUS,
    "qwen-image-edit-2511": QWEN_EDIT_PLUS,
    "firered-image-edit": QWEN_EDIT_PLUS,
    "longcat-image-edit": QWEN_EDIT,
    "mage-flow-edit": "nodes_mage.TextEncodeMageFlowEdit",
    "joyai-image-edit": "nodes_joyimage.TextEncodeJoyImageEdit",
    "boogu-image-edit": "nodes_boogu.TextEncodeBooguEdit",
}


@pytest.mark.parametrize("name", FAMILIES | EXPECTED)
def test_a_family_has_its_documented_settings(name):
    family, expected = FAMILIES[name], EXPECTED[name]
    scales, paper = (family.source.text, family.replace.text, family.replace.image), family.preset("paper")
    assert tuple(scale for scale in scales if scale is not None) == expected.scales
    assert (paper.steps, paper.effort.draws) == expected.paper
    assert family.references == expected.references


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_a_family_edits_with_its_own_settings(name):
    expected = EXPECTED[name]
    models = expected.build()
    model, calls = watched(models.model)
    inputs = {"model": model, "family": name, "source_prompt": "a ball", "restore_pixels": False}
    inputs["steps"] = 6 if name == "joyai-image-edit" else 4  # its small shift makes for long first strides
    if expected.concepts:
        inputs |= {"keep": "grass", "change": "ball, star"}
    one, other = (
        ({"reference": picture(1)}, {"reference": picture(2)}) if expected.references else ({}, {"prompt": "a box"})
    )
    result = edit(models, **inputs | one)[0]
    assert calls[0]["t"] == pytest.approx(expected.start, abs=1e-3)
    draws = 1 if expected.start == 1 else 2  # pure noise shows nothing of an earlier draw
    assert sum(call["t"] == calls[0]["t"] for call in calls) == expected.passes * draws
    assert "ref_latents" not in calls[0]
    assert {call.get("ref_latents_method") for call in calls} == {None, expected.method}
    assert result.shape == (1, 32, 32, 3)
    assert not torch.equal(result, edit(models, **inputs | other)[0])


@pytest.mark.parametrize(
    "name",
    [
        "flux1-kontext", "flux2-dev", "qwen-image-edit", "sd3", "other", "flux1-schnell", "flux2-klein",
        "longcat-image-edit", "mage-flow-edit", "joyai-image-edit", "omnigen2", "boogu-image-edit",
    ],
)  # fmt: skip
def test_auto_shows_what_it_picked(name):
    assert f"Family: {name}." in edit(EXPECTED[name].build(), steps=6).ui["text"][0]


@pytest.mark.slow
def test_flux_kv_cache_stands_for_klein_kv_and_its_cache_is_set_aside():
    models, inputs = small.flux2(klein=True), {"reference": picture(1), "restore_pixels": False, "steps": 4}
    (patched,) = FluxKVCache.execute(models.model).result
    result = edit(models, model=patched, **inputs)
    assert "Family: flux2-klein-kv." in result.ui["text"][0]
    assert torch.equal(result[0], edit(models, family="flux2-klein-kv", **inputs)[0])
    assert not torch.equal(result[0], edit(models, family="flux2-klein", **inputs)[0])
    assert set(patched.model_options["transformer_options"]["patches"]) == {"attn1_patch", "post_input"}


def test_setting_flux_kv_cache_aside_leaves_other_patches():
    models, seen = small.flux2(klein=True), []
    (model,) = FluxKVCache.execute(models.model).result
    model.set_model_post_input_patch(lambda inputs: seen.append(inputs["img"].shape[1]) or inputs)
    edit(models, model=model, reference=picture(1), steps=4)
    assert set(seen) == {8, 4}  # the target's tokens, with the reference's, and the source's


def test_embedded_guidance_takes_table_4s_scales():
    model, calls = watched(small.flux1().model)
    for inputs, target in (({}, 5.5), ({"task": "add"}, 6.0), ({"strength": 2}, 11.0)):
        calls.clear()
        edit(small.flux1(), model=model, **inputs)
        assert {float(call["guidance"]) for call in calls} == {1.5, target} == {1.5, float(calls[1]["guidance"])}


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


def host_encoding(name, clip, text, images):
    """As the family's template encodes its prompt or, for no text, its negative prompt."""
    module, node = HOST_NODES[name].split(".")
    execute = getattr(import_module(f"comfy_extras.{module}"), node).execute
    if module == "nodes_qwen":
        return execute(clip, text, None, *images)[0]
    named = {f"image_{number}": image for number, image in enumerate(images, 1)}
    if module == "nodes_joyimage":
        return execute(clip, text, images=named)[0]
    return execute(clip, text or "any prompt", "", images=named)[0 if text else 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", HOST_NODES)
def test_every_conditioning_is_that_of_the_hosts_own_node_on_pictures_that_need_resizing(name):
    models, family = EXPECTED[name].build(), FAMILIES[name]
    images = [picture(1, 1100, 1200), picture(2, 150, 220)][: EXPECTED[name].references]
    latents, pictures = [torch.ones(1)] * len(images), [image.movedim(-1, 1) for image in images]
    encoder = PromptEncoder(models.model, models.clip, family)
    source, target = (
        encoder.source("a ball", family.source),
        encoder.target("a star", family.replace, latents, pictures),
    )
    for conditioning, text, shown in [
        (source.caption, "a ball", []),
        (source.negative, "", []),
        (target.caption, "a star", images),
        (target.negative, "", []),
        (target.reference_negative, "", images),
    ]:
        ((rows, extras),) = conditioning
        ((expected, expected_extras),) = host_encoding(name, models.clip, text, shown)
        assert torch.equal(rows, expected)
        assert extras.keys() - {"reference_latents", "reference_latents_method"} == expected_extras.keys()


def test_each_text_is_encoded_once_with_each_picture():
    models = small.qwen()
    encoder = PromptEncoder(models.model, models.clip, FAMILIES["qwen-image-edit-2509"])
    first, again, other = (
        encoder.target("a star", Scale(1.0), [torch.ones(1)], [picture(seed).movedim(-1, 1)]).caption[0][0]
        for seed in (1, 1, 2)
    )
    assert again is first
    assert not torch.equal(other, first)


@pytest.mark.slow
def test_every_reference_reaches_a_model_that_takes_several():
    models, inputs = small.qwen(), {"family": "qwen-image-edit-2511-lightning", "restore_pixels": False, "steps": 4}
    results = [edit(models, reference=picture(1), reference_2=picture(seed, 48), **inputs)[0] for seed in (2, 3)]
    assert not torch.equal(*results)
    with pytest.raises(ValueError, match="reference_2 would be ignored: family qwen-image-edit reads 1"):
        edit(models, reference=picture(1), reference_2=picture(2))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["firered-image-edit-lightning", "mage-flow-edit-turbo", "joyai-image-edit", "omnigen2", "boogu-image-edit"]
)
def test_a_third_reference_reaches_the_model(name):
    models = EXPECTED[name].build()
    model, calls = watched(models.model)
    references = {"reference": picture(1), "reference_2": picture(2, 64), "reference_3": picture(3)}
    edit(models, model=model, family=name, steps=6, **references)
    assert {len(call.get("ref_latents", [])) for call in calls} == {0, 3}


def test_mage_flows_own_decoder_gives_a_sound_gradient():
    models = small.mage_flow()
    decoder = Decoder(models.vae, models.model.get_model_object("latent_format"))
    assert gradient_is_sound(decoder, models.vae.encode(picture()))


@pytest.mark.parametrize("build", [small.mage_flow, small.joy_image])
def test_concepts_that_are_the_whole_prompt_leave_each_block_as_the_prompt_does(build):
    """These models do not rotate their text. JoyAI-Image's comes after the picture, and Mage-Flow's before it."""
    models, outputs = build(), []
    words, transformer = concepts(models), models.model.model.diffusion_model
    block = getattr(transformer, find_architecture(models.model).double_blocks)[-1]
    with block.register_forward_hook(lambda module, inputs, output: outputs.extend(output)):
        maps = locate_concepts(models.model, models.vae.encode(picture(0, 64, 96)), [[words.rows, {}]], words)
    prompts, streams = [output for output in outputs if output.shape[1] == words.rows.shape[1]]
    assert torch.allclose(prompts, streams, atol=1e-4)
    assert maps.shape == (1, 4, 4, 6)


@pytest.mark.parametrize("name", ["flux1-dev", "sd3", "other"])
def test_a_reference_for_a_text_only_family_is_refused(name):
    with pytest.raises(ValueError, match="reference would be ignored"):
        edit(EXPECTED[name].build(), family=name, reference=picture(1))


def test_the_sampler_refuses_a_reference_that_the_model_does_not_read():
    models = small.sd3()
    with pytest.raises(ValueError, match="does not read references"):
        sampled(models, target=encode(models, "a star", picture(1)), source_scale=1, target_scale=1)


@pytest.mark.parametrize("build", [small.lumina, small.omnigen2, small.boogu])
def test_concepts_are_refused_where_the_blocks_cannot_be_hooked(build):
    with pytest.raises(ValueError, match="Leave keep and change empty"):
        edit(build(), change="ball", steps=6)
