"""Labelled sheets of pictures, as [1, height, width, 3]."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..method.filters import resize
from .batches import BLANK, item, split_alpha
from .shots import Scene

TILE = 256
CAPTION = 28
HEAT_COLUMNS = 4
PREVIEW_ROWS = 8
GROUND = (40, 40, 40)
PROTECT_COLOUR = torch.tensor([0.1, 0.6, 1.0]).view(1, 3, 1, 1)
MASK_COLOUR = torch.tensor([1.0, 0.1, 0.6]).view(1, 3, 1, 1)


def heat_map(shares: Tensor, labels: list[str]) -> Tensor:
    """One picture's shares, [concepts, rows, columns], as tiles running from black through red to white."""
    rows, columns = shares.shape[-2:]
    height = min(4 * TILE, max(1, round(TILE * rows / columns)))
    heat = (3 * resize(shares[:, None], (height, TILE)) - torch.arange(3).view(3, 1, 1)).clamp(0, 1)
    return _sheet(list(zip(labels, heat.split(1), strict=True)), min(HEAT_COLUMNS, len(labels)), height)


def preview(rows: Iterable[tuple[Scene, int, dict[str, Tensor]]], images: Tensor, masks: Tensor) -> Tensor:
    """For the first scenes, each with its result's number and further pictures: those, before, after and the change."""
    tiles = [_preview_row(*row, images, masks) for row in islice(rows, PREVIEW_ROWS)]
    return _sheet([tile for row in tiles for tile in row], len(tiles[0]), TILE)


def _preview_row(
    scene: Scene, result: int, further: dict[str, Tensor], images: Tensor, masks: Tensor
) -> list[tuple[str, Tensor]]:
    box, source, (height, width) = scene.frame.box, item(scene.job.images, scene.index), scene.frame.size
    crop = painted = thumbnail(box.of(source))
    for marked, colour in ((scene.marked(), MASK_COLOUR), (scene.job.protected(scene.index), PROTECT_COLOUR)):
        painted = painted if marked is None else painted.lerp(colour, 0.5 * thumbnail(box.of(marked)))
    return [
        (f"result {result + 1}: {width}x{height}", crop),
        ("no mask" if painted is crop else "mask as read", painted),
        *((label, thumbnail(picture)) for label, picture in further.items()),
        ("before", thumbnail(source)),
        ("after", thumbnail(item(images, result))),
        ("changed", thumbnail(item(masks, result))),
    ]


def thumbnail(picture: Tensor) -> Tensor:
    stride = max(1, max(picture.shape[-2:]) // (4 * TILE))  # a large photograph is thinned first, which is far quicker
    colour, alpha = split_alpha(picture[..., ::stride, ::stride])
    scale = TILE / max(colour.shape[-2:])
    flat = colour if alpha is None else torch.tensor(BLANK).lerp(colour, alpha)
    return resize(flat, [max(1, round(side * scale)) for side in colour.shape[-2:]])


def _sheet(tiles: list[tuple[str, Tensor]], columns: int, height: int) -> Tensor:
    sheet = Image.new("RGB", (TILE * columns, (height + CAPTION) * math.ceil(len(tiles) / columns)))
    for index, (label, picture) in enumerate(tiles):
        tile = Image.fromarray(picture[0].clamp(0, 1).mul(255).byte().movedim(0, -1).numpy())
        cell = Image.new("RGB", (TILE, height + CAPTION), GROUND)
        cell.paste(ImageOps.pad(tile, (TILE, height), color=GROUND), (0, CAPTION))
        ImageDraw.Draw(cell).text((6, 4), label, font=ImageFont.load_default(17))
        sheet.paste(cell, (index % columns * TILE, index // columns * cell.height))
    return torch.from_numpy(np.array(sheet))[None] / 255
