"""An ideal editor: a flow whose target side knows the finished photograph, so that any loss is the pack's own.

Each side is a Gaussian round a picture's latent, whose velocity has a closed form. Plain FlowEdit on the two ends at
the target's mean: the finished photograph, drifted as real models' are. The pack must remove the drift.
"""

import math
from collections.abc import Callable

import comfy.model_management
import comfy.supported_models
import torch
import torch.nn.functional as F
from comfy.ldm.modules.attention import optimized_attention
from comfy.model_patcher import ModelPatcher
from comfy.sd import CLIP, VAE
from torch import Tensor, nn

from miniature import load

from .autoencoders import latent_format
from .photographs import Drift, Pair, drifted

SPREAD = 0.5  # the smaller, the harder the model insists on its picture
SUBJECT_WORD = "product"  # every other word means backdrop
EMPTY_WORD = "empty"  # marks the target's caption, where no reference does
TOKEN = 16  # pixels, as in FLUX and Qwen
COVERED = 0.25  # of a token, for it to be the subject's
CONFIG = {
    "image_model": "flux", "disable_unet_model_creation": True, "guidance_embed": True,
    "context_in_dim": load.T5["d_model"], "in_channels": 1, "out_channels": 1,
}  # fmt: skip

View = Callable[[], tuple]  # -> the top, bottom, left and right of what the editor is being shown


class IdealTransformer(nn.Module):
    """Has one attention block in FLUX's form, which does nothing but make the true outlines the concept maps."""

    def __init__(self, vae: VAE, pair: Pair, view: View) -> None:
        super().__init__()
        self.vae, self.pair, self.view, self.latents = vae, pair, view, latent_format(vae)
        self.patch_size = TOKEN // self.latents.spacial_downscale_ratio
        self.dtype, self.double_blocks, self.txt_norm, self.vector_in = torch.float32, [None], None, None
        self.txt_in = nn.Linear(CONFIG["context_in_dim"], 2, bias=False).requires_grad_(False)
        nn.init.eye_(self.txt_in.weight)
        self.known: dict[tuple, tuple[Tensor, Tensor]] = {}

    def forward(self, x, timestep, context, transformer_options, ref_latents=None, **_):
        mean, tokens = self.side(x, is_target=ref_latents is not None or bool(context[..., 2].any()))
        if hook := transformer_options.get("patches_replace", {}).get("dit", {}).get(("double_block", 0)):
            unread = sum(math.prod(z.shape[-2:]) for z in ref_latents or []) // self.patch_size**2
            tokens = F.pad(tokens, (0, 0, 0, unread))
            args = {"img": tokens, "txt": self.txt_in(context), "vec": None, "transformer_options": transformer_options}
            hook(args, {"original_block": attention_block})
        t = float(timestep[0])
        denoised = mean + (1 - t) * SPREAD**2 / (((1 - t) * SPREAD) ** 2 + t**2) * (x - (1 - t) * mean)
        return (x - denoised) / t

    def side(self, x: Tensor, is_target: bool) -> tuple[Tensor, Tensor]:
        """Its mean, and its tokens: (8, 0) for backdrop and (0, 8) for subject, as `ideal_clip` encodes words."""
        box = top, bottom, left, right = self.view()
        key = (box, x.shape, is_target)
        if key not in self.known:
            pair = self.pair.map(lambda picture: picture[..., top:bottom, left:right])
            pair = pair.resized([side * self.latents.spacial_downscale_ratio for side in x.shape[-2:]])
            picture, outline = (pair.after, pair.new) if is_target else (pair.before, pair.old)
            mean = self.latents.process_in(self.vae.encode(picture.movedim(1, -1)))
            covered = F.avg_pool2d(outline, TOKEN, ceil_mode=True).flatten(1) > COVERED
            self.known[key] = mean.to(x), 8 * F.one_hot(covered.long(), 2).to(x)
        return self.known[key]


def attention_block(args):
    """Each token attends to its own kind alone, and so comes out as it went in."""
    tokens = torch.cat([args["txt"], args["img"]], 1)[:, None]
    optimized_attention(tokens, tokens, tokens, 1, skip_reshape=True, transformer_options=args["transformer_options"])
    return args


def ideal_model(
    vae: VAE,
    pair: Pair,
    view: View = lambda: (None,) * 4,
    drift_seed: int = 0,
    true_cfg: bool = False,
    drift: Drift = drifted,
) -> ModelPatcher:
    """It answers at whatever size it is asked, for the whole picture or for the part that `view` gives."""
    description = comfy.supported_models.Flux(CONFIG | {"guidance_embed": not true_cfg})
    description.set_inference_dtype(torch.float32, None)
    model = description.get_model({})
    model.latent_format = latent_format(vae)
    model.diffusion_model = IdealTransformer(vae, pair._replace(after=drift(pair.after, drift_seed)), view)
    return ModelPatcher(model, comfy.model_management.get_torch_device(), torch.device("cpu"))


def ideal_clip() -> CLIP:
    """Its layers are blank, so each word comes out as its own embedding, normalised."""
    clip = load.blank_clip()
    t5 = clip.cond_stage_model.t5xxl.transformer
    t5.encoder.final_layer_norm.weight.data.fill_(1)
    t5.shared.weight.data[:, 0] = 1
    t5.shared.weight.data[clip.tokenize(SUBJECT_WORD)["t5xxl"][0][0][0], :2] = torch.tensor([0.0, 1.0])
    t5.shared.weight.data[clip.tokenize(EMPTY_WORD)["t5xxl"][0][0][0], 2] = 1
    return clip
