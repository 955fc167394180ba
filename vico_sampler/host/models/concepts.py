"""Concept phrases as text-encoder rows."""

from dataclasses import dataclass
from itertools import chain, count

import torch
from comfy.sd import CLIP
from torch import Tensor

from ...phrases import Phrases
from ..checks import check_phrases


@dataclass(frozen=True)
class Concepts:
    phrases: Phrases
    rows: Tensor  # [1, concepts, width]: the kept phrases, then the changed ones


def encode_concepts(clip: CLIP, phrases: Phrases) -> Concepts:
    check_phrases(clip, phrases)
    return Concepts(phrases, torch.stack([_encode(clip, phrase) for phrase in phrases.keep + phrases.change], 1))


def _encode(clip: CLIP, phrase: str) -> Tensor:
    """The mean of the phrase's own rows, without those of the encoder's template and padding."""
    tokens, empty = clip.tokenize(phrase), clip.tokenize("")
    # The last encoder's rows end the sequence. SD3 may be loaded without its T5.
    encoder = [name for name in tokens if getattr(clip.cond_stage_model, name, True) is not None][-1]
    ids, template = ([token[0] for token in chain(*t[encoder])] for t in (tokens, empty))
    first = next((i for i, (a, b) in enumerate(zip(ids, template, strict=False)) if a != b), None)
    if first is None:
        raise ValueError(f'keep or change holds "{phrase}", which the text encoder reads as nothing. Remove it.')
    end = next(i for i in count(first + 1) if all(a == b for a, b in zip(ids[i:], template[first:], strict=False)))
    rows = clip.encode_from_tokens(tokens)
    dropped = len(ids) - rows.shape[1]  # Qwen's encoder cuts off its system prompt
    return rows[:, first - dropped : end - dropped].mean(1)
