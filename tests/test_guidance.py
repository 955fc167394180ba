"""The decoder's gradient, on the host's real decoders loaded under inference mode."""

import comfy.latent_formats
import pytest
import small_models
import torch
from helpers import guidance, picture, sampled

from miniature.cases import make_cases
from vicoedit.vico_sampler import DPSGuidance, stable_step
from vicoedit.vico_sampler.guidance import gradient
from vicoedit.vico_sampler.host.models.decoder import Decoder

DECODERS = {
    "flux": lambda: (small_models.flux_vae(), comfy.latent_formats.Flux()),
    "flux2": lambda: (small_models.flux2(klein=True).vae, comfy.latent_formats.Flux2()),
    "qwen": lambda: (small_models.qwen().vae, comfy.latent_formats.Wan21()),
    "taesd": lambda: (small_models.miniature().vae, comfy.latent_formats.Flux()),
}
every_decoder = pytest.mark.parametrize("name", DECODERS)


def problem(name):
    vae, latents = DECODERS[name]()
    z = torch.randn(1, vae.latent_channels, 4, 4)
    side = 4 * vae.spacial_compression_decode()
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
    assert short.fit((128, 128), available=0) < roomy.fit((128, 128), available=float("inf"))
    assert short.saved_per_cell() < 0.6 * roomy.saved_per_cell()
    assert torch.allclose(gradient(short, z, pixels, keep), gradient(roomy, z, pixels, keep), atol=1e-5)


def test_the_copy_is_untouched_by_the_hosts_offloading():
    vae, latents, z, pixels, keep = problem("flux")
    expected, layer = gradient(Decoder(vae, latents), z, pixels, keep), vae.first_stage_model.decoder.conv_in
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layer, "weight_function", [torch.zeros_like], raising=False)
        patch.setattr(layer, "comfy_cast_weights", True, raising=False)
        assert torch.equal(gradient(Decoder(vae, latents), z, pixels, keep), expected)
        assert layer.weight_function == [torch.zeros_like]


def test_a_wrong_gradient_is_refused():
    with pytest.raises(ValueError, match=r"vae: its decoder's gradient disagrees"):
        stable_step(lambda z: 3 * z.detach() + z, torch.randn(1, 3, 8, 8))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_half_precision_vae_gives_the_same_step(dtype):
    vae, latents, z, *_ = problem("qwen")
    exact = stable_step(Decoder(vae, latents), z)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vae, "vae_dtype", dtype)
        assert float(stable_step(Decoder(vae, latents), z)) == pytest.approx(float(exact), rel=0.2)


def test_the_stable_step_is_half_the_inverse_of_a_known_eigenvalue():
    gains = torch.tensor([1.0, 2.0, 10.0]).view(1, 3, 1, 1)
    assert float(stable_step(lambda z: z * gains.clone(), torch.randn(1, 3, 16, 16))) == pytest.approx(
        0.5 / 100, rel=0.01
    )


def test_with_alpha_raised_fivefold_the_limited_step_descends_and_the_fixed_one_does_not():
    vae, latents = DECODERS["taesd"]()
    decode = Decoder(vae, latents)
    z1 = latents.process_in(vae.encode(make_cases(1, 3).source.movedim(1, -1)))[..., 4:20, 4:20]
    pixels = decode(z1)

    def losses(guide):
        z = z1 + 0.1 * torch.randn(1, 16, 1, 1)
        for _ in range(4):
            yield float((decode(z) - pixels).square().sum())
            z = z + guide(z, torch.zeros(1, 1, 16, 16), 0.1)

    limited = list(losses(DPSGuidance(decode, pixels, 2.5, stable_step(decode, z1))))
    fixed = list(losses(DPSGuidance(decode, pixels, 2.5)))
    assert limited == sorted(limited, reverse=True)
    assert limited[-1] < limited[0] / 4
    assert fixed[-1] > fixed[0]


def test_the_step_is_algorithm_1s_on_a_linear_decoder():
    z, pixels, noise = torch.randn(3, 1, 3, 4, 4)
    edited = torch.rand(1, 1, 4, 4).round()
    guide = DPSGuidance(lambda z: 2 * z, pixels, alpha=0.5, measurement_noise=iter([noise]))
    assert torch.allclose(guide(z, edited, 0.1), -0.1 * 0.5 * 4 * (1 - edited) * (2 * z - pixels - noise), atol=1e-6)


def test_sigma_adds_noise_that_repeats_with_the_seed():
    models = small_models.miniature()
    plain, noisy, again = (sampled(models, guidance=guidance(models, sigma=sigma)) for sigma in (0, 0.3, 0.3))
    assert torch.equal(noisy, again)
    assert not torch.allclose(plain, noisy, atol=1e-3)


def test_an_image_that_the_vae_cropped_lines_up_and_another_is_refused():
    models, odd = small_models.miniature(), picture(height=45, width=38)
    latent = {"samples": models.vae.encode(odd)}
    cropped = sampled(models, latent=latent, guidance=guidance(models, image=odd[:, 2:42, 3:35]))
    assert torch.equal(sampled(models, latent=latent, guidance=guidance(models, image=odd)), cropped)
    with pytest.raises(ValueError, match="guidance: its image has another size than latent"):
        sampled(models, guidance=guidance(models, image=odd))
