"""Picture files and labelled sheets. Tensors are ComfyUI's: [1, height, width, channels]."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

HEADER = 26
GAP = 4


def to_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image.convert("RGBA" if image.has_transparency_data else "RGB")))[None] / 255


def to_image(picture: Tensor) -> Image.Image:
    return Image.fromarray(picture[0].clamp(0, 1).mul(255).round().byte().numpy())


def read(path: Path) -> Tensor:
    with Image.open(path) as image:
        return to_tensor(ImageOps.exif_transpose(image))


def write(picture: Tensor, path: Path) -> None:
    """The file appears whole or not at all, so that an interrupted run can be resumed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    to_image(picture).save(partial := path.with_suffix(".partial"), "PNG")
    partial.replace(path)


def sheet(columns: dict[str, list[Image.Image]], side: int, footer: str) -> Image.Image:
    """A grid with one labelled column for each entry."""
    first = next(iter(columns.values()))[0]
    size = (side, min(side, round(side * first.height / first.width)))
    across, down = size[0] + GAP, size[1] + GAP
    rows, font = max(map(len, columns.values())), ImageFont.load_default(14)
    canvas = Image.new("RGB", (len(columns) * across + GAP, rows * down + 2 * HEADER), "white")
    draw = ImageDraw.Draw(canvas)
    for column, (label, images) in enumerate(columns.items()):
        draw.text((GAP + column * across, 5), label, "black", font)
        for row, image in enumerate(images):
            tile = ImageOps.pad(image.convert("RGBA"), size, color="white")
            canvas.paste(tile, (GAP + column * across, HEADER + row * down), tile)
    draw.text((GAP, canvas.height - HEADER + 3), footer, "dimgray", font)
    return canvas
