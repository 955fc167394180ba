"""Scores as Markdown tables."""

import math
import statistics

from ..tables import markdown_table

type Scores = dict[str, float]

BASELINES = {"balanced": "exact", "fast": "exact", "detail": "no-detail"}
PAPER = """\
The paper's Tables 1 and 5, **on another data set** (its own, unreleased), so not comparable with the rows above:

| Method | LPIPS | SSIM | DINO | CLIP-T | CLIP-I |
|---|---|---|---|---|---|
| VicoEdit (FLUX) | 0.322 | 0.744 | 0.731 | 0.378 | 0.909 |
| VicoEdit (Qwen) | 0.448 | 0.611 | 0.725 | 0.383 | 0.896 |
| Diptych Prompting | 0.429 | 0.346 | 0.734 | 0.378 | 0.899 |
| FLUX.2 | 0.345 | 0.657 | 0.683 | 0.381 | 0.873 |
| Qwen-2511 | 0.521 | 0.451 | 0.679 | 0.381 | 0.881 |
| Seedream 5.0 Lite | 0.361 | 0.652 | 0.813 | 0.389 | 0.941 |
| Nano Banana 2 | 0.378 | 0.605 | 0.786 | 0.387 | 0.931 |"""


def mean_and_error(values: list[float], digits: int) -> str:
    mean = f"{statistics.fmean(values):.{digits}f}"
    return mean if len(values) < 2 else f"{mean} ± {statistics.stdev(values) / math.sqrt(len(values)):.{digits}f}"


def table(results: dict[tuple[str, str], list[Scores]], metrics: list[str], absent: str = "not run") -> str:
    """One line for each (task, row), with standard errors."""
    lines = []
    for (task, row), scores in results.items():
        cells = [
            mean_and_error([case[name] for case in scores], 1 if name.endswith("_db") else 3)
            if name in scores[0]
            else absent
            for name in metrics
        ]
        lines.append([task, row, str(len(scores)), *cells])
    return markdown_table(["Task", "Row", "Cases", *metrics], lines)


def paired(results: dict[tuple[str, str], list[Scores]], metrics: list[str]) -> list[str]:
    """A table of each approximate or optional row less its baseline, case by case, if both were run."""
    differences = {
        (task, f"{row} less {BASELINES[row]}"): [
            {name: ours[name] - base[name] for name in ours}
            for ours, base in zip(scores, results[task, BASELINES[row]], strict=True)
        ]
        for (task, row), scores in results.items()
        if (task, BASELINES.get(row)) in results
    }
    return [table(differences, metrics, absent="")] if differences else []
