"""A differentiable copy of a VAE's decoder.

The host's own module cannot serve. Its weights are inference tensors, and offloaded ones live in reused buffers,
so that differentiating it gives wrong gradients and no error.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import comfy.model_management
import torch
from comfy.latent_formats import LatentFormat
from comfy.sd import VAE
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

# Peak memory over saved activations, as measured on FLUX.1's decoder.
PEAK_OVER_SAVED = 1.1
PEAK_OVER_SAVED_RECOMPUTING = 1.6
MEASURED_CELLS = 4
PLAIN_LAYER = {
    "comfy_cast_weights": False,  # casting and offloading state that the host leaves on its layers
    "weight_function": [],
    "bias_function": [],
    "fused_norm": False,  # later hosts fuse norms in place
    "parallel": True,  # frame by frame, the tiny video decoder detaches its memory of the last frame
}


class Decoder:
    """Maps the model's 4-D latents to pixels, in the VAE's own range."""

    def __init__(self, vae: VAE, latents: LatentFormat) -> None:
        self.device, self.dtype, self.channels = vae.device, vae.vae_dtype, vae.latent_channels
        if self.dtype == torch.float16:  # small gradients would underflow
            self.dtype = torch.bfloat16 if comfy.model_management.should_use_bf16(self.device) else torch.float32
        self.frame_axis = vae.latent_dim == 3
        # On a CPU, convolutions are faster channels-last; on CUDA they are slower.
        self.layout = torch.channels_last if self.device.type == "cpu" else torch.contiguous_format
        zero = torch.zeros(1, self.channels, *[1] * vae.latent_dim)
        shift, one = (latents.process_out(x).reshape(1, -1, 1, 1) for x in (zero, zero + 1))
        with torch.inference_mode(False):
            self.shift, self.scale = shift.to(self.device, copy=True), (one - shift).to(self.device)
            self.module: Any = self._private_copy(vae.first_stage_model)

    def __call__(self, z: Tensor) -> Tensor:
        latent = (z.to(self.device) * self.scale + self.shift).to(self.dtype, memory_format=self.layout)
        pixels = self.module.decode(latent.unsqueeze(2)).squeeze(2) if self.frame_axis else self.module.decode(latent)
        return pixels.to(z)

    def fit(self, size: Sequence[int], available: float) -> float:
        """The bytes that a gradient at this latent size needs, recomputing blocks if that would exceed `available`."""
        needed = PEAK_OVER_SAVED * self.saved_per_cell() * math.prod(size)
        if needed <= available:
            return needed
        _recompute_blocks(self.module)  # exact, which tiling is not
        return min(needed, PEAK_OVER_SAVED_RECOMPUTING * self.saved_per_cell() * math.prod(size))

    def saved_per_cell(self) -> float:
        """The bytes of activations that autograd keeps for each cell of the latent."""
        saved: dict[int, Tensor] = {}
        weights = {weight.untyped_storage().data_ptr() for weight in self.module.parameters()}

        def note(x: Tensor) -> None:
            saved[x.untyped_storage().data_ptr()] = x.detach()

        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autograd.graph.saved_tensors_hooks(note, lambda x: x),
        ):
            self(torch.zeros(1, self.channels, MEASURED_CELLS, MEASURED_CELLS, requires_grad=True))
        total = sum(x.untyped_storage().nbytes() for address, x in saved.items() if address not in weights)
        return total / MEASURED_CELLS**2

    def _private_copy(self, module: nn.Module) -> nn.Module:
        def clone(x: Tensor | None) -> Tensor | None:
            if x is None or not x.is_floating_point():
                return x
            layout = self.layout if x.ndim == 4 else torch.contiguous_format
            return x.detach().to(self.device, self.dtype, copy=True, memory_format=layout)

        twin = copy.copy(module)
        state = vars(twin)
        state.pop("_v", None)  # the layer's place in the host's dynamic VRAM
        state.update({name: value for name, value in PLAIN_LAYER.items() if hasattr(module, name)})
        state["_parameters"] = {name: clone(x) for name, x in module._parameters.items()}
        state["_buffers"] = {name: clone(x) for name, x in module._buffers.items()}
        children = {name: child for name, child in module._modules.items() if not name.endswith("encoder")}
        state["_modules"] = {
            name: None if child is None else self._private_copy(child) for name, child in children.items()
        }
        return twin


def _recompute_blocks(module: nn.Module) -> None:
    for child in module.children():
        if type(child).__name__.endswith("Block"):
            # The block keeps its class, by which the tiny video decoder tells which ones take a frame memory.
            child.forward = partial(checkpoint, copy.copy(child).forward, use_reentrant=False)
        else:
            _recompute_blocks(child)
