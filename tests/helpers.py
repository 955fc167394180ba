"""Short ways to run the nodes."""

import node_helpers
import torch
from comfy.patcher_extension import WrappersMP

from tools.host import run_node
from vicoedit.nodes import VicoConceptEncode, VicoDPSGuidance, VicoEdit, VicoEditSampler


def picture(seed=0, height=32, width=32, channels=3, batch=1):
    return torch.rand(batch, height, width, channels, generator=torch.Generator().manual_seed(seed))


def encode(models, text, reference=None):
    conditioning = models.clip.encode_from_tokens_scheduled(models.clip.tokenize(text))
    if reference is None:
        return conditioning
    return node_helpers.conditioning_set_values(conditioning, {"reference_latents": [models.vae.encode(reference)]})


def edit(models, **inputs):
    """VicoEdit, as briefly as it will run."""
    defaults = {"image": picture(), "prompt": "a star", "megapixels": 0, "steps": 3}
    return run_node(VicoEdit, **models._asdict() | defaults | inputs)


def sides(models):
    return {"model": models.model, "source": encode(models, "a ball"), "target": encode(models, "a star")}


def sample(models, **inputs):
    """VicoEditSampler, as briefly as it will run."""
    defaults = {"latent": {"samples": models.vae.encode(picture())}, "steps": 4, "start": 3, "draws": 1}
    return run_node(VicoEditSampler, **sides(models) | defaults | inputs)


def sampled(models, **inputs):
    return sample(models, **inputs)[0]["samples"]


def concepts(models, keep="grass, sky", change="ball, star"):
    return run_node(VicoConceptEncode, clip=models.clip, keep=keep, change=change)[0]


def guidance(models, **inputs):
    return run_node(VicoDPSGuidance, **{"vae": models.vae} | inputs)[0]


def watched(model, after=None):
    """A clone, and the list that receives each forward pass's inputs. `after(output, count)` may change its output."""
    calls, model = [], model.clone()

    def wrapper(executor, x, t, concat, text, control, options, **inputs):
        calls.append({"x": x, "t": float(t[0]), "text": text, "control": control, "options": options, **inputs})
        output = executor(x, t, concat, text, control, options, **inputs)
        return after(output, len(calls)) if after else output

    model.add_wrapper_with_key(WrappersMP.APPLY_MODEL, "watch", wrapper)
    return model, calls


def overlap(a, b):
    a, b = a.flatten() > 0.5, b.flatten() > 0.5
    return float((a & b).sum() / (a | b).sum())
