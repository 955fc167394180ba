"""Which tokens really reach the blocks, and what leaving the others out changes."""

import node_helpers
import pytest
import small_models as small
import torch
from comfy_extras.nodes_slg import SkipLayerGuidanceDiT
from helpers import edit, encode, picture, sample, sampled

from tools.bench.scripted import scripted
from tools.bench.tally import tallying
from vicoedit.vico_sampler.host.models.architectures import find_architecture
from vicoedit.vico_sampler.host.sampling.hooks.attach import around_attention, token_axis, with_forward_hooks
from vicoedit.vico_sampler.host.sampling.hooks.token_skipping import LIVE_PROMPT, TokenSkipper
from vicoedit.vico_sampler.pictures.framing import Box
from vicoedit.vico_sampler.pictures.outlines import clear_of_blank

WITH_REFERENCES = {
    "flux1": (small.flux1, "offset"),
    "flux2": (lambda: small.flux2(klein=True), "index"),
    "klein kv": (lambda: small.flux2(klein=True), "index_timestep_zero"),
    "qwen": (small.qwen, "index"),
    "qwen 2511": (small.qwen, "index_timestep_zero"),
    "longcat": (small.longcat, "index"),
    "mage-flow": (small.mage_flow, "index"),
    "joyai": (small.joy_image, "index"),
}
ARCHITECTURES = WITH_REFERENCES | {"sd3": (small.sd3, None)}
TEXT = LIVE_PROMPT + 12
PROMPT, PICTURE, REFERENCE = 16, 256, 256  # tokens, in the edits below


class Forward:
    """One input through a model: a picture of 4×4 tokens, and a reference of 4×2 where the model reads one."""

    def __init__(self, name):
        (build, method), self.queries, self.control = ARCHITECTURES[name], [], None
        self.model = build().model
        self.architecture, transformer = find_architecture(self.model), self.model.model.diffusion_model
        self.patch, self.depth = (
            self.architecture.patch_size(transformer),
            len(self.architecture.block_keys(transformer)),
        )
        latents = self.model.model.latent_format
        shape = (1, latents.latent_channels, *[1] * (latents.latent_dimensions - 2), 4 * self.patch)
        self.x, reference = torch.randn(*shape, 4 * self.patch), torch.randn(*shape, 2 * self.patch)
        self.text = torch.randn(1, TEXT, self.architecture.text_width(self.model.model.model_config.unet_config))
        self.inputs = {"ref_latents": [reference], "ref_latents_method": method} if method else {}

    def __call__(self, hook=None, override=None):
        def note(attention, q, *args, **kw):
            self.queries.append(q.shape[token_axis(kw)])
            return override(attention, q, *args, **kw) if override else attention(q, *args, **kw)

        options = with_forward_hooks({}, [hook] if hook else [])["transformer_options"] | {"uuids": [0]}
        self.queries.clear()
        t, options = torch.tensor([0.5]), around_attention(options, note)
        return self.model.model.apply_model(self.x, t, None, self.text, self.control, options, **self.inputs)

    def blind_to(self, hidden, images):
        """The whole pass, in which nothing may read the `hidden` ones of its `images` tokens."""

        def override(attention, q, k, v, *args, **kw):
            axis = token_axis(kw)
            first = k.shape[axis] - images if self.architecture.text_first else 0
            seen = torch.tensor([i for i in range(k.shape[axis]) if i - first not in hidden])
            return attention(q, k.index_select(axis, seen), v.index_select(axis, seen), *args, **kw)

        return self(override=override)


@pytest.mark.parametrize("name", WITH_REFERENCES)
@pytest.mark.parametrize("cells", [None, torch.ones(1, 1, 1, 1)], ids=["whole", "every token active"])
def test_with_every_token_active_a_reused_reference_gives_the_whole_pass_from_fewer_tokens(name, cells):
    forward = Forward(name)
    exact, skipper = forward(), TokenSkipper(forward.model, refresh=2, blocks=forward.depth)
    assert torch.equal(forward(skipper.hook(None)), exact)
    assert set(forward.queries) == {TEXT + 16 + 8}
    assert torch.allclose(forward(skipper.hook(cells)), exact, atol=1e-4)
    assert set(forward.queries) == {(LIVE_PROMPT if forward.architecture.prompt_holds_reference else TEXT) + 16}


@pytest.mark.parametrize(("name", "controlled"), [*((name, False) for name in ARCHITECTURES), ("flux1", True)])
def test_a_cut_picture_keeps_its_true_positions(name, controlled):
    forward = Forward(name)
    forward.inputs = {}
    if controlled:
        forward.control = {"input": [torch.randn(1, 16, 64)], "output": [torch.randn(1, 16, 64)]}
    wanted = Box(*(forward.patch * edge for edge in (1, 3, 2, 4)))
    expected = forward.blind_to(set(range(16)) - {6, 7, 10, 11}, images=16)
    result = forward(TokenSkipper(forward.model, 1, forward.depth).hook(wanted.mask(forward.x.shape[-2:])))
    assert max(forward.queries) == TEXT + 4
    assert torch.allclose(wanted.of(result), wanted.of(expected), atol=1e-4)
    assert not torch.allclose(wanted.of(result), wanted.of(forward()), atol=1e-3)


@pytest.mark.parametrize("name", WITH_REFERENCES)
def test_a_references_blank_tokens_are_never_read(name):
    forward = Forward(name)
    expected = forward.blind_to({16, 17, 22, 23}, images=24)
    skipper = TokenSkipper(forward.model, 2, forward.depth, [Box(1, 3, 0, 2).mask((4, 2))])
    assert torch.allclose(forward(skipper.hook(None)), expected, atol=1e-4)
    assert set(forward.queries) == {TEXT + 16 + 4}
    assert torch.allclose(forward(skipper.hook(None)), expected, atol=1e-4)


def test_with_memory_for_some_blocks_only_the_last_ones_skip():
    forward = Forward("klein kv")
    skipper = TokenSkipper(forward.model, refresh=2, blocks=2)
    exact = forward(skipper.hook(None))
    assert torch.allclose(forward(skipper.hook(None)), exact, atol=1e-4)
    assert forward.queries == [TEXT + 24] * 2 + [TEXT + 16] * 2


def passes_of(share, model=None, **inputs):
    """Of an edit that changes this share of the picture: each pass's tokens, for the source and for the target."""
    model, passes = tallying(scripted(model or small.flux1().model, share))
    defaults = {"image": picture(0, 256, 256), "reference": picture(1, 256, 256), "steps": 0}
    edit(small.flux1(), model=model, vae=small.thin_flux_vae(), **defaults | inputs)
    return passes[::2], passes[1::2]


def test_balanced_computes_only_the_edit_on_three_steps_in_four_and_cuts_both_sides_alike():
    sources, targets = passes_of(1 / 16)
    whole = PROMPT + PICTURE
    assert [each.queries == whole for each in sources] == [True] * 11 + [True, False, False, False] * 2 + [True, False]
    assert PROMPT + 4**2 < sources[-1].queries <= PROMPT + 10**2
    assert [each.keys for each in targets] == [each.keys + REFERENCE for each in sources]
    fresh = [target.queries - source.queries for source, target in zip(sources, targets, strict=True)]
    assert fresh == [REFERENCE, 0] * 6 + [0] * 3 + [REFERENCE] + [0] * 5


@pytest.mark.parametrize(("share", "preset"), [(0.9, "balanced"), (0.9, "fast"), (0.1, "exact"), (0.1, "paper")])
def test_a_large_edit_and_the_exact_presets_compute_the_whole_picture(share, preset):
    sources, targets = passes_of(share, preset=preset, steps=10)
    assert {each.queries for each in sources} == {PROMPT + PICTURE}
    assert len({each.queries for each in targets}) == (1 if share < 0.5 else 2)


def test_a_drawn_mask_is_cut_to_from_the_second_step():
    sources, _ = passes_of(0.1, mask=Box(80, 176, 80, 176).mask((256, 256))[0], crop="off")
    assert [each.queries for each in sources[:4]] == [PROMPT + PICTURE] * 2 + [PROMPT + 10**2] * 2


@pytest.mark.parametrize(("preset", "skips"), [("fast", True), ("exact", False)])
def test_the_ground_round_a_cut_out_is_skipped(preset, skips):
    _, targets = passes_of(0.1, reference_mask=Box(40, 220, 100, 160).mask((256, 256))[0], preset=preset, steps=3)
    assert (targets[0].queries < PROMPT + PICTURE + REFERENCE / 2) == skips


def test_white_inside_a_subject_is_not_blank_ground():
    reference = torch.ones(1, 3, 256, 256)
    Box(64, 192, 64, 192).of(reference).fill_(0.97)
    Box(66, 190, 66, 190).of(reference).fill_(1)
    assert torch.equal(clear_of_blank(reference), Box(14, 50, 14, 50).mask((64, 64)))
    assert clear_of_blank(torch.ones(1, 3, 64, 64)).all()


def test_another_packs_patch_keeps_every_pass_whole():
    (model := small.flux1().model.clone()).set_model_attn1_patch(lambda q, k, v, **_: {})
    sources, targets = passes_of(0.1, model, preset="fast")
    assert {each.queries for each in sources + targets} == {PROMPT + PICTURE, PROMPT + PICTURE + REFERENCE}


def in_the_sampler(model=None, ranged=False, **inputs):
    models, reference = small.flux1()._replace(vae=small.thin_flux_vae()), torch.ones(1, 128, 128, 3)
    reference[:, 48:80, 48:80] = 0.2
    target = encode(models, "a star", reference)
    if ranged:
        target = node_helpers.conditioning_set_values(target, {"start_percent": 0.0, "end_percent": 1.0})
    model, passes = tallying(scripted(model or models.model, 0.05))
    latent = {"samples": models.vae.encode(picture(0, 256, 256))}
    levers = {"whole_every": 4, "reference_refresh": 2, "cut_out": reference}
    sample(models, model=model, target=target, latent=latent, steps=12, start=0, **levers | inputs)
    return passes


def test_the_sampler_node_has_the_same_levers_and_is_exact_without_them():
    passes = in_the_sampler()
    assert [each.queries - PROMPT - PICTURE for each in passes[:4]] == [0, 16, 0, 0]
    assert passes[-1].queries < PICTURE / 2
    exact = {PROMPT + PICTURE, PROMPT + PICTURE + 64}
    assert {each.queries for each in in_the_sampler(whole_every=1, reference_refresh=1, cut_out=None)} == exact
    assert {each.queries for each in in_the_sampler(ranged=True)} == exact


def test_a_cfg_patchs_own_passes_are_cut_as_the_sides_are():
    model = SkipLayerGuidanceDiT.execute(small.flux1().model, 2.0, 0.0, 1.0, double_layers="1")[0]
    passes = in_the_sampler(model)
    assert len(passes) == 2 * len(in_the_sampler())
    assert len({each.queries for each in passes[-4:]}) == 1


def test_a_cut_out_of_another_picture_is_refused():
    models = small.flux1()
    for target in (encode(models, "a star"), encode(models, "a star", picture(1))):
        with pytest.raises(ValueError, match=r"^cut_out is not target's first reference"):
            sampled(models, target=target, cut_out=picture(1, 64, 32))
