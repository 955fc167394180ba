"""The user's own cases, as a CSV file with paths relative to it."""

import csv
import io
import re
from pathlib import Path, PureWindowsPath

from charset_normalizer import from_bytes
from torch import Tensor

from vicoedit.vico_sampler.phrases import parse_phrases, tidy
from vicoedit.vico_sampler.pictures.framing import plan_frame
from vicoedit.vico_sampler.pictures.inputs import read_images, split_alpha

from .. import pictures
from .cases import TASKS, Case

COLUMNS = ("source", "reference", "source_prompt", "prompt", "keep", "change", "task")
REQUIRED = ("source", "reference", "prompt", "task")
ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]  # what spreadsheets save


def read_manifest(path: Path, seed: int, megapixels: float) -> list[Case]:
    """Every case, or an error that names every bad row."""
    cases: list[Case] = []
    faults = []
    for line, row in read_rows(path):
        try:
            cases.append(_case(row, path.parent, seed, megapixels))
        except (ValueError, OSError) as fault:
            faults.append(f"{path}, line {line}: {fault}")
    if faults or not cases:
        raise ValueError("\n".join(faults) or f"{path} has no cases below its header.")
    return cases


def read_rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Each row below the header, with its line number. The header decides the delimiter."""
    text = str(from_bytes(path.read_bytes(), cp_isolation=ENCODINGS).best() or "").lstrip("\ufeff")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            header = [_name(cell, "_") for cell in cells]
            if set(COLUMNS) <= set(header):
                rows = [(reader.line_num, cells) for cells in reader if any(map(tidy, cells))]
                return [(line, _by_column(header, cells, f"{path}, line {line}")) for line, cells in rows]
    raise ValueError(f"{path} needs a header with the columns {', '.join(COLUMNS)}. Save it as CSV.")


def _name(cell: str, space: str) -> str:
    return re.sub("[ _-]+", space, tidy(cell).casefold())


def _by_column(header: list[str], cells: list[str], where: str) -> dict[str, str]:
    if any(map(tidy, cells[len(header) :])):
        raise ValueError(f"{where} has more cells than the header. Put quotes round text that holds a comma.")
    row = dict(zip(header, cells, strict=False))
    return {name: row.get(name, "").strip() for name in COLUMNS} | {"task": _name(row.get("task", ""), " ")}


def _case(row: dict[str, str], folder: Path, seed: int, megapixels: float) -> Case:
    if empty := [name for name in REQUIRED if not row[name]]:
        raise ValueError(f"{empty[0]} is empty.")
    if row["task"] not in TASKS:
        raise ValueError(f'task is "{row["task"]}". Use one of: {", ".join(TASKS)}.')
    parse_phrases(row["keep"], row["change"])
    source, reference = (
        _picture(folder / PureWindowsPath(row[name]).as_posix(), name, megapixels) for name in COLUMNS[:2]
    )
    return Case(
        source,
        reference,
        tidy(row["source_prompt"]),
        tidy(row["prompt"]),
        row["keep"],
        row["change"],
        row["task"],
        seed,
    )


def _picture(path: Path, name: str, megapixels: float) -> Tensor:
    if not path.is_file():
        raise ValueError(f"{name} {path} does not exist. Paths are relative to the manifest.")
    picture = read_images(pictures.read(path), name)
    return plan_frame(picture.shape[-2:], None, megapixels, 16).picture(*split_alpha(picture)).movedim(1, -1)
