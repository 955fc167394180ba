"""Concept maps as one labelled picture."""

import math

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..filters import resize

TILE = 256
CAPTION = 28
COLUMNS = 4


def heat_map(shares: Tensor, labels: list[str]) -> Tensor:
    """One picture's shares, [concepts, rows, columns], as an IMAGE of tiles running from black through red to white."""
    rows, columns = shares.shape[-2:]
    height = min(4 * TILE, max(1, round(TILE * rows / columns)))
    heat = (3 * resize(shares[:, None], (height, TILE)) - torch.arange(3).view(3, 1, 1)).clamp(0, 1)
    sheet = Image.new("RGB", (TILE * min(COLUMNS, len(labels)), (height + CAPTION) * math.ceil(len(labels) / COLUMNS)))
    for index, (tile, label) in enumerate(zip(heat, labels, strict=True)):
        cell = Image.new("RGB", (TILE, height + CAPTION), (40, 40, 40))
        cell.paste(Image.fromarray(tile.mul(255).byte().movedim(0, -1).numpy()), (0, CAPTION))
        ImageDraw.Draw(cell).text((6, 4), label, font=ImageFont.load_default(17))
        sheet.paste(cell, (index % COLUMNS * TILE, index // COLUMNS * cell.height))
    return torch.from_numpy(np.array(sheet))[None] / 255
