"""Concept phrases, as people type them."""

import re
import unicodedata
from dataclasses import dataclass

MAX_PHRASES = 64
MAX_LENGTH = 200
# A softmax over one side alone would give that side everything.
NEUTRAL_KEEP = ("background", "scenery")
NEUTRAL_CHANGE = ("object",)
SEPARATOR = rf"[\r\n\u2028]|[,;、](?![^(\r\n]{{0,{MAX_LENGTH}}}\))"  # but not a comma inside brackets
VERBS = "add|change|erase|give|insert|make|move|place|put|recolou?r|remove|replace|substitute|swap|switch|turn"
OBJECTS = "an?|the|this|that|these|those|it|its|my|our|his|her|their|some"
INSTRUCTION = rf"(please |can you |could you )?(({VERBS}) ({OBJECTS})\b|replace |swap |remove )|请|把|将|替换|添加|去掉"


@dataclass(frozen=True)
class Phrases:
    keep: tuple[str, ...]
    change: tuple[str, ...]
    neutral_keep: bool = False  # that list was left empty, and neutral words stand in
    neutral_change: bool = False


def tidy(text: str) -> str:
    """Text without the invisible differences that editors and clipboards add."""
    return " ".join(re.sub("[\u200b\ufeff]", "", unicodedata.normalize("NFC", text)).split())


def reads_as_instruction(caption: str) -> bool:
    return bool(re.match(INSTRUCTION, caption, re.IGNORECASE))


def parse_phrases(keep: str, change: str) -> Phrases | None:
    """Both lists, with neutral rivals for an empty one; None if both are empty."""
    kept, changed = _split(keep, "keep"), _split(change, "change")
    if both := [phrase for key, phrase in kept.items() if key in changed]:
        raise ValueError(f'"{both[0]}" is in both keep and change. Remove it from one of them.')
    if not kept and not changed:
        return None
    return Phrases(
        keep=tuple(kept.values()) or _rivals(NEUTRAL_KEEP, changed),
        change=tuple(changed.values()) or _rivals(NEUTRAL_CHANGE, kept),
        neutral_keep=not kept,
        neutral_change=not changed,
    )


def _split(text: str, name: str) -> dict[str, str]:
    """Each distinct phrase, by its caseless form."""
    phrases: dict[str, str] = {}
    for part in re.split(SEPARATOR, unicodedata.normalize("NFKC", text)):
        if phrase := tidy(part).strip(".。 "):
            phrases.setdefault(phrase.casefold(), phrase)
        if len(phrases) > MAX_PHRASES or len(phrase) > MAX_LENGTH:
            raise ValueError(
                f"{name} takes at most {MAX_PHRASES} phrases of {MAX_LENGTH} characters. "
                "Name two or three things, separated by commas."
            )
    return phrases


def _rivals(neutral: tuple[str, ...], taken: dict[str, str]) -> tuple[str, ...]:
    return tuple(phrase for phrase in neutral if phrase not in taken) or ("something else",)
