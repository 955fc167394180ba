"""Algorithm 1 as printed, on the host's defaults: the benchmark's baseline and the tests' oracle.

It takes the pack's encodings, schedule, noise and concept stream, and nothing of its loop, CFG or guidance.
"""

from itertools import chain, pairwise
from typing import Any

import comfy.sample
import comfy.samplers
import torch
import torch.nn.functional as F
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor

from vicoedit.vico_sampler.host.models.concepts import encode_concepts
from vicoedit.vico_sampler.host.models.decoder import Decoder
from vicoedit.vico_sampler.host.models.families import FAMILIES
from vicoedit.vico_sampler.host.models.prompts import PromptEncoder
from vicoedit.vico_sampler.host.models.vae import size_multiple
from vicoedit.vico_sampler.host.sampling.hooks.attach import with_forward_hooks
from vicoedit.vico_sampler.host.sampling.hooks.concept_stream import ConceptStream, MapRecorder
from vicoedit.vico_sampler.method.phrases import parse_phrases
from vicoedit.vico_sampler.method.schedule import noise_draws, spaced_from
from vicoedit.vico_sampler.pictures.batches import MEGAPIXEL
from vicoedit.vico_sampler.pictures.framing import frame_reference


def literal_edit(
    model: ModelPatcher, clip: CLIP, vae: VAE, family_name: str, image: Tensor, reference: Tensor,
    source_prompt: str, prompt: str, keep: str, change: str, seed: int = 0, steps: int = 0,
) -> Tensor:  # fmt: skip
    family, phrases = FAMILIES[family_name], parse_phrases(keep, change)
    assert phrases is not None
    kept = len(phrases.keep)
    encoder = PromptEncoder(model, clip, family)
    source = encoder.source(source_prompt, family.source).for_model(model)
    shown = frame_reference(reference.movedim(-1, 1), None, MEGAPIXEL, size_multiple(vae))
    target = encoder.target(prompt, family.replace, [vae.encode(reference)], [shown]).for_model(model)
    latent = vae.encode(image)
    stream = ConceptStream(model, encode_concepts(clip, phrases), latent.shape[-2:], raw=True)
    decode = Decoder(vae, model.model.latent_format)

    class Algorithm1(comfy.samplers.Sampler):
        def sample(
            self, guider: Any, sigmas: Tensor, extra: dict[str, Any], _: Any, first: Tensor, z1: Tensor, *__: Any
        ) -> Tensor:
            def f(z: Tensor, t: Tensor, name: str) -> Tensor:
                options = with_forward_hooks(extra["model_options"], [recorder] if name == "target" else [])
                return (
                    z - comfy.samplers.calc_cond_batch(guider.inner_model, [guider.conds[name]], z, t[None], options)[0]
                ) / t

            z, x0, noise = z1, (2 * image.movedim(-1, 1) - 1).to(z1), chain([first], noise_draws(seed, z1.shape))
            for t, t_next in pairwise(sigmas):
                v, recorder = torch.zeros_like(z), MapRecorder(stream)
                for _k in range(family.paper.effort.draws):
                    z_src = (1 - t) * z1 + t * next(noise).to(z1)
                    z_tar = z + z_src - z1
                    v_src, v_tar = f(z_src, t, "source"), f(z_tar, t, "target")
                    if target.scale.image:
                        v_src = f(z_src, t, "source_negative").lerp(v_src, source.scale.text)
                        empty, with_image = f(z_tar, t, "target_negative"), f(z_tar, t, "reference_negative")
                        v_tar = (
                            empty + target.scale.image * (with_image - empty) + target.scale.text * (v_tar - with_image)
                        )
                    v += (v_tar - v_src) / family.paper.effort.draws
                d = F.interpolate(recorder.maps(1), x0.shape[-2:], mode="bilinear")
                m = d[:, :kept].sum(1, keepdim=True) > 1 - family.tau
                with torch.inference_mode(False), torch.enable_grad():
                    z0_hat = (z - t * v).clone().requires_grad_()
                    (g,) = torch.autograd.grad(
                        (m.clone() * (decode(z0_hat.flatten(1, -3)) - x0.clone())).square().sum(), z0_hat
                    )
                z = z + (t_next - t) * (v + family.alpha * g)
            return z

    guider = comfy.samplers.CFGGuider(model)
    guider.inner_set_conds(source.named() | target.named())
    sigmas = spaced_from(
        family.start, steps or family.paper.steps, model.get_model_object("model_sampling").sigmas.cpu()
    )
    return vae.decode(
        guider.sample(comfy.sample.prepare_noise(latent, seed), latent, Algorithm1(), sigmas, seed=seed)
    ).flatten(0, -4)
