"""A folder of photographs as the rows of a manifest."""

from pathlib import Path

from ..manifest import KNOWN_COLUMNS, Row

PHOTOGRAPHS = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".tif", ".tiff", ".bmp")


def folder_rows(folder: Path, given: dict[str, str]) -> list[Row]:
    """One row for each photograph, all with the `given` cells. Other visible files are named, and left out."""
    if "reference" not in given or "prompt" not in given:
        raise ValueError(f"{folder} is a folder, so it needs --reference and --prompt.")
    reference = Path(given["reference"])
    if not reference.is_file():
        raise ValueError(f"--reference {reference} does not exist. Give a picture of the subject.")
    cells = dict.fromkeys(KNOWN_COLUMNS, "") | {"task": "replace"} | given
    rows = []
    for path in sorted(folder.iterdir()):
        if not path.is_file() or path.name.startswith(".") or path.samefile(reference):
            continue
        if path.suffix.lower() in PHOTOGRAPHS:
            rows.append(Row(cells | {"source": path.name}, folder, str(path)))
        else:
            print(f"{path.name}: left out, as not a picture that ComfyUI loads.")
    if not rows:
        raise ValueError(f"{folder} holds no photographs ({' '.join(PHOTOGRAPHS)}). Subfolders are not searched.")
    return rows
