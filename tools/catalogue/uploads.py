"""A row's pictures, as the files that the server gets."""

import hashlib
from dataclasses import dataclass

from PIL import Image, ImageOps

from ..client import png_bytes
from ..manifest import Row


@dataclass(frozen=True)
class Upload:
    content: bytes
    suffix: str

    @property
    def name(self) -> str:
        """Named by content: namesakes stay apart, and a changed picture changes the workflow that loads it."""
        return f"vicoedit-{hashlib.sha256(self.content).hexdigest()[:20]}{self.suffix}"


def read_uploads(row: Row) -> dict[str, Upload]:
    """By column. Photographs go as they are, so that Load Image reads them as it would in the browser."""
    paths = {column: row.path(column) for column in ("source", "reference")}
    uploads = {column: Upload(path.read_bytes(), path.suffix.lower()) for column, path in paths.items()}
    if row.cells["mask"]:
        uploads["mask"] = Upload(png_bytes(_mask(row)), ".png")
    return uploads


def _mask(row: Row) -> Image.Image:
    """Grey, with transparent pixels black whatever colour they hide."""
    path = row.path("mask")
    try:
        with Image.open(path) as image:
            drawn = ImageOps.exif_transpose(image).convert("RGBA")
    except OSError as fault:
        raise ValueError(f"mask {path} cannot be read as a picture. Save it as PNG.") from fault
    mask = Image.alpha_composite(Image.new("RGBA", drawn.size, "black"), drawn).convert("L")
    if mask.getbbox() is None:  # the node takes a blank mask for none, and would edit anywhere
        raise ValueError(f"mask {path} has no white. Paint white where the edit may happen, or empty the cell.")
    return mask
