"""The studio's pairs as an editing model returns them, and through the VicoRestore node."""

import torch
import torch.nn.functional as F
from comfy.sd import VAE
from torch import Tensor

from studio.photographs import Drift, Pair, drifted
from vicoedit.nodes import VicoRestore
from vicoedit.vico_sampler.host.models.vae import decode_picture, encode_picture, size_multiple
from vicoedit.vico_sampler.method.filters import resize
from vicoedit.vico_sampler.pictures.framing import plan_frame

from ..host import run_node

MOST_SHIFT = 8  # pixels of the edit
MOST_ZOOM = 0.03


def displaced(picture: Tensor, shift: Tensor, zoom: Tensor) -> Tensor:
    """Both are across, then down. `shift` is a share of the picture's side, and a `zoom` of 1 is none."""
    matrix = torch.cat([torch.diag(1 / zoom), (-2 * shift / zoom)[:, None]], 1)
    grid = F.affine_grid(matrix[None], list(picture.shape), align_corners=False)
    return F.grid_sample(picture, grid, "bicubic", "reflection", align_corners=False).clamp(0, 1)


def native_edit(vae: VAE, pair: Pair, megapixels: float, seed: int, drift: Drift = drifted) -> Tensor:
    """The finished photograph: drifted, shifted, zoomed, resized and through the VAE. Each pair moves its own way."""
    height, width = size = plan_frame(pair.after.shape[-2:], None, megapixels, size_multiple(vae)).size
    rng = torch.Generator().manual_seed(seed + int(pair.after.mul(255).round().long().sum()))
    shift, zoom = 2 * torch.rand(2, 2, generator=rng) - 1
    moved = displaced(drift(pair.after, seed), MOST_SHIFT * shift / torch.tensor([width, height]), 1 + MOST_ZOOM * zoom)
    return decode_picture(vae, encode_picture(vae, resize(moved, size, "bicubic").clamp(0, 1)))


def restored(
    vae: VAE, pair: Pair, megapixels: float, seed: int, with_vae: bool = False, drift: Drift = drifted
) -> Tensor:
    source, edited = (x.movedim(1, -1) for x in (pair.before, native_edit(vae, pair, megapixels, seed, drift)))
    return run_node(VicoRestore, source=source, edited=edited, vae=vae if with_vae else None)[0].movedim(-1, 1)
