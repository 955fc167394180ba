"""Labelled sheets of pictures, as [1, height, width, 3]."""

import math

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from ..method.filters import resize
from .batches import BLANK, item, split_alpha
from .shots import Shot

TILE = 256
CAPTION = 28
HEAT_COLUMNS = 4
PREVIEW_ROWS = 8
GROUND = (40, 40, 40)
MASK_COLOUR = torch.tensor([1.0, 0.1, 0.6]).view(1, 3, 1, 1)


def heat_map(shares: Tensor, labels: list[str]) -> Tensor:
    """One picture's shares, [concepts, rows, columns], as tiles running from black through red to white."""
    rows, columns = shares.shape[-2:]
    height = min(4 * TILE, max(1, round(TILE * rows / columns)))
    heat = (3 * resize(shares[:, None], (height, TILE)) - torch.arange(3).view(3, 1, 1)).clamp(0, 1)
    return _sheet(list(zip(labels, heat.split(1), strict=True)), min(HEAT_COLUMNS, len(labels)), height)


def preview(shots: list[Shot], images: Tensor, masks: Tensor) -> Tensor:
    """A row for each of the first shots: what the model saw, then before, after and what changed."""
    rows = [_preview_row(each, images, masks) for each in shots[:PREVIEW_ROWS]]
    return _sheet([tile for row in rows for tile in row], len(rows[0]), TILE)


def _preview_row(each: Shot, images: Tensor, masks: Tensor) -> list[tuple[str, Tensor]]:
    job = each.scene.job
    box, source, marked = each.scene.frame.box, item(job.images, each.scene.index), each.scene.marked()
    crop = _thumbnail(box.of(source))
    height, width = each.scene.frame.size
    if marked is None:
        mask = ("no mask", crop)
    else:
        mask = ("mask as read", crop.lerp(MASK_COLOUR, 0.5 * _thumbnail(box.of(marked))))
    references = zip(job.references, each.subject.pictures(), strict=True)
    return [
        (f"result {each.result + 1}: {width}x{height}", crop),
        mask,
        *((reference.name, _thumbnail(picture)) for reference, picture in references),
        ("before", _thumbnail(source)),
        ("after", _thumbnail(item(images, each.result))),
        ("changed", _thumbnail(item(masks, each.result))),
    ]


def _thumbnail(picture: Tensor) -> Tensor:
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
