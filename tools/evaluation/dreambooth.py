"""A starter manifest from the DreamBooth data set (Ruiz et al. 2023, github.com/google/dreambooth)."""

import csv
import re
from pathlib import Path

from ..manifest import COLUMNS

PICTURES = (".jpg", ".jpeg", ".png")
LIVE = ("cat", "dog")


def write_starter(folder: Path, manifest: Path | None) -> None:
    """Replace each subject by the next one of another class, animals by animals and objects by objects."""
    if manifest is None or manifest.exists():
        raise ValueError("--dreambooth needs --manifest to name a new file to write.")
    folder = folder / "dataset" if (folder / "dataset").is_dir() else folder
    classes = _classes(folder)
    photos = {name: sorted(p for p in (folder / name).glob("*") if p.suffix.lower() in PICTURES) for name in classes}
    subjects = [name for name in classes if photos[name]]
    rows = []
    for index, old in enumerate(subjects):
        others = subjects[index + 1 :] + subjects[:index]
        fitting = (
            new for new in others if classes[new] != classes[old] and (classes[new] in LIVE) == (classes[old] in LIVE)
        )
        if new := next(fitting, None):
            captions = [f"a photo of a {classes[name]}" for name in (old, new)]
            rows.append(
                [photos[old][0], photos[new][0], *captions, "background", f"{classes[old]}, {classes[new]}", "replace"]
            )
    if not rows:
        raise ValueError(f"--dreambooth: found no pair of subjects with pictures in {folder}.")
    with manifest.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([COLUMNS, *rows])
    print(
        f"Wrote {len(rows)} pairs to {manifest}. Describe each backdrop in its captions and in keep before you run it."
    )


def _classes(folder: Path) -> dict[str, str]:
    listing = folder / "prompts_and_classes.txt"
    if not listing.is_file():
        raise ValueError(f"--dreambooth: {listing} does not exist. Give the data set's own folder.")
    pairs = re.findall(r"^(\w+),([\w ]+?)\s*$", listing.read_text(encoding="utf-8"), re.MULTILINE)
    return {name: kind for name, kind in pairs if (folder / name).is_dir()}
