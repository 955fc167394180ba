"""The concept stream, its embeddings, and the VicoConceptMask node."""

import comfy.sample
import node_helpers
import pytest
import small_models
import torch
import torch.nn.functional as F
from comfy.ldm.flux.layers import timestep_embedding
from comfy.ldm.flux.math import apply_rope
from helpers import concepts, encode, guidance, overlap, picture, sampled

from miniature.cases import make_cases
from tools.host import run_node
from vicoedit.nodes import VicoConceptMask
from vicoedit.vico_sampler.host.locate import locate_concepts

ARCHITECTURES = {
    "flux1": small_models.flux1,
    "flux2": lambda: small_models.flux2(klein=True),
    "qwen": small_models.qwen,
    "sd3": small_models.sd3,
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_stream_leaves_the_models_output_bit_identical(name):
    models = ARCHITECTURES[name]()
    inputs = {
        "source_scale": 1,
        "target_scale": 1,
        "target": encode(models, "a star", None if name == "sd3" else picture(1)),
    }
    watching = guidance(models, concepts=concepts(models), strength=0)
    assert torch.equal(*(sampled(models, guidance=each, **inputs) for each in (watching, guidance(models, strength=0))))


def equations_7_and_8(flux, x, t, text, pooled, reference, rows):
    """ConceptAttention on FLUX.1, written out from the blocks' layers with no hooks."""

    def qkv(attention, tokens, mod):
        tokens = F.layer_norm(tokens, tokens.shape[-1:], eps=1e-6) * (1 + mod.scale) + mod.shift
        q, k, v = attention.qkv(tokens).unflatten(-1, (3, flux.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return *attention.norm(q, k, v), v

    def attend(q, k, v):
        return ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)

    (image, ids), (extra, extra_ids) = flux.process_img(x), flux.process_img(reference, index=1)
    count, length = image.shape[1], text.shape[1]
    pe = flux.pe_embedder(torch.cat([torch.zeros(1, length, 3), ids, extra_ids], 1))
    base = flux.time_in(timestep_embedding(torch.tensor([t]), 256)) + flux.guidance_in(
        timestep_embedding(torch.tensor([3.5]), 256)
    )
    vec, concept_vec = base + flux.vector_in(pooled), base + flux.vector_in(0 * pooled)
    img, txt, concept, maps = flux.img_in(torch.cat([image, extra], 1)), flux.txt_in(text), flux.txt_in(rows), []
    for block in flux.double_blocks:
        pairs = zip(
            qkv(block.txt_attn, txt, block.txt_mod(vec)[0]),
            qkv(block.img_attn, img, block.img_mod(vec)[0]),
            strict=True,
        )
        q, k, v = (torch.cat(pair, 2) for pair in pairs)
        q, k = apply_rope(q, k, pe)
        own = slice(length, length + count)
        first, second = block.txt_mod(concept_vec)
        cq, ck, cv = qkv(block.txt_attn, concept, first)
        output = attend(cq, torch.cat([ck, k[:, :, own]], 2), torch.cat([cv, v[:, :, own]], 2))
        maps.append((attend(q, k, v)[:, own] @ output.mT).softmax(-1))
        concept = concept + first.gate * block.txt_attn.proj(output)
        concept = concept + second.gate * block.txt_mlp(block.txt_norm2(concept) * (1 + second.scale) + second.shift)
        img, txt = block(img, txt, vec, pe)
    return torch.stack(maps).mean(0).mT


def test_the_stream_matches_equations_7_and_8():
    models = small_models.flux1()
    latent, words = models.vae.encode(picture(height=48)), concepts(models)
    conditioning, to_model = encode(models, "a star", picture(1)), models.model.model.process_latent_in
    text, extras = conditioning[0]
    x = to_model(latent).lerp(comfy.sample.prepare_noise(latent, 0), 0.6)
    reference = to_model(extras["reference_latents"][0])
    expected = equations_7_and_8(
        models.model.model.diffusion_model, x, 0.6, text, extras["pooled_output"], reference, words.rows
    )
    assert expected.std() > 0.02
    assert torch.allclose(locate_concepts(models.model, latent, conditioning, words).flatten(2), expected, atol=1e-4)


def test_qwens_padded_prompt_gives_the_maps_of_the_bare_one():
    models = small_models.qwen()
    latent, bare = models.vae.encode(picture()), encode(models, "a")
    words = concepts(models)
    rows = F.pad(bare[0][0], (0, 0, 0, 3))
    mask = F.pad(torch.ones(bare[0][0].shape[:2], dtype=torch.long), (0, 3))
    padded = node_helpers.conditioning_set_values([[rows, bare[0][1]]], {"attention_mask": mask})
    with_mask, without = (locate_concepts(models.model, latent, text, words) for text in (padded, bare))
    assert torch.allclose(with_mask, without, atol=1e-3)


@pytest.mark.parametrize(
    ("models", "own_rows"),
    [
        (small_models.flux1, slice(0, 4)),  # a bare space, "ted", "d", "y"
        (small_models.sd3, slice(77, 81)),
        (lambda: small_models.sd3(t5=False), slice(1, 2)),
        (small_models.qwen, slice(0, -5)),
        (lambda: small_models.flux2(klein=True), slice(3, 5)),
        (lambda: small_models.flux2(klein=False), slice(-6, -1)),
    ],
    ids=["flux1", "sd3", "sd3 without t5", "qwen", "klein", "flux2 dev"],
)
def test_a_concept_is_the_mean_of_its_own_rows(models, own_rows):
    rows = encode(models(), "teddy")[0][0]
    assert torch.equal(concepts(models(), "teddy", "mug").rows[:, 0], rows[:, own_rows].mean(1))


def concept_mask(models, image, caption, words, **inputs):
    latent = {"samples": models.vae.encode(image)}
    return run_node(
        VicoConceptMask,
        model=models.model,
        latent=latent,
        conditioning=encode(models, caption),
        concepts=words,
        **inputs,
    )


def test_on_the_miniature_the_mask_overlaps_the_true_subject():
    models, cases = small_models.miniature(), make_cases(4, 11)
    for i, source in enumerate(cases.source.movedim(1, -1).split(1)):
        words = concepts(models, ", ".join(cases.keep[i]), cases.change[i][1])
        mask, each, heat = concept_mask(models, source, cases.source_prompts[i], words).args
        assert overlap(mask, cases.old_mask[i]) > 0.4
        assert (mask * cases.old_mask[i]).sum() > 0.9 * cases.old_mask[i].sum()
        assert torch.allclose(each.sum(0), torch.ones(192, 192), atol=1e-4)
        assert heat.shape == (1, 284, 768, 3)


def test_blocks_selects_what_is_averaged():
    models = small_models.flux1()

    def maps(blocks):
        return concept_mask(models, picture(), "a ball", concepts(models), blocks=blocks)[1]

    assert torch.allclose(maps(" 1 – 2 "), (maps("1") + maps("2")) / 2, atol=1e-6)
    assert not torch.allclose(maps("1"), maps("2"), atol=1e-3)
    for bad in ("15-18", "1-7", "last"):
        with pytest.raises(ValueError, match="blocks"):
            maps(bad)
