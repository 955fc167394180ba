"""Concept phrases as text-encoder rows."""

from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any, NamedTuple

import torch
from comfy.sd import CLIP
from torch import Tensor

from ...method.phrases import Phrases
from .checks import check_phrases

CAPTION_ENCODERS = ("t5xxl", "l", "g")  # every other is a causal language model
PROBES = ("A", "I")  # one token each in every vocabulary


@dataclass(frozen=True)
class Concepts:
    phrases: Phrases
    rows: Tensor  # [1, concepts, width]: the kept phrases, then the changed ones
    from_end: tuple[int, ...] | None = None  # where each phrase ended among its encoder's rows: 1 is the last row


class Template(NamedTuple):
    """What an encoder's tokenizer puts round a prompt."""

    encoder: str
    opening: int  # how many tokens come before the prompt
    closing: int  # the id that follows it: an end mark, or padding

    def own_ids(self, tokens: dict[str, Any]) -> list[int]:
        return list(takewhile(lambda token: token != self.closing, _ids(tokens, self.encoder)[self.opening :]))


def encode_concepts(clip: CLIP, phrases: Phrases) -> Concepts:
    check_phrases(clip, phrases)
    template = _find_template(clip)
    rows, from_end = zip(*(_encode(clip, template, phrase) for phrase in phrases.keep + phrases.change), strict=True)
    return Concepts(phrases, torch.stack(rows, 1), from_end)


def _find_template(clip: CLIP) -> Template:
    """From two prompts that differ in one token. An empty one will not do: LongCat reads it as a space."""
    one, other = (clip.tokenize(probe) for probe in PROBES)
    # The last encoder's rows end the sequence. SD3 may be loaded without its T5.
    encoder = [name for name in one if getattr(clip.cond_stage_model, name, True) is not None][-1]
    ids, others = _ids(one, encoder), _ids(other, encoder)
    opening = next(index for index, token in enumerate(ids) if token != others[index])
    return Template(encoder, opening, closing=ids[opening + 1])


def _encode(clip: CLIP, template: Template, phrase: str) -> tuple[Tensor, int]:
    """The phrase as one row, and how far from the end of the encoder's rows it ended."""
    # A byte-level vocabulary has " mug" whole, but "mug" in pieces. In Chinese it is the space that breaks a word.
    tokens = min(clip.tokenize(f" {phrase}"), clip.tokenize(phrase), key=lambda each: len(template.own_ids(each)))
    count = len(template.own_ids(tokens))
    if not count:
        raise ValueError(f'keep or change holds "{phrase}", which the text encoder reads as nothing. Remove it.')
    rows = clip.encode_from_tokens(tokens)
    # Qwen's encoder cuts off its opening. LongCat's cuts off its closing too, so more is missing than came before.
    missing = len(_ids(tokens, template.encoder)) - rows.shape[1]
    start = max(template.opening - missing, 0)
    own = rows[:, start : start + count]
    # In a causal encoder only the last token has read the whole phrase.
    row = own.mean(1) if template.encoder in CAPTION_ENCODERS else own[:, -1]
    return row, rows.shape[1] - (start + own.shape[1] - 1)


def _ids(tokens: dict[str, Any], encoder: str) -> list[int]:
    return [token[0] for token in chain(*tokens[encoder])]
