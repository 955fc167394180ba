"""Running a guider from a node, with the host's progress bar and live preview."""

from typing import NamedTuple

import comfy.model_management
import comfy.utils
import latent_preview
import torch
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..filters import resize
from ..sampler import Step
from .guider import EditGuider, EditSampler
from .velocity import SharedSource

KEPT_CONTRAST = 0.4


class Progress:
    """One bar for all of a node's edits. The preview fades what is being kept, so that the mask can be watched."""

    def __init__(self, model: ModelPatcher, steps: int) -> None:
        self.report, self.done, self.total = latent_preview.prepare_callback(model, steps), 0, steps

    def advance(self, step: Step, like: Tensor) -> None:
        contrast = KEPT_CONTRAST + (1 - KEPT_CONTRAST) * resize(step.edited, step.z.shape[-2:])
        self.report(self.done, (step.z0_hat * contrast).view(-1, *like.shape[1:]), step.z, self.total)
        self.done += 1


class Edited(NamedTuple):
    latent: Tensor
    mask: Tensor  # the last step's, [batch, 1, any, any]
    path: list[Tensor]  # after each step, in the model's own latent space


def run_edit(
    guider: EditGuider,
    latent: Tensor,
    noise: Tensor,
    sigmas: Tensor,
    seed: int,
    progress: Progress,
    noise_mask: Tensor | None = None,
    shared: SharedSource | None = None,
    keep_path: bool = False,
) -> Edited:
    path: list[Tensor] = []
    mask = torch.empty(0)

    def on_step(step: Step) -> None:
        nonlocal mask
        mask = step.edited
        if keep_path:
            path.append(step.z.view(-1, *latent.shape[1:]))
        progress.advance(step, latent)

    quiet = not comfy.utils.PROGRESS_BAR_ENABLED
    edited = guider.sample(
        noise, latent, EditSampler(on_step, shared), sigmas, noise_mask, disable_pbar=quiet, seed=seed
    )
    device, to_vae = comfy.model_management.intermediate_device(), guider.model_patcher.model.process_latent_out
    return Edited(edited.to(device), mask.to(device), [to_vae(z).to(device) for z in path])
