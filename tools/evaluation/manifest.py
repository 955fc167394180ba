"""The user's own cases, from a manifest."""

from pathlib import Path

from torch import Tensor

from vicoedit.vico_sampler.method.phrases import parse_phrases, tidy
from vicoedit.vico_sampler.pictures.batches import read_images, split_alpha
from vicoedit.vico_sampler.pictures.framing import plan_frame

from .. import pictures
from ..manifest import Row, read_rows
from .cases import Case


def read_manifest(path: Path, seed: int, megapixels: float) -> list[Case]:
    """Every case, or an error that names every bad row."""
    cases: list[Case] = []
    faults = []
    for row in read_rows(path):
        try:
            cases.append(_case(row, seed, megapixels))
        except (ValueError, OSError) as fault:
            faults.append(f"{row.where}: {fault}")
    if faults:
        raise ValueError("\n".join(faults))
    return cases


def _case(row: Row, seed: int, megapixels: float) -> Case:
    cells = row.cells
    if cells["mask"]:
        raise ValueError("mask is filled in, but evaluate compares methods that get no mask. Empty the cell.")
    row.check()
    parse_phrases(cells["keep"], cells["change"])
    return Case(
        _picture(row, "source", megapixels),
        _picture(row, "reference", megapixels),
        tidy(cells["source_prompt"]),
        tidy(cells["prompt"]),
        cells["keep"],
        cells["change"],
        cells["task"],
        seed,
    )


def _picture(row: Row, column: str, megapixels: float) -> Tensor:
    picture = read_images(pictures.read(row.path(column)), column)
    return plan_frame(picture.shape[-2:], None, megapixels, 16).picture(*split_alpha(picture)).movedim(1, -1)
