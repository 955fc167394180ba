"""The one place that writes what a node says at its foot: what was done, and what looks wrong, with its remedy.

A line is one finding, and the front end translates it by the patterns in locales/.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

from torch import Tensor

from ...method.phrases import Phrases, reads_as_instruction
from ...method.presets import Task
from ...pictures.job import Job, References
from ...pictures.painted import Areas
from ...restore.findings import Findings
from ...restore.outside_edit import Restored
from ..sampling.brief import Brief
from .request import Request
from .stages import Outcome

MOST = 0.5  # of the picture
SAFE_STRENGTH = 1.5
LATE_START = 0.94  # the paper's edits failed from 0.93
MEETS_EDGE = "The new content meets the mask's edge, and may be cut off. Paint a larger mask, with room for a shadow."
NONE_IN_TARGET = "No reference arrived in target, so the captions alone made the edit."


def edit_report(request: Request, outcome: Outcome) -> str:
    return _text(
        [
            *_what_was_done(request, outcome),
            *_about_the_mask(request.job.areas, request.job.size),
            *_what_was_found(request),
            *(line for references in request.job.references for line in _about_the_cut_out(references)),
            *_about_the_settings(request),
            *_by_result(_faults_of_each_result(request, outcome)),
        ]
    )


def sampler_report(brief: Brief, sigmas: Tensor) -> str:
    lines = [f"Ran {len(sigmas) - 1} steps from noise level {float(sigmas[0]):.2f}."]
    if not brief.references:
        lines.append(NONE_IN_TARGET)
    elif sigmas[0] < LATE_START:
        lines.append("That is too late for a reference, whose subject may arrive only in part. Set start to 0.")
    return _text(lines)


def guidance_report(areas: Areas) -> str:
    if areas.painted is None:
        return _text(_about_the_mask(areas, (1, 1)))
    return _confined(areas.painted.flatten(1).float().mean(1).tolist())


def reference_report(references: References) -> str:
    if not any(references.outlines):
        return "No mask was painted, so the model sees the picture as it is."
    return _text(_about_the_cut_out(references))


def restore_report(job: Job, results: list[Restored]) -> str:
    height, width = job.size
    lines = [f"Restored the edit to {width}×{height}.", _changed(each.findings.changed for each in results)]
    if job.areas.painted is not None:
        lines.append(_confined(each.findings.allowed for each in results))
    lines += _about_the_mask(job.areas, job.size)
    return _text([*lines, *_by_result([list(_about_the_restoring(job, each)) for each in results])])


def _about_the_restoring(job: Job, restored: Restored) -> Iterator[str]:
    moved, findings = restored.moved, restored.findings
    if moved is not None:
        yield f"Aligned the edit, which had moved by up to {_percent([moved])} of a side."
    else:
        yield "The backdrop is too plain to align by, so the edit was taken not to have moved."
    uncovered = 1 - math.prod(restored.scene.frame.box.size) / math.prod(job.size)
    if uncovered >= 0.001:
        yield f"edited does not cover {_percent([uncovered])} of source, which keeps its own pixels there."
    if restored.cut_off:
        yield "The new content meets the edge of edited, and may be cut off. Give the model an uncropped source."
    if findings.unchanged:
        yield "Next to nothing changed. Check that edited is the model's result, and that any mask covers the edit."
    if findings.meets_edge:
        yield MEETS_EDGE
    if findings.changed > MOST:
        yield "Most of the picture changed. If that was not meant, paint a mask over the edit."


def concept_labels(phrases: Phrases) -> list[str]:
    named = [f"keep: {phrase}" for phrase in phrases.keep] + [f"change: {phrase}" for phrase in phrases.change]
    return [f"{number}. {label}" for number, label in enumerate(named, 1)]


def _what_was_done(request: Request, outcome: Outcome) -> Iterator[str]:
    settings, first = request.settings, next(iter(outcome.findings))
    height, width = first.shot.scene.frame.size
    steps = settings.steps
    yield f"Family: {settings.family}."
    if first.shot.scene.is_close_up:
        yield f"Edited close up at {width}×{height}, in {steps} steps."
    else:
        yield f"Edited the whole picture at {width}×{height}, in {steps} steps."
    results = _findings_by_result(outcome)
    if len(results[0]) > 1:
        yield f"Edited {len(results[0])} places, one after another."
    if any(outcome.details.values()):
        yield "A detail pass redrew the new content close up."
    yield _changed(sum(each.changed for each in result) for result in results)
    if first.within_mask and request.job.areas.painted is not None:
        yield _confined(sum(each.allowed for each in result) for result in results)
    if settings.task != Task.REMOVE:
        yield from _about_a_missing_reference(request)


def _about_a_missing_reference(request: Request) -> Iterator[str]:
    if request.ready_made:
        if not request.ready_made.references():
            yield NONE_IN_TARGET
    elif not request.job.references and request.family.references:
        yield "No reference arrived, so prompt alone made the edit. If you wired one, check that it is not bypassed."


def _changed(shares: Iterable[float]) -> str:
    return f"{_percent(shares)} of the picture changed."


def _confined(shares: Iterable[float]) -> str:
    return f"The mask confines the edit to {_percent(shares)} of the picture."


def _findings_by_result(outcome: Outcome) -> list[list[Findings]]:
    results: list[list[Findings]] = [[] for _ in outcome.images]
    for each, findings in outcome.findings.items():
        results[each.shot.result].append(findings)
    return results


def _what_was_found(request: Request) -> Iterator[str]:
    if request.finds_old_subject:
        yield "The old subject was found by the words in change. If preview shows a poor mask, paint one."
    if request.finds_new_subject:
        yield "reference was cut out by the words in change. If preview shows a poor cut-out, paint over its subject."


def _about_the_mask(areas: Areas, size: tuple[int, ...]) -> Iterator[str]:
    if areas.blank:
        yield "mask is blank, so the edit may go anywhere. Paint it to confine the edit."
    if areas.transparency is not None:
        yield "The corners of mask were taken for the picture's transparency, and not for a place to edit."
    if areas.stretched(size):
        yield "mask has other proportions than image, and was stretched to fit. Check that it belongs to this picture."


def _about_the_cut_out(references: References) -> Iterator[str]:
    outlines = [outline for outline in references.outlines if outline]
    if outlines:
        share = _percent(float(outline.subject.sum()) / outline.subject.numel() for outline in outlines)
        yield f"{references.mask_name} cut out {share} of {references.name} as the subject."
    if any(outline.guessed for outline in outlines):
        yield "Either side of that mask could be the subject. If the wrong one was taken, flip invert_reference_mask."


def _about_the_settings(request: Request) -> Iterator[str]:
    settings = request.settings
    if reads_as_instruction(request.captions(0).target):
        yield 'prompt reads as an instruction. Describe the finished picture instead: "a teapot on a table by a wall".'
    if settings.strength > SAFE_STRENGTH:
        yield f"strength above {SAFE_STRENGTH} often gives stripes or burnt colours. Lower it if you see them."


def _faults_of_each_result(request: Request, outcome: Outcome) -> list[list[str]]:
    faults = [[line for each in result for line in _faults(request, each)] for result in _findings_by_result(outcome)]
    for each, kept in outcome.details.items():
        if not kept:
            faults[each.shot.result].append("The detail pass drew something else, and was left out. Try another seed.")
    return faults


def _faults(request: Request, findings: Findings) -> Iterator[str]:
    if findings.unchanged:
        yield _nothing_changed(request)
    if findings.meets_edge:
        yield MEETS_EDGE
    for phrase in findings.kept_changed:
        yield f'"{phrase}" is in keep, but it changed. Describe it alike in both captions, or paint a mask.'
    if findings.changed > MOST:
        yield "Most of the picture changed. If that was not meant, name the backdrop in both captions, or paint a mask."


def _nothing_changed(request: Request) -> str:
    if request.job.areas.painted is not None:
        return "Next to nothing changed inside the mask. Check that it covers the subject's place, with room to spare."
    name = "target" if request.ready_made else "prompt"
    if request.settings.strength >= SAFE_STRENGTH:
        return f"Next to nothing changed. Name the new subject in {name}, and try another seed."
    return f"Next to nothing changed. Name the new subject in {name}, or raise strength, to {SAFE_STRENGTH} at most."


def _by_result(faults: list[list[str]]) -> Iterator[str]:
    """Each line once, under the items that it holds for."""
    items = defaultdict(list)
    for number, lines in enumerate(faults, 1):
        for line in dict.fromkeys(lines):
            items[line].append(str(number))
    for line, numbers in items.items():
        if len(faults) > 1:
            yield f"In result {', '.join(numbers)}:"
        yield line


def _percent(shares: Iterable[float]) -> str:
    values = sorted(shares)
    return "–".join(
        dict.fromkeys(f"{value:.0%}" if value >= 0.01 else f"{value:.1%}" for value in (values[0], values[-1]))
    )


def _text(lines: Iterable[str]) -> str:
    return "\n".join(lines)
