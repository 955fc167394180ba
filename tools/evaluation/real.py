"""Released models' own edits, against labelled boxes: `edit` must come from the edit, and `keep` from the source.

A box is [left, top, right, bottom], in shares of the source. Crops are in pixels, and differences in levels of 255.
"""

import io
import json
import subprocess
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from comfy.sd import VAE
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from studio.autoencoders import load_vae
from studio.photographs import Pair
from vicoedit.nodes import VicoRestore
from vicoedit.vico_sampler.method.filters import resize

from .. import pictures, weights
from ..environment import ROOT
from ..host import run_node
from ..tables import markdown_table
from .report import Scores
from .studio import ideal_edit

type Labels = dict[str, Any]

LABELS = ROOT / "tests" / "real" / "development.json"
FORGIVING_BLUR = 0.03  # sigma, of the longer side: forgives a 1% shift, except in small boxes of high contrast


@torch.inference_mode()
def evaluate(options: Namespace) -> None:
    if options.pictures is None:
        raise ValueError("--model real needs --pictures: the folder of the pairs' pictures, or of their clones.")
    rows, file = options.rows or ["restore"], options.labels or LABELS
    if unknown := set(rows) - {"restore", "ideal"}:
        raise ValueError(f"--rows: real pairs have no {min(unknown)}. Choose from restore, ideal.")
    pairs = [each for each in json.loads(file.read_text("utf-8")) if each["name"] in (options.pairs or [each["name"]])]
    vae = load_vae(options.vae or weights.studio_vae()) if "ideal" in rows else None
    folder, lines = options.out / "real", []
    for row, labels in tqdm([(row, labels) for row in rows for labels in pairs], unit="edit"):
        source, edited = (_read(labels, side, options.pictures) for side in ("source", "edited"))
        if row == "restore":
            result = run_node(VicoRestore, source=source, edited=edited)[0]
        else:
            result = _through_the_ideal_editor(vae, source, edited, options.megapixels[0])
        pictures.write(result, folder / row / f"{labels['name']}.png")
        scores = score(labels, source, edited, result)
        lines.append(
            [row, labels["name"], *(f"{value:.2f}" for value in scores.values()), "yes" if is_clean(scores) else "no"]
        )
    table = markdown_table(["Row", "Pair", "kept", "arrived", "cast", "grain", "Clean"], lines)
    counts = [
        f"{row}: {sum(line[0] == row and line[-1] == 'yes' for line in lines)} of {len(pairs)} clean." for row in rows
    ]
    print(table, "", *counts, f"Every result is in {folder}", sep="\n")


def _read(labels: Labels, side: str, folder: Path) -> Tensor:
    """From the folder itself or, if the pair names a repository, from its clone at owner/name there."""
    if "repository" not in labels:
        file: Path | io.BytesIO = folder / labels[side]
    elif (clone := folder / labels["repository"]).is_dir():
        file = io.BytesIO(subprocess.check_output(["git", "-C", clone, "show", f"{labels['commit']}:{labels[side]}"]))
    else:
        raise ValueError(f"--pictures: {clone} is missing. Clone github.com/{labels['repository']} there.")
    return pictures.to_tensor(Image.open(file).convert("RGB").crop(labels.get(f"{side}_crop")))


def _through_the_ideal_editor(vae: VAE, source: Tensor, edited: Tensor, megapixels: float) -> Tensor:
    before, blank = source.movedim(-1, 1), torch.zeros(1, 1, *source.shape[1:3])
    after = resize(edited.movedim(-1, 1), before.shape[-2:], "bicubic").clamp(0, 1)
    return ideal_edit(vae, Pair(before, after, blank, blank), megapixels, drift=lambda picture, seed: picture).movedim(
        1, -1
    )


def score(labels: Labels, source: Tensor, edited: Tensor, result: Tensor) -> Scores:
    """`kept` and `arrived` are pooled over their boxes; `cast` and `grain` are those of the worst edit box."""
    size = pictures.to_image(source).size
    images = (pictures.to_image(x).resize(size, Image.Resampling.LANCZOS) for x in (source, edited, result))
    old, new, out = (np.asarray(image, dtype=float) for image in images)
    edits, keeps = ([_region(box, size) for box in labels[key]] for key in ("edit", "keep"))
    kept, drift = 1.0, np.zeros(3)
    if keeps:
        kept = (np.concatenate([abs(out[box] - old[box]).max(-1).ravel() for box in keeps]) <= 1).mean()
        drift = np.concatenate([(old[box] - new[box]).reshape(-1, 3) for box in keeps]).mean(0)
    missing, asked, casts, grains = 0.0, 0.0, [], []
    for box in edits:
        soft_old, soft_new, soft_out = (_blurred(x[box], FORGIVING_BLUR * max(size)) for x in (old, new, out))
        missing += abs(soft_out - soft_new).sum()
        asked += abs(soft_old - soft_new).sum()
        shift = (out[box] - new[box]).mean((0, 1))
        casts.append(min(abs(shift).max(), abs(shift - drift).max()))
        fine_new, fine_out = (abs(x[box] - _blurred(x[box], 1)).mean() for x in (new, out))
        grains.append((fine_out + 0.5) / (fine_new + 0.5))
    return {"kept": kept, "arrived": 1 - missing / asked, "cast": max(casts), "grain": max(grains)}


def is_clean(scores: Scores) -> bool:
    return scores["kept"] >= 0.97 and scores["arrived"] >= 0.8 and scores["cast"] <= 6 and scores["grain"] <= 1.5


def _region(box: Sequence[float], size: tuple[int, int]) -> tuple[slice, slice]:
    left, top, right, bottom = (round(share * side) for share, side in zip(box, size * 2, strict=True))
    return slice(top, bottom), slice(left, right)


def _blurred(levels: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian mean over the box's own pixels, so that what lies outside the box has no say."""
    for _ in range(2):
        places = np.arange(len(levels))
        gaussian = np.exp(-0.5 * ((places[:, None] - places) / sigma) ** 2)
        levels = np.tensordot(gaussian / gaussian.sum(1, keepdims=True), levels, 1).swapaxes(0, 1)
    return levels
