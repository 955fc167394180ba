"""The decoder's gradient, on the host's real decoders loaded under inference mode."""

import comfy.latent_formats
import pytest
import small_models
import torch
from helpers import edit, guidance, picture, sampled

from miniature.cases import make_cases
from vicoedit.vico_sampler import DPSGuidance
from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.method.guidance import gradient_is_sound, loss_and_gradient, put_back

DECODERS = {
    "flux": lambda: (small_models.flux_vae(), comfy.latent_formats.Flux()),
    "flux2": lambda: (small_models.flux2(klein=True).vae, comfy.latent_formats.Flux2()),
    "qwen": lambda: (small_models.qwen().vae, comfy.latent_formats.Wan21()),
    "qwen's tiny": lambda: (small_models.tiny_qwen_vae(), comfy.latent_formats.Wan21()),
    "taef2": lambda: (small_models.tiny_flux2_vae(), comfy.latent_formats.Flux2()),
    "taesd": lambda: (small_models.miniature().vae, comfy.latent_formats.Flux()),
}
every_decoder = pytest.mark.parametrize("name", DECODERS)


def gradient(*arguments):
    return loss_and_gradient(*arguments)[1]


def problem(name):
    vae, latents = DECODERS[name]()
    z = torch.randn(1, vae.latent_channels, 4, 4)
    side = 4 * latents.spacial_downscale_ratio
    return vae, latents, z, torch.rand(1, 3, side, side) * 2 - 1, torch.rand(1, 1, side, side).round()


@every_decoder
def test_the_gradient_matches_finite_differences_of_the_hosts_own_decoder(name):
    vae, latents, z, pixels, keep = problem(name)

    def loss(z):
        latent = latents.process_out(z.unsqueeze(2) if vae.latent_dim == 3 else z)
        return (keep * (vae.first_stage_model.decode(latent).view_as(pixels) - pixels)).double().square().sum()

    g = gradient(Decoder(vae, latents), z, pixels, keep)
    for direction in (g, g + g.std() * torch.randn_like(g)):
        nudge = 2e-3 * direction / direction.std()
        assert float((loss(z + nudge) - loss(z - nudge)) / 2) == pytest.approx(float((g * nudge).sum()), rel=0.02)


@every_decoder
def test_short_of_memory_the_same_gradient_is_had_from_fewer_saved_activations(name):
    vae, latents, z, pixels, keep = problem(name)
    roomy, short = Decoder(vae, latents), Decoder(vae, latents)
    assert short.fit((128, 128), available=0) <= roomy.fit((128, 128), available=float("inf"))
    # Most of the tiny video decoder's activations lie outside its blocks.
    assert short.saved_per_cell() < (0.9 if name == "qwen's tiny" else 0.6) * roomy.saved_per_cell()
    assert torch.allclose(gradient(short, z, pixels, keep), gradient(roomy, z, pixels, keep), atol=1e-5)


def test_the_copy_is_untouched_by_the_hosts_offloading():
    vae, latents, z, pixels, keep = problem("flux")
    expected, layer = gradient(Decoder(vae, latents), z, pixels, keep), vae.first_stage_model.decoder.conv_in
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layer, "weight_function", [torch.zeros_like], raising=False)
        patch.setattr(layer, "comfy_cast_weights", True, raising=False)
        assert torch.equal(gradient(Decoder(vae, latents), z, pixels, keep), expected)
        assert layer.weight_function == [torch.zeros_like]


def test_a_wrong_gradient_is_refused(monkeypatch):
    models = small_models.miniature()
    decoder = models.vae.first_stage_model.taesd_decoder
    monkeypatch.setitem(decoder._modules, "0", MostlyDetached())
    with pytest.raises(ValueError, match=r"vae: its decoder's gradient disagrees"):
        sampled(models, guidance=guidance(models))


class MostlyDetached(torch.nn.Module):
    def forward(self, x):
        return 0.8 * x.detach() + 0.2 * x


@every_decoder
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_sound_decoder_passes_at_any_precision(name, dtype, monkeypatch):
    vae, latents, z, *_ = problem(name)
    monkeypatch.setattr(vae, "vae_dtype", dtype)
    assert gradient_is_sound(Decoder(vae, latents), z)


@pytest.mark.slow
def test_with_alpha_raised_fivefold_every_step_descends_where_the_fixed_step_would_not():
    vae, latents = DECODERS["taesd"]()
    decode, keep = Decoder(vae, latents), torch.ones(1, 1, 1, 1)
    z1 = latents.process_in(vae.encode(make_cases(1, 3).source.movedim(1, -1)))[..., 4:20, 4:20]
    pixels, start = decode(z1), z1 + 0.1 * torch.randn(1, 16, 1, 1)

    def losses(step):
        z = start
        for _ in range(5):
            yield float((decode(z) - pixels).square().sum())
            z = z + step(z)

    searched = list(losses(lambda z: DPSGuidance(decode, pixels, 2.5)(z, 0 * keep, keep, 0.1)))
    fixed = list(losses(lambda z: -2.5 * 0.1 * gradient(decode, z, pixels, keep)))
    assert searched == sorted(searched, reverse=True)
    assert searched[-1] < searched[0] / 4
    assert fixed[-1] > fixed[0]


def test_a_stable_step_is_algorithm_1s():
    z, pixels, noise = torch.randn(3, 1, 3, 4, 4)
    edited, allowed = torch.rand(2, 1, 1, 4, 4).round()
    guide = DPSGuidance(lambda z: 2 * z, pixels, alpha=0.5, measurement_noise=iter([noise]))
    expected = -0.1 * 0.5 * 4 * allowed * (1 - edited) * (2 * z - pixels - noise)
    assert torch.allclose(guide(z, edited, allowed, 0.1), expected, atol=1e-6)


def test_each_item_gets_its_own_step_and_an_unstable_one_stops_at_the_minimum():
    z, ones = torch.tensor([0.5, 2.0]).view(2, 1, 1, 1), torch.ones(2, 1, 1, 1)
    guide = DPSGuidance(lambda z: z * (100 if z.abs().max() > 1 or z.min() < -0.9 else 1), 0 * z, alpha=1.0)
    assert (z + guide(z, 0 * ones, ones, 0.1)).flatten().tolist() == pytest.approx([0.4, 0.0], abs=1e-3)


def test_putting_back_leaves_the_edit_and_its_rim_alone():
    edited = torch.zeros(1, 1, 1, 8)
    edited[..., :2] = 1
    z = put_back(torch.ones(1, 4, 1, 8), torch.zeros(1, 4, 1, 8), edited, share=0.75)
    assert z[0, 0, 0].tolist() == [1] * 3 + [0.25] * 5
    assert put_back(z, 0 * z, 0 * edited, share=1).equal(z)


def test_paper_runs_on_taef2_whose_ratio_the_host_misreports():
    models = small_models.flux2(klein=False)._replace(vae=small_models.tiny_flux2_vae())
    assert models.vae.spacial_compression_decode() == 8
    assert not torch.equal(edit(models, preset="paper", steps=6, restore_pixels=False)[0], picture())


def test_sigma_adds_noise_that_repeats_with_the_seed():
    models = small_models.miniature()
    plain, noisy, again = (
        sampled(models, guidance=guidance(models, sigma=sigma, method="paper")) for sigma in (0, 0.3, 0.3)
    )
    assert torch.equal(noisy, again)
    assert not torch.allclose(plain, noisy, atol=1e-3)


def test_an_image_that_the_vae_cropped_lines_up_and_another_is_refused():
    models, odd = small_models.miniature(), picture(height=45, width=38)
    latent = {"samples": models.vae.encode(odd)}
    cropped = sampled(models, latent=latent, guidance=guidance(models, image=odd[:, 2:42, 3:35]))
    assert torch.equal(sampled(models, latent=latent, guidance=guidance(models, image=odd)), cropped)
    with pytest.raises(ValueError, match="guidance: its image has another size than latent"):
        sampled(models, guidance=guidance(models, image=odd))
