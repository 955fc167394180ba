"""A manifest: a CSV file with one edit in each row, and paths relative to it. Reading it needs no torch."""

import csv
import io
import math
import re
import sys
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from charset_normalizer import from_bytes

WORDS = ("source_prompt", "prompt", "keep", "change")
COLUMNS = ("source", "reference", *WORDS, "task")
KNOWN_COLUMNS = (*COLUMNS, "mask")
REQUIRED = ("source", "reference", "prompt", "task")
TASKS = ("replace", "add", "add across styles")
UNICODE = ["utf_8", "utf_16"]
CODE_PAGES = ["cp1252", "gb18030", "cp932", "cp1251"]  # what spreadsheets save as plain CSV
REMEDY = 'save the file as "CSV UTF-8"'

type Line = tuple[int, list[str]]  # its number and its cells


@dataclass(frozen=True)
class Row:
    cells: dict[str, str]  # one for each of KNOWN_COLUMNS
    folder: Path
    where: str  # names the row in messages

    def check(self) -> None:
        for column in REQUIRED:
            if not self.cells[column]:
                raise ValueError(f"{column} is empty. Fill it in.")
        if self.cells["task"] not in TASKS:
            raise ValueError(f'task is "{self.cells["task"]}". Use one of: {", ".join(TASKS)}.')
        for column in ("source", "reference", "mask"):
            if self.cells[column] and not self.path(column).is_file():
                raise ValueError(f"{column} {self.path(column)} does not exist. Paths are relative to the manifest.")

    def path(self, column: str) -> Path:
        return self.folder / PureWindowsPath(self.cells[column]).as_posix()


def node_task(task: str) -> str:
    return "replace" if task == "replace" else "add"


def read_rows(path: Path) -> list[Row]:
    """Each row below the header. What may have been misread is said on standard error."""
    readings = from_bytes(path.read_bytes(), cp_isolation=UNICODE + CODE_PAGES, threshold=math.inf)
    # They come likeliest first, but valid UTF-8 is UTF-8, however odd its words look.
    decoded = min(readings, key=lambda reading: reading.encoding != "utf_8", default=None)
    if decoded is None:
        raise ValueError(f"{path} is not text in a known encoding. Open it in a spreadsheet, and {REMEDY}.")
    try:
        header, lines = _table(str(decoded), path)
    except csv.Error as fault:
        raise ValueError(f"{path} is not CSV: {fault}. Close any open quote, and {REMEDY}.") from fault
    if not lines:
        raise ValueError(f"{path} has no rows below its header.")
    _check_header(header, path)
    if decoded.encoding not in UNICODE:
        _warn_of_guess(decoded.encoding, header, lines, path)
    return [_row(header, line, path) for line in lines]


def _table(text: str, path: Path) -> tuple[list[str], list[Line]]:
    """The header, which decides the delimiter, and the lines below it that are not blank."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        for cells in reader:
            header = [_name(cell, "_") for cell in cells]
            if set(REQUIRED) <= set(header):
                lines = [(reader.line_num, [_trim(cell) for cell in cells]) for cells in reader]
                return header, [(number, cells) for number, cells in lines if any(cells)]
    raise ValueError(f"{path} needs a header with the columns {', '.join(REQUIRED)}. Add it, and {REMEDY}.")


def _name(cell: str, space: str) -> str:
    return space.join(re.findall(r"[^\W_]+", cell.casefold()))


def _trim(cell: str) -> str:
    return cell.replace("\u200b", "").replace("\ufeff", "").strip()


def _check_header(header: list[str], path: Path) -> None:
    for column in KNOWN_COLUMNS:
        if header.count(column) > 1:
            raise ValueError(f"{path} has more than one column called {column}. Rename or remove the others.")
    # A misspelt mask column would otherwise free the whole picture in silence.
    if unknown := [column for column in header if column and column not in KNOWN_COLUMNS]:
        print(f"{path}: ignoring {', '.join(unknown)}. The columns are {', '.join(KNOWN_COLUMNS)}.", file=sys.stderr)


def _warn_of_guess(encoding: str, header: list[str], lines: list[Line], path: Path) -> None:
    """Shows a cell that depends on the guess, and a caption if one does."""
    samples = [
        (column, number, cell)
        for number, cells in lines
        for column, cell in zip(header, cells, strict=False)
        if not cell.isascii()
    ]
    captions = [sample for sample in samples if sample[0] in WORDS]
    message = f"{path} is not Unicode, and was read as {encoding}, which is a guess."
    if samples:
        column, number, cell = (captions or samples)[0]
        message += f' On line {number}, {column} reads "{cell}".'
    print(f"{message} If the text is wrong, {REMEDY}.", file=sys.stderr)


def _row(header: list[str], line: Line, path: Path) -> Row:
    number, cells = line
    where = f"{path}, line {number}"
    if any(cells[len(header) :]):
        raise ValueError(f"{where} has more cells than the header. Put quotes round text that holds a comma.")
    found = dict(zip(header, cells, strict=False))
    known = {column: found.get(column, "") for column in KNOWN_COLUMNS}
    known["task"] = _name(known["task"], " ")
    return Row(known, path.parent, where)
