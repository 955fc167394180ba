"""The studio's pairs through the VicoEdit node, with an ideal editor in the model's place."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any
from unittest.mock import Mock, patch

import torch
from comfy.sd import VAE
from torch import Tensor
from tqdm import tqdm

from studio.autoencoders import load_vae
from studio.ideal import SUBJECT_WORD, ideal_clip, ideal_model
from studio.photographs import HELD_OUT, PAIRS, Drift, Pair, drifted, grainy, load_pair, redrawn, with_mistake
from studio.scores import score, score_grain
from vicoedit.nodes import VicoEdit
from vicoedit.vico_sampler.host.models.families import FAMILIES
from vicoedit.vico_sampler.method.presets import Scale
from vicoedit.vico_sampler.pictures.framing import Box, plan_frame
from vicoedit.vico_sampler.pictures.shots import Scene

from .. import pictures, weights
from ..host import run_node
from ..tables import markdown_table
from .models import STAND_IN_FAMILIES
from .report import Scores
from .restore import restored

WORDS = {"keep": "table, wall", "change": SUBJECT_WORD}
LARGE = (2688, 3456)  # three times the pairs' own size
# The editor is right as it is, so guiding its reference would only overshoot.
TRUE_CFG = replace(STAND_IN_FAMILIES["true-cfg"], replace=Scale(7.5, image=1.0))


def ideal_edit(
    vae: VAE,
    pair: Pair,
    megapixels: float,
    seed: int = 0,
    true_cfg: bool = False,
    drift: Drift = drifted,
    **inputs: Any,
) -> Tensor:
    """`seed` also draws the editor's drift. The editor never looks at the reference."""
    # The editor is told which part of the picture the node framed last.
    with (
        patch.object(Scene, "picture", autospec=True, side_effect=Scene.picture) as framed,
        patch.dict(FAMILIES, {"true-cfg": TRUE_CFG}),
    ):
        defaults = {
            "model": ideal_model(vae, pair, partial(_last_view, framed, pair), seed, true_cfg, drift),
            "family": "true-cfg" if true_cfg else "auto",
            "clip": ideal_clip(),
            "image": pair.before.movedim(1, -1),
            "reference": pair.after.movedim(1, -1),
            "prompt": "a product on a table by a wall",
            "detail": False,
        }
        return run_node(VicoEdit, vae=vae, megapixels=megapixels, seed=seed, **defaults | inputs)[0].movedim(-1, 1)


def _last_view(framed: Mock, pair: Pair) -> Box:
    (scene,) = framed.call_args.args
    return scene.frame.box.scaled(scene.job.size, pair.before.shape[-2:])


def resized_answer(vae: VAE, pair: Pair, megapixels: float, seed: int) -> Tensor:
    """What the working size itself allows."""
    size = pair.after.shape[-2:]
    return pair.resized(plan_frame(size, None, megapixels, 16).size).resized(size).after


@dataclass(frozen=True)
class Row:
    edit: Callable[[VAE, Pair, float, int], Tensor]
    prepare: Callable[[Pair], Pair] = lambda pair: pair
    score: Callable[[Tensor, Pair], Scores] = score


ROWS = {
    "words": Row(partial(ideal_edit, **WORDS)),
    "no-words": Row(ideal_edit),
    "fast": Row(partial(ideal_edit, preset="fast", **WORDS)),
    "true-cfg": Row(partial(ideal_edit, true_cfg=True, **WORDS)),
    "detail": Row(partial(ideal_edit, detail=True, **WORDS)),
    "redrawn": Row(partial(ideal_edit, drift=redrawn)),
    "mistake": Row(lambda vae, pair, *size_and_seed: ideal_edit(vae, with_mistake(pair), *size_and_seed, **WORDS)),
    "resized-answer": Row(resized_answer),
    "large-grainy": Row(ideal_edit, lambda pair: grainy(pair.resized(LARGE)), score_grain),
    "large-clean": Row(ideal_edit, lambda pair: pair.resized(LARGE), score_grain),
    "restore": Row(restored),
    "restore-redrawn": Row(partial(restored, drift=redrawn)),
    "restore-vae": Row(partial(restored, with_vae=True)),
}


@torch.inference_mode()
def evaluate(options: Namespace) -> None:
    rows, pairs = options.rows or list(ROWS), options.pairs or PAIRS
    for option, given, known in (("--rows", rows, list(ROWS)), ("--pairs", pairs, PAIRS)):
        if unknown := set(given) - set(known):
            raise ValueError(f"{option}: the studio has no {min(unknown)}. Choose from {', '.join(known)}.")
    file = options.vae or weights.studio_vae()
    vae, folder = load_vae(file), options.out / "studio" / file.stem
    results = {}
    for row, megapixels, name in tqdm(list(product(rows, options.megapixels, pairs)), unit="edit"):
        pair = ROWS[row].prepare(load_pair(name))
        path = folder / row / f"{name}-{megapixels:g}-{options.seed}.png"
        if not path.exists():
            pictures.write(ROWS[row].edit(vae, pair, megapixels, options.seed).movedim(1, -1), path)
        label = f"{name} (held out)" if name in HELD_OUT else name
        results[row, f"{megapixels:g}", label] = ROWS[row].score(pictures.read(path).movedim(-1, 1), pair)
    metrics = list(dict.fromkeys(metric for scores in results.values() for metric in scores))
    lines = [
        [*key, *(f"{scores[metric]:.2f}" if metric in scores else "" for metric in metrics)]
        for key, scores in results.items()
    ]
    title = f"Measured on the studio's ideal editor, not a model, with {file.name}; seed {options.seed}."
    text = f"{title}\n\n{markdown_table(['Row', 'Megapixels', 'Pair', *metrics], lines)}\n"
    (folder / "table.md").write_text(text, encoding="utf-8")
    print(f"{text}\nThe table and every result are in {folder}")
