"""An edit in the two shapes that SamplerCustomAdvanced takes."""

from typing import Any

import comfy.samplers
from torch import Tensor

from .edit import Edit
from .loading import Callback, Run
from .sampling import sample_edit


class EditGuider(comfy.samplers.CFGGuider):
    def __init__(self, edit: Edit) -> None:
        super().__init__(edit.model)
        self.edit = edit

    def sample(
        self,
        noise: Tensor,
        latent_image: Tensor,
        sampler: Any,
        sigmas: Tensor,
        denoise_mask: Tensor | None = None,
        callback: Callback | None = None,
        disable_pbar: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> Tensor:
        if not isinstance(sampler, EditSampler):
            raise ValueError(
                "sampler must be the SAMPLER output of VicoEdit Guider: a stock sampler cannot run the edit."
            )
        latent, _ = sample_edit(self.edit, Run(latent_image, noise, sigmas, seed or 0, denoise_mask, callback))
        return latent


class EditSampler(comfy.samplers.Sampler):
    """Fills the sampler socket. The guider runs the loop itself, so only another guider ever calls this."""

    def sample(self, *args: Any, **kwargs: Any) -> Tensor:
        raise ValueError("guider must be the GUIDER output of VicoEdit Guider, in SamplerCustomAdvanced.")
