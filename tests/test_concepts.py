"""The concept stream, its embeddings, and the VicoConceptMask node."""

import base64
import json

import node_helpers
import pytest
import small_models
import torch
import torch.nn.functional as F
from comfy.ldm.flux.layers import timestep_embedding
from comfy.ldm.flux.math import apply_rope
from comfy.text_encoders import flux
from helpers import concepts, encode, guidance, overlap, picture, sampled

from miniature.cases import make_cases
from miniature.scenes import GROUNDS, SHAPES, SKIES
from tools.host import run_node
from tools.random_weights import random_clip, random_model
from vicoedit.nodes import VicoConceptMask
from vicoedit.vico_sampler.host.models.concepts import encode_concepts
from vicoedit.vico_sampler.host.sampling.hooks.concept_stream import ConceptStream, MapRecorder
from vicoedit.vico_sampler.host.sampling.probes import locate_concepts
from vicoedit.vico_sampler.method.phrases import parse_phrases
from vicoedit.vico_sampler.method.shares import weighted_shares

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


def written_out_scores(model, x, t, text, pooled, reference, rows, positions):
    """Eq. 7 and the scores of Eq. 8 on FLUX.1 or FLUX.2, from the blocks' layers with no hooks."""

    def qkv(attention, tokens, mod):
        tokens = F.layer_norm(tokens, tokens.shape[-1:], eps=1e-6) * (1 + mod.scale) + mod.shift
        q, k, v = attention.qkv(tokens).unflatten(-1, (3, model.num_heads, -1)).permute(2, 0, 3, 1, 4)
        return *attention.norm(q, k, v), v

    def attend(q, k, v):
        return ((q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v).transpose(1, 2).flatten(2)

    def text_ids(positions):
        return F.pad(torch.tensor(positions).view(1, -1, 1), (3, 0)) if flux2 else torch.zeros(1, len(positions), 3)

    flux2 = model.params.global_modulation
    image, ids = model.process_img(x)
    extra, extra_ids = model.process_img(reference, index=model.params.ref_index_scale)
    count, length = image.shape[1], text.shape[1]
    pe = model.pe_embedder(torch.cat([text_ids(range(length)), ids, extra_ids], 1))
    vec = concept_vec = model.time_in(timestep_embedding(torch.tensor([t]), 256))
    if model.params.guidance_embed:
        vec = concept_vec = vec + model.guidance_in(timestep_embedding(torch.tensor([3.5]), 256))
    if flux2:
        vec = (model.double_stream_modulation_img(vec), model.double_stream_modulation_txt(vec))
    else:
        vec, concept_vec = vec + model.vector_in(pooled), vec + model.vector_in(0 * pooled)
    img, txt, concept = model.img_in(torch.cat([image, extra], 1)), model.txt_in(text), model.txt_in(rows)
    scores = []
    for block in model.double_blocks:
        img_mod, txt_mod = vec if flux2 else (block.img_mod(vec), block.txt_mod(vec))
        pairs = zip(qkv(block.txt_attn, txt, txt_mod[0]), qkv(block.img_attn, img, img_mod[0]), strict=True)
        q, k, v = (torch.cat(pair, 2) for pair in pairs)
        q, k = apply_rope(q, k, pe)
        own = slice(length, length + count)
        first, second = txt_mod if flux2 else block.txt_mod(concept_vec)
        cq, ck, cv = qkv(block.txt_attn, concept, first)
        cq, ck = apply_rope(cq, ck, model.pe_embedder(text_ids(positions)))
        output = attend(cq, torch.cat([ck, k[:, :, own]], 2), torch.cat([cv, v[:, :, own]], 2))
        scores.append(output @ attend(q, k, v)[:, own].mT)
        concept = concept + first.gate * block.txt_attn.proj(output)
        concept = concept + second.gate * block.txt_mlp(block.txt_norm2(concept) * (1 + second.scale) + second.shift)
        img, txt = block(img, txt, vec, pe)
    return torch.stack(scores)


def maps_and_scores(models, words, positions, raw):
    """The stream's maps of one pass with a reference, and every block's scores written out for the same pass."""
    (text, extras), model = encode(models, "a star", picture(1))[0], models.model.model
    x = model.process_latent_in(models.vae.encode(picture(height=48)))
    reference, pooled = model.process_latent_in(extras["reference_latents"][0]), extras["pooled_output"]
    stream, options = ConceptStream(models.model, words, x.shape[-2:], raw=raw), {}
    recorder, inputs = MapRecorder(stream), {"y": pooled, "guidance": torch.tensor([3.5]), "ref_latents": [reference]}
    recorder(options, x, inputs)
    model.diffusion_model(x, torch.tensor([0.6]), text, transformer_options=options, **inputs)
    scores = written_out_scores(model.diffusion_model, x, 0.6, text, pooled, reference, words.rows, positions)
    return recorder.maps(1), scores.unflatten(-1, stream.grid)


def with_six_blocks(models, name, config):
    return models._replace(model=random_model(name, config | {"depth": 6}))


def test_on_flux1_paper_is_equations_7_and_8_in_all_blocks_and_the_other_presets_weigh_the_last_four():
    models = with_six_blocks(small_models.flux1(), "Flux", small_models.SMALL_FLUX)
    maps, scores = maps_and_scores(models, concepts(models), [0] * 4, raw=True)
    assert maps.std() > 0.02
    assert torch.allclose(maps, scores.softmax(2).mean(0), atol=1e-4)
    maps, scores = maps_and_scores(models, concepts(models), [0] * 4, raw=False)
    assert torch.allclose(maps, weighted_shares(scores[2:], 2, standardise=False), atol=1e-3)


@pytest.mark.parametrize(
    ("klein", "positions", "temperature"),
    [(False, [510, 510], 1000), (True, [483, 485], 1)],  # the host pads this small klein's 32 rows on the left
    ids=["dev", "klein"],
)
def test_on_flux2_paper_is_concept_attentions_own_arithmetic(klein, positions, temperature):
    config = small_models.SMALL_FLUX2 | {"guidance_embed": not klein}
    models = with_six_blocks(small_models.flux2(klein), "Flux2", config)
    maps, scores = maps_and_scores(models, concepts(models, "mug", "teddy bear"), positions, raw=True)
    margin = (scores[3:, :, 1] - scores[3:, :, 0]).mean(0)
    assert margin.std() > 0.02
    assert torch.allclose(temperature * (maps[:, 1] / maps[:, 0]).log(), margin, atol=2e-3)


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
    ],
    ids=["flux1", "sd3", "sd3 without t5"],
)
def test_from_t5_or_clip_a_concept_is_the_mean_of_its_own_rows(models, own_rows):
    rows = encode(models(), "teddy")[0][0]
    assert torch.equal(concepts(models(), "teddy", "mug").rows[:, 0], rows[:, own_rows].mean(1))


def mistral():
    """Mistral's vocabulary comes with its weights. This one has single bytes, and " mug"."""
    tekken = json.loads(small_models.flux2(klein=False).clip.tokenizer.state_dict()["tekken_model"])
    for piece in (b" m", b"ug", b" mug"):
        tekken["vocab"].append({"rank": len(tekken["vocab"]), "token_bytes": base64.b64encode(piece).decode()})
        tekken["config"]["default_vocab_size"] += 1
    config = {"mistral3_24b_model_config": small_models.LLM | {"num_hidden_layers": 31, "vocab_size": 512}}
    return random_clip(flux.Flux2Tokenizer, flux.flux2_te(), {"tekken_model": json.dumps(tekken)}, **config)


# Each causal encoder, and the row at which its prompt starts.
CAUSAL = {
    "qwen": (small_models.qwen_clip, 0),
    "klein": (lambda: small_models.flux2(klein=True).clip, 3),
    "longcat": (lambda: small_models.longcat().clip, 0),
    "mage-flow": (lambda: small_models.mage_flow().clip, 0),
    "joyai": (lambda: small_models.joy_image().clip, 2),
}


@pytest.mark.parametrize("name", CAUSAL)
def test_from_a_causal_encoder_a_concept_is_the_last_token_of_whole_words(name):
    build, start = CAUSAL[name]
    clip = build()
    quoted = 8 if name == "longcat" else 4  # LongCat spells out what is in quotation marks
    spellings = {" mug": 1, " grass": 1, " teddy bear": 3, "杯子": 1, ' sign "open"': quoted}
    found = encode_concepts(clip, parse_phrases("", ",".join(spellings))).rows[0, -len(spellings) :]
    for row, (spelling, tokens) in zip(found, spellings.items(), strict=True):
        assert torch.equal(row, clip.encode_from_tokens(clip.tokenize(spelling))[0, start + tokens - 1]), spelling
    # Being causal, the row before it cannot tell two endings apart, and this one must.
    bear, dog = encode_concepts(clip, parse_phrases("teddy bear", "teddy dog")).rows[0]
    assert not torch.allclose(bear, dog, atol=1e-3)


def test_from_mistral_a_concept_is_the_row_before_the_closing_mark():
    clip = mistral()
    found = encode_concepts(clip, parse_phrases("mug", "mug rack"))
    for row, spelling in zip(found.rows[0], (" mug", " mug rack"), strict=True):
        assert torch.equal(row, clip.encode_from_tokens(clip.tokenize(spelling))[0, -2])
    assert found.from_end == (2, 2)  # 510 of 512, the row that ConceptAttention takes


def test_a_phrase_of_no_tokens_is_refused():
    with pytest.raises(ValueError, match="reads as nothing"):
        concepts(small_models.flux1(), "grass", "()")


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


@pytest.mark.slow
def test_on_the_miniature_the_mask_overlaps_the_true_subject():
    models, cases = small_models.miniature(), make_cases(4, 11)
    for i, source in enumerate(cases.source.movedim(1, -1).split(1)):
        words = concepts(models, ", ".join(cases.keep[i]), cases.change[i][1])
        mask, each, heat = concept_mask(models, source, cases.source_prompts[i], words).args
        assert overlap(mask, cases.old_mask[i]) > 0.4
        assert (mask * cases.old_mask[i]).sum() > 0.9 * cases.old_mask[i].sum()
        assert torch.allclose(each.sum(0), torch.ones(192, 192), atol=1e-4)
        assert heat.shape == (1, 284, 768, 3)


@pytest.mark.slow
def test_on_the_miniature_more_words_in_either_list_mark_the_same_place():
    models, cases, overlaps = small_models.miniature(), make_cases(4, 11), []
    for i, source in enumerate(cases.source.movedim(1, -1).split(1)):
        keep, subject = cases.keep[i], cases.change[i][1]
        absent = [word for word in (*GROUNDS, *SKIES) if word not in keep][:4]
        lists = [(", ".join(keep), ", ".join(SHAPES)), (", ".join(keep + absent), subject)]
        masks = [concept_mask(models, source, cases.source_prompts[i], concepts(models, *each))[0] for each in lists]
        overlaps.append([overlap(*masks), *(overlap(mask, cases.old_mask[i]) for mask in masks)])
    each_other, *with_subject = torch.tensor(overlaps).mean(0)
    assert each_other > 0.75
    assert min(with_subject) > 0.4


def test_blocks_selects_what_is_averaged():
    models = small_models.flux1()

    def maps(blocks):
        return concept_mask(models, picture(), "a ball", concepts(models), blocks=blocks)[1]

    assert torch.equal(maps(" 0 – 2 "), maps(""))
    assert not torch.allclose(maps("1"), maps("2"), atol=1e-3)
    for bad in ("15-18", "1-7", "last"):
        with pytest.raises(ValueError, match="blocks"):
            maps(bad)
