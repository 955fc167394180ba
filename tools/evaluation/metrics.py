"""The paper's metrics, from torchmetrics and transformers. The pack itself never needs them."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from torchmetrics.functional.image import structural_similarity_index_measure
from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

from vicoedit.vico_sampler.pictures.framing import bounds
from vicoedit.vico_sampler.restore.change import find_change

from .. import pictures
from .cases import Case
from .report import Scores

NAMES = ["LPIPS", "SSIM", "DINO", "CLIP-T", "CLIP-I"]


class PaperMetrics:
    def __init__(self, dino: str, clip: str) -> None:
        self.not_run: list[str] = []
        self.lpips = self._load("LPIPS", "AlexNet", lambda: LearnedPerceptualImagePatchSimilarity(normalize=True))
        self.dino = self._load("DINO", dino, lambda: _pretrained(dino, transformers.AutoImageProcessor))
        self.clip = self._load("CLIP-T and CLIP-I", clip, lambda: _pretrained(clip, transformers.AutoProcessor))

    def _load(self, metric: str, weights: str, load: Callable[[], Any]) -> Any:
        try:
            return load()
        except OSError:
            self.not_run.append(f"Not run: {metric}, since the weights of {weights} could not be had.")
            return None

    @torch.inference_mode()
    def __call__(self, case: Case, edited: Tensor) -> Scores:
        source, result = case.source.movedim(-1, 1), edited.movedim(-1, 1)
        images = [pictures.to_image(x) for x in (edited, subject_of(source, result).movedim(1, -1), case.reference)]
        scores = {"SSIM": structural_similarity_index_measure(result, source, data_range=1.0)}
        if self.lpips:
            scores["LPIPS"] = self.lpips(result, source)
        if self.dino:
            model, processor = self.dino
            subject, reference = model(**processor(images=images[1:], return_tensors="pt")).pooler_output
            scores["DINO"] = F.cosine_similarity(subject, reference, 0)
        if self.clip:
            model, processor = self.clip
            output = model(**processor(text=[case.prompt], images=images, truncation=True, return_tensors="pt"))
            whole, subject, reference = output.image_embeds
            scores["CLIP-T"] = F.cosine_similarity(whole, output.text_embeds[0], 0)
            scores["CLIP-I"] = F.cosine_similarity(subject, reference, 0)
        return {name: float(value) for name, value in scores.items()}  # type: ignore[arg-type]


def subject_of(source: Tensor, result: Tensor) -> Tensor:
    """The box round the new content. The paper does not say how it found its subjects."""
    new = find_change(source, result, free=torch.ones(1, 1, 1, 1)).new_content
    return bounds(new).of(result) if new.any() else result


def _pretrained(name: str, processor: Any) -> tuple[Any, Any]:
    return transformers.AutoModel.from_pretrained(name).eval(), processor.from_pretrained(name)
