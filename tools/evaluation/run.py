"""Edit every case that has no saved result, then score them all."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from miniature import cases as procedural
from vicoedit.vico_sampler.method.presets import PRESET_NAMES

from .. import pictures
from ..manifest import TASKS
from . import report
from .cases import Case, miniature_case
from .manifest import read_manifest
from .models import load_models
from .rows import ROWS

MINIATURE_METRICS = ["backdrop_db", "likeness", "leftover", "overlap", "hole_db"]
MINIATURES = {
    "miniature": "the miniature, not released weights",
    "true-cfg": "the miniature with true CFG, at Qwen's settings: a stand-in, not Qwen",
    "baked": "the miniature with its guidance baked in, at four noise levels: a stand-in, not a distilled model",
}
MINIATURE_CASES = 16
SHEET_CASES = 4
SHEET_SIDE = 128

type Plan = dict[tuple[str, str], list[tuple[Case, Path]]]  # by task and row


def evaluate(options: Namespace) -> None:
    if unknown := set(options.rows or []) - set(ROWS):
        raise ValueError(f"--rows: there is no row {min(unknown)}. Choose from {', '.join(ROWS)}.")
    folder = options.out / options.model
    plan = _plan(
        _cases(options),
        options.rows or list(ROWS if options.model == "miniature" and not options.manifest else PRESET_NAMES),
        folder,
    )
    _edit(plan, options.model)
    title = MINIATURES.get(options.model, f"{options.model}'s released weights")
    if options.manifest:
        from . import metrics  # an extra

        scorer = metrics.PaperMetrics(options.dino, options.clip)
        parts = [report.table(_score(plan, scorer), metrics.NAMES), *scorer.not_run, report.PAPER]
    else:
        scores = _score(plan, _against_truth)
        parts = [report.table(scores, MINIATURE_METRICS, absent=""), *report.paired(scores, MINIATURE_METRICS)]
    text = "\n\n".join([f"Measured on {title}; seed {options.seed}; mean ± standard error.", *parts]) + "\n"
    (folder / "table.md").write_text(text, encoding="utf-8")
    _write_sheets(plan, folder, f"Made with {title}.")
    print(f"{text}\nThe table, contact sheets and every result are in {folder}")


def _cases(options: Namespace) -> list[Case]:
    tasks = options.tasks or (TASKS if options.manifest else procedural.TASKS)
    if options.manifest:
        megapixels = 0 if options.model in MINIATURES else 1
        return [case for case in read_manifest(options.manifest, options.seed, megapixels) if case.task in tasks][
            : options.cases
        ]
    if options.model not in MINIATURES:
        raise ValueError(f"--model {options.model} needs --manifest. --dreambooth writes a starter.")
    indices = range(options.cases or MINIATURE_CASES)
    return [miniature_case(options.seed, i, task) for task in procedural.TASKS if task in tasks for i in indices]


def _plan(cases: list[Case], rows: list[str], folder: Path) -> Plan:
    plan: Plan = {}
    for case in cases:
        for name in rows:
            if case.task in ROWS[name].tasks and (case.truth or not ROWS[name].needs_truth):
                plan.setdefault((case.task, name), []).append((case, folder / name / f"{case.key}.png"))
    if not plan:
        raise ValueError("--rows and --tasks leave nothing to run on these cases.")
    return plan


@torch.inference_mode()
def _edit(plan: Plan, model: str) -> None:
    jobs = [(row, case, path) for (_, row), entries in plan.items() for case, path in entries]
    if not (waiting := [job for job in jobs if not job[2].exists()]):
        return
    models = load_models(model)
    for row, case, path in (bar := tqdm(waiting, initial=len(jobs) - len(waiting), total=len(jobs), unit="edit")):
        bar.set_description(f"{case.task}, {row}")
        pictures.write(ROWS[row].edit(models, case), path)


def _against_truth(case: Case, edited: Tensor) -> report.Scores:
    assert case.truth is not None
    picture = edited.movedim(-1, 1)
    scores = procedural.score(case.truth, picture)
    if case.task != "remove":
        scores["overlap"] = procedural.overlap(case.truth, picture, case.outline_in_place())
    return {name: float(value) for name, value in scores.items()}


def _score(plan: Plan, scorer: Callable[[Case, Tensor], report.Scores]) -> dict[tuple[str, str], list[report.Scores]]:
    return {
        key: [scorer(case, pictures.read(path)) for case, path in entries]
        for key, entries in tqdm(plan.items(), "scoring")
    }


def _write_sheets(plan: Plan, folder: Path, footer: str) -> None:
    for task in dict.fromkeys(task for task, _ in plan):
        rows = {row: entries[:SHEET_CASES] for (of, row), entries in plan.items() if of == task}
        cases = [case for case, _ in next(iter(rows.values()))]
        columns = {"source": [case.source for case in cases], "reference": [case.reference for case in cases]}
        columns |= {row: [pictures.read(path) for _, path in entries] for row, entries in rows.items()}
        images = {label: list(map(pictures.to_image, column)) for label, column in columns.items()}
        pictures.sheet(images, SHEET_SIDE, footer).save(folder / f"{task.replace(' ', '-')}.png")
