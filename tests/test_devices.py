"""Every node where the host has a GPU. None is needed: the pretend device fails wherever devices are mixed."""

from contextlib import contextmanager
from functools import cache

import comfy.model_management as management
import folder_paths
import numpy as np
import pytest
import small_models as small
import torch
from comfy.cli_args import args
from comfy.text_encoders.flux import KleinTokenizer, klein_te
from comfy_extras.nodes_custom_sampler import BasicScheduler, RandomNoise, SamplerCustomAdvanced
from comfy_extras.nodes_images import ImageStitch, ResizeAndPadImage
from comfy_extras.nodes_mask import GrowMask, MaskComposite
from comfy_extras.nodes_post_processing import ResizeImageMaskNode
from helpers import encode
from nodes import SaveImage, SetLatentNoiseMask, VAEDecode, VAEEncode
from PIL import Image
from pretend_device import CPU, DEVICE, PretendDevice

from miniature.cases import make_cases
from tools.bench.scripted import scripted
from tools.host import run_node
from tools.random_weights import random_clip, random_model, random_qwen_clip, random_qwen_vae
from vicoedit.nodes import (
    NODES,
    VicoConceptEncode,
    VicoConceptMask,
    VicoDPSGuidance,
    VicoEdit,
    VicoEditGuider,
    VicoEditSampler,
    VicoReference,
    VicoRestore,
)

# The pretend device itself


def there(*shape):
    return torch.ones(shape, device=DEVICE)


REFUSED = {
    "sum": lambda: there(2) + torch.ones(2),
    "keyword": lambda: there(2).lerp(there(2), weight=torch.ones(2)),
    "list": lambda: torch.cat([torch.ones(2), there(2)]),
    "view": lambda: there(2, 2).T[0] * torch.ones(2),
    "scalar on the device": lambda: torch.ones(2) * there(),
    "scalar in place": lambda: torch.ones(()).add_(there()),
    "weights": lambda: torch.nn.Linear(2, 2)(there(2)),
    "moved weights": lambda: torch.nn.Linear(2, 2).to(DEVICE)(torch.ones(2)),
    "index on the device": lambda: torch.ones(2)[there(1).long()],
    "index_select": lambda: there(2).index_select(0, torch.tensor([0])),
    "masked assignment": lambda: there(2).__setitem__(there(2).bool(), torch.ones(2)),
    "numpy": lambda: there(2).numpy(),
    "array": lambda: np.asarray(there(2)),
    "generator": lambda: torch.randn(2, device=DEVICE, generator=torch.Generator()),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_pretend_device_refuses_what_cuda_refuses(name):
    with PretendDevice(), pytest.raises((RuntimeError, TypeError), match=str(DEVICE.type)):
        REFUSED[name]()


def test_the_pretend_device_allows_what_cuda_allows():
    with PretendDevice():
        here = torch.ones(2)
        moved = [here.to(DEVICE), here.to(there()), here.type_as(there()), torch.zeros_like(there(2)).half()]
        mixed = [there(2) * torch.tensor(2.0), there(2)[torch.tensor([0])], there(2).copy_(here)]
        assert {x.device for x in moved + mixed} == {DEVICE}
        assert {x.device for x in (here, there(2).cpu(), here.copy_(there(2)), here.expand_as(there(2)))} == {CPU}
        assert there(2).cpu().numpy().tolist() == there(2).tolist()


# The host's set-ups

WEIGHTS_MOVE = {}
GPU_ONLY = {"gpu_only": True}
FLOAT16 = {"fp16_intermediates": True}


@cache
def own(family):
    """Models that no other test shares, since these ones move. Only the miniature's results mean anything."""
    match family:
        case "miniature":
            return small.miniature.__wrapped__()
        case "kontext":
            return own("miniature")._replace(model=random_model("Flux", small.SMALL_FLUX | {"depth": 1}))
        case "qwen":
            model = random_model("QwenImage", small.SMALL_QWEN | {"num_layers": 1})
            return small.Models(model, random_qwen_clip(small.WIDTH), random_qwen_vae(8))
        case "flux2":
            model = random_model("Flux2", small.SMALL_FLUX2 | {"guidance_embed": False, "depth": 1})
            config = {"qwen3_4b_model_config": small.LLM | {"num_hidden_layers": 28}}
            clip = random_clip(KleinTokenizer, klein_te(), {"qwen3_4b_min_length": 32}, **config)
            return small.Models(model, clip, small.tiny_flux2_vae.__wrapped__())


@contextmanager
def started_with(flags, family="kontext"):
    """That family's models, where the host's loaders put them when it has the pretend device and these flags."""
    model, clip, vae = models = own(family)
    state = management.VRAMState.HIGH_VRAM if flags.get("gpu_only") else management.VRAMState.NORMAL_VRAM
    with pytest.MonkeyPatch.context() as patch, PretendDevice():
        patch.setattr(management, "get_torch_device", lambda: DEVICE)
        patch.setattr(management, "vram_state", state)
        patch.setattr(management, "current_loaded_models", [])
        for flag, value in flags.items():
            patch.setattr(args, flag, value)
        assert management.intermediate_device() == (DEVICE if flags.get("gpu_only") else CPU)
        vae.device, vae.output_device = management.vae_device(), management.intermediate_device()
        for patcher, offload in (
            (model, management.unet_offload_device()),
            (clip.patcher, management.text_encoder_offload_device()),
            (vae.patcher, management.vae_offload_device()),
        ):
            patcher.load_device, patcher.offload_device = DEVICE, offload
            patcher.detach()  # which takes the weights to the offload device
        yield models


def arrives(x):
    """As from Load Image."""
    return x.to(management.intermediate_device(), management.intermediate_dtype())


class Graph:
    """Runs the pack's nodes on one family's models, and checks each picture, mask and latent that they return."""

    def __init__(self, models):
        self.models = models
        self.ran = set()

    def run(self, node, **inputs):
        inputs = {name: arrives(x) if isinstance(x, torch.Tensor) else x for name, x in inputs.items()}
        output = run_node(node, **inputs)
        self.ran.add(node)
        for socket, value in zip(node.define_schema().outputs, output.result, strict=True):
            if socket.io_type in ("IMAGE", "MASK", "LATENT"):
                for each in value if socket.is_output_list else [value]:
                    x = each["samples"] if socket.io_type == "LATENT" else each
                    grown = node is VicoConceptMask and value is output[0]  # by a node that takes none from a GPU
                    assert x.device == (CPU if grown else management.intermediate_device())
                    assert x.isfinite().all()
        return output

    def edit(self, **inputs):
        defaults = {"image": PHOTO, "prompt": TARGET, "source_prompt": SOURCE, "megapixels": 0, "steps": 3}
        output = self.run(VicoEdit, **self.models._asdict() | defaults | inputs)
        beside_the_photograph(output[0][..., :3])
        return output

    def latent(self, noise_mask=None):
        (encoded,) = VAEEncode().encode(self.models.vae, arrives(PHOTO))
        return encoded if noise_mask is None else SetLatentNoiseMask().set_mask(encoded, arrives(noise_mask))[0]

    def sides(self, reference=None):
        source, target = encode(self.models, SOURCE), encode(self.models, TARGET, reference)
        return {"model": self.models.model, "source": source, "target": target, "draws": 1}

    def concepts(self):
        return self.run(VicoConceptEncode, clip=self.models.clip, **WORDS)[0]

    def guidance(self, **inputs):
        return self.run(VicoDPSGuidance, vae=self.models.vae, **inputs)[0]

    def sample(self, noise_mask=None, reference=None, **inputs):
        defaults = {"latent": self.latent(noise_mask), "steps": 4, "start": 2}
        edited, _, path = self.run(VicoEditSampler, **self.sides(reference) | defaults | inputs).result
        beside_the_photograph(VAEDecode().decode(self.models.vae, edited)[0])
        return path

    def concept_mask(self):
        inputs = {"latent": self.latent(), "conditioning": encode(self.models, SOURCE), "concepts": self.concepts()}
        return self.run(VicoConceptMask, model=self.models.model, **inputs)[0]


def beside_the_photograph(image):
    ImageStitch.execute(arrives(PHOTO), "right", True, 8, "white", image)


# The graphs


def scaled(picture, side):
    return (torch.nn.functional.interpolate(picture, size=side, mode="area").movedim(1, -1) * 255).round() / 255


def square(start, stop, side=32):
    mask = torch.zeros(1, side, side)
    mask[:, start:stop, start:stop] = 1
    return mask


CASE = make_cases(1, seed=0)
PHOTO, REFERENCE, MASK = scaled(CASE.source, 32), scaled(CASE.reference, 32), square(8, 24)
SOURCE, TARGET = CASE.source_prompts[0], CASE.target_prompts[0]
WORDS = {"keep": ", ".join(CASE.keep[0]), "change": ", ".join(CASE.change[0])}
CUT_OUT = {"reference": REFERENCE, "reference_mask": MASK}
GRAPHS = {}


def graph(*nodes, family="kontext"):
    def register(function):
        GRAPHS[function.__name__] = function, set(nodes), family
        return function

    return register


@graph(VicoEdit)
def rgba_without_words(g):
    g.edit(image=torch.cat([PHOTO, 1 - square(0, 4)[..., None]], -1))


@graph(VicoEdit)
def together_with_words(g):
    masks = torch.cat([square(0, 16), square(16, 32)])
    g.edit(reference=torch.cat([REFERENCE, PHOTO]), mask=masks, together=True, task="add", **WORDS)


@graph(VicoEdit, family="miniature")
def fill_found_by_words(g):
    pictures = {"image": scaled(CASE.source, 64), "reference": scaled(CASE.reference, 64)}
    (report,) = g.edit(**pictures, **WORDS, placement="fill", preset="fast", detail=False).ui["text"]
    assert report.count("by the words in change") == 2


@graph(VicoEdit)
def fill_then_detail(g):
    pictures = CUT_OUT | {"image": scaled(CASE.source, 384), "mask": square(144, 240, side=384)}
    model = scripted(g.models.model, 0.1)  # random weights would fill the frame, and leave nothing to come closer to
    (report,) = g.edit(**pictures, model=model, placement="fill", preset="fast", megapixels=0.016).ui["text"]
    assert "detail pass" in report


@graph(VicoEdit)
def remove_with_guidance_vae(g):
    g.edit(mask=MASK, task="remove", guidance_vae=g.models.vae)


@graph(VicoEdit)
def paper(g):
    g.edit(**CUT_OUT, **WORDS, preset="paper")


@graph(VicoEdit)
def ready_made_fill(g):
    sides = g.sides(arrives(REFERENCE))
    captions = {"prompt": "", "source_prompt": "", "source": sides["source"], "target": sides["target"]}
    g.edit(**captions, **CUT_OUT, mask=MASK, placement="fill")


@graph(VicoEdit, family="qwen")
def qwen_true_cfg(g):
    g.edit(**CUT_OUT, **WORDS, family="qwen-image-edit-2511", guidance_vae=g.models.vae)


@graph(VicoEdit, family="flux2")
def flux2_chained(g):
    g.edit(**CUT_OUT, change=CASE.change[0][0], steps=2)


@graph(VicoReference, VicoConceptEncode, VicoDPSGuidance, VicoEditSampler)
def separate_nodes(g):
    (cut_out,) = g.run(VicoReference, **CUT_OUT, megapixels=0.004)[0]
    beside_the_photograph(ResizeAndPadImage.execute(cut_out, 32, 32, "white", "area")[0])
    g.sample(reference=cut_out, cut_out=cut_out, guidance=g.guidance(mask=MASK, concepts=g.concepts()))


@graph(VicoEditSampler)
def token_skipping(g):
    tokens, block = [], g.models.model.model.diffusion_model.double_blocks[-1]
    with block.register_forward_pre_hook(lambda _, __, inputs: tokens.append(inputs["img"].shape[1]), with_kwargs=True):
        latent = VAEEncode().encode(g.models.vae, arrives(scaled(CASE.source, 96)))[0]
        latent["noise_mask"] = arrives(square(0, 24, side=96))
        g.sample(reference=arrives(REFERENCE), latent=latent, whole_every=2, reference_refresh=2)
    assert tokens[-1] < tokens[0]


@graph(VicoDPSGuidance, VicoEditSampler)
def sampler_with_gradient(g):
    path = g.sample(guidance=g.guidance(image=PHOTO, method="paper", sigma=0.1), n_min=1)
    VAEDecode().decode(g.models.vae, path)


@graph(VicoEditSampler, family="qwen")
def qwen_sampler(g):
    empty, reference = encode(g.models, ""), arrives(REFERENCE)
    negatives = {"source_negative": empty, "target_negative": empty}
    g.sample(MASK, reference, **negatives, reference_negative=encode(g.models, "", reference))


@graph(VicoEditGuider)
def guider(g):
    guider, sampler = g.run(VicoEditGuider, **g.sides(arrives(REFERENCE))).result
    sigmas, noise = BasicScheduler.execute(g.models.model, "simple", 2, 0.4)[0], RandomNoise.execute(0)[0]
    edited = SamplerCustomAdvanced.execute(noise, guider, sampler, sigmas, g.latent(MASK))[0]
    beside_the_photograph(VAEDecode().decode(g.models.vae, edited)[0])


@graph(VicoConceptEncode, VicoConceptMask)
def concept_mask(g):
    mask = MaskComposite.execute(g.concept_mask(), arrives(MASK), 0, 0, "add")[0]
    size = {"resize_type": "match size", "match": mask, "crop": "disabled"}
    ResizeImageMaskNode.execute(arrives(MASK), "area", size)


@graph(VicoRestore)
def restore(g):
    edited = PHOTO.lerp(1 - PHOTO, square(12, 20)[..., None])
    for inputs in ({}, {"vae": g.models.vae, "mask": MASK}):
        image, mask, _ = g.run(VicoRestore, source=PHOTO, edited=edited, **inputs).result
        assert mask.any()
        beside_the_photograph(image)


def check(name, flags):
    function, nodes, family = GRAPHS[name]
    with started_with(flags, family) as models:
        function(g := Graph(models))
    assert g.ran == nodes


def test_the_graphs_hold_every_node():
    assert set().union(*(nodes for _, nodes, _ in GRAPHS.values())) == set(NODES)


@pytest.mark.parametrize("flags", [GPU_ONLY, WEIGHTS_MOVE], ids=["gpu_only", "weights_move"])
@pytest.mark.parametrize("name", GRAPHS)
def test_no_graph_mixes_devices(name, flags):
    check(name, flags)


@pytest.mark.parametrize("name", ["sampler_with_gradient", "guider", "restore"])
def test_intermediates_may_be_float16(name):
    check(name, GPU_ONLY | FLOAT16)


def test_with_float16_intermediates_the_saved_file_keeps_the_sources_pixels(tmp_path, monkeypatch):
    """Save Image rounds down, so a float16 level that was widened to float32 would often lose one."""
    monkeypatch.setattr(folder_paths, "output_directory", str(tmp_path))
    with started_with(FLOAT16) as models:
        image, mask, _ = Graph(models).edit(mask=MASK).result
        SaveImage().save_images(image)
        kept = mask[0].cpu() == 0
    (file,) = tmp_path.iterdir()
    saved = torch.from_numpy(np.array(Image.open(file)))
    assert kept.any()
    assert torch.equal(saved[kept], (PHOTO[0] * 255).round().byte()[kept])


@pytest.mark.parametrize("flags", [FLOAT16, GPU_ONLY], ids=["float16", "gpu_only"])
def test_the_concept_mask_can_be_grown(flags):
    with started_with(flags) as models:
        GrowMask.execute(Graph(models).concept_mask(), 2, True)
