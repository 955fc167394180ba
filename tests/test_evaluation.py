"""The evaluation tool: manifests, resuming, and the paper's metrics."""

import json
import re

import pytest
import torch

from studio.photographs import load_pair, redrawn
from tools import pictures
from tools.dev import parser
from tools.evaluation import real, run
from tools.evaluation.cases import miniature_case
from tools.evaluation.dreambooth import write_starter
from tools.evaluation.manifest import read_manifest
from tools.evaluation.metrics import subject_of
from tools.evaluation.report import mean_and_error

CASE = miniature_case(101, 1, "replace")
HEADER = "source,reference,source_prompt,prompt,keep,change,task\n"
ROW = 'in/a.png,in/b.png,a café,a ball on grass,"grass, sky",ball,add across styles\n'
SAVED = {
    "Excel, UTF-8": (HEADER + ROW).replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel, Windows-1252": (HEADER + ROW).encode("cp1252"),
    "Excel, Unicode text": (HEADER + ROW).replace(",", "\t").replace("\t ", ", ").encode("utf-16"),
    "semicolons": ("sep=;\n" + HEADER + ROW).replace(",", ";").replace("; ", ", ").encode(),
    "title, blank rows and columns": ("My cases\n\n" + HEADER + ",,,,,,\n" + ROW + ",,,,,,\n")
    .replace("\n", ",,\n")
    .encode(),
    "typed": (
        HEADER.title().replace("_", " ").replace(",", ", ") + ROW.replace("/", "\\").replace("add a", " Add-a")
    ).encode(),
}


@pytest.fixture
def manifest(tmp_path):
    pictures.write(CASE.source[:, 64:128, 64:128], tmp_path / "in" / "a.png")
    pictures.write(CASE.reference[:, 64:128, 64:128], tmp_path / "in" / "b.png")
    (tmp_path / "cases.csv").write_text(HEADER + ROW, encoding="utf-8")
    return tmp_path / "cases.csv"


def evaluate(*arguments):
    run.evaluate(parser().parse_args(["evaluate", *map(str, arguments)]))


@pytest.mark.parametrize("form", SAVED)
def test_a_manifest_as_saved_reads_as_the_clean_one(manifest, form):
    (clean,) = read_manifest(manifest, 0, 0)
    manifest.write_bytes(SAVED[form])
    (case,) = read_manifest(manifest, 0, 0)
    assert (case.source_prompt, case.keep, case.task, case.key) == (
        "a café",
        "grass, sky",
        "add across styles",
        clean.key,
    )


def test_every_bad_row_is_named_before_a_model_loads(manifest, monkeypatch):
    manifest.write_text(
        HEADER + ROW + ROW.replace("b.png", "c.png") + ROW.replace("add across styles", "swap"), encoding="utf-8"
    )
    monkeypatch.setattr(run, "load_models", None)
    with pytest.raises(ValueError, match=r'line 3: reference .*c.png does not exist.*\n.*line 4: task is "swap"'):
        evaluate("--model", "kontext", "--manifest", manifest)


def test_a_mask_is_refused_by_name_and_an_empty_mask_cell_is_not(manifest):
    text = HEADER.replace("\n", ",mask\n") + ROW + ROW.replace("\n", ",in/a.png\n")
    manifest.write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=r"^[^\n]*line 3: mask is filled in.*Empty the cell.$"):
        evaluate("--manifest", manifest)


def test_a_guessed_encoding_is_announced(manifest, capsys):
    manifest.write_bytes(SAVED["Excel, Windows-1252"])
    read_manifest(manifest, 0, 0)
    assert 'source_prompt reads "a café"' in capsys.readouterr().err


@pytest.mark.slow
def test_a_manifest_is_scored_with_what_weights_can_be_had_and_then_resumed(manifest, tmp_path, monkeypatch, capsys):
    def offline(*_, **__):
        raise OSError

    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    arguments = [
        "--manifest",
        manifest,
        "--rows",
        "fast",
        "--out",
        tmp_path,
        "--dino",
        tmp_path / "in" / "x",
        "--clip",
        tmp_path / "in" / "x",
    ]
    evaluate(*arguments)
    first = capsys.readouterr().out
    assert "| add across styles | fast | 1 | not run | 0." in first
    assert "Not run: DINO" in first
    assert "on another data set" in first
    monkeypatch.setattr(run, "load_models", None)
    evaluate(*arguments)
    assert capsys.readouterr().out.endswith(first[first.index("Measured on the miniature") :])


@pytest.mark.slow
def test_the_alternatives_run_on_the_miniature(tmp_path, capsys):
    evaluate("--seed", 101, "--cases", 1, "--tasks", "add", "--rows", "inpainting", "image-to-image", "--out", tmp_path)
    backdrops = [float(line.split("|")[4]) for line in capsys.readouterr().out.splitlines() if line.startswith("| add")]
    assert backdrops[0] > 35 > backdrops[1]
    assert (tmp_path / "miniature" / "add.png").exists()


def test_the_subject_is_the_box_round_the_new_content():
    source = torch.zeros(1, 3, 256, 256)
    (result := source.clone())[..., 100:140, 50:130] = 1
    subject = subject_of(source, result)
    assert subject.sum() == result.sum()
    assert subject.numel() < result.numel() / 6


def test_standard_error():
    assert mean_and_error([1, 2, 3, 4], 3) == "2.500 ± 0.645"


def test_a_dreambooth_folder_gives_pairs_of_like_subjects(tmp_path):
    subjects = {"backpack": "backpack", "cat": "cat", "dog": "dog", "dog2": "dog", "bear_plushie": "stuffed animal"}
    for name in subjects:
        pictures.write(CASE.source, tmp_path / "dataset" / name / "00.png")
    listing = "Classes\n\nsubject_name,class\n" + "".join(f"{name},{kind}\n" for name, kind in subjects.items())
    (tmp_path / "dataset" / "prompts_and_classes.txt").write_text(listing)
    write_starter(tmp_path, tmp_path / "pairs.csv")
    pairs = [case.change for case in read_manifest(tmp_path / "pairs.csv", 0, 0)]
    assert pairs == ["backpack, stuffed animal", "cat, dog", "dog, cat", "dog, cat", "stuffed animal, backpack"]
    with pytest.raises(ValueError, match="name a new file"):
        write_starter(tmp_path, tmp_path / "pairs.csv")


def test_a_folder_of_real_pairs_is_scored(tmp_path, capsys):
    pair = load_pair("floating").resized((224, 288))
    for name, picture in {"source": pair.before, "edited": redrawn(pair.after)}.items():
        pictures.write(picture.movedim(1, -1), tmp_path / f"{name}.png")
    labels = {"source": "source.png", "edited": "edited.png", "edit": [[0.36, 0.24, 0.44, 0.35]]}
    keeps = {"backdrop": [[0, 0.7, 1, 1]], "subject": labels["edit"]}
    file = tmp_path / "pairs.json"
    file.write_text(json.dumps([labels | {"name": name, "keep": keep} for name, keep in keeps.items()]))
    arguments = ["evaluate", "--model", "real", "--pictures", tmp_path, "--labels", file, "--out", tmp_path]
    real.evaluate(parser().parse_args(list(map(str, arguments))))
    assert re.search(r"backdrop \| 1.00 .* yes.*subject \| 0\..* no.*1 of 2 clean", capsys.readouterr().out, re.DOTALL)
