"""Pictures for people to look at: boxes on a frame, and many frames on a sheet."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import PIL.Image
from anyascii import anyascii
from PIL import ImageDraw, ImageFont

from godiff_edge.data.letterbox import fitted_size, resize
from godiff_edge.data.records import Boxes, Image, Sample

Colour = tuple[int, int, int]

PALETTE: tuple[Colour, ...] = (
    (86, 180, 233),
    (255, 176, 0),
    (60, 220, 130),
    (255, 105, 180),
    (240, 228, 66),
    (255, 110, 80),
    (190, 150, 255),
    (0, 225, 225),
)
IGNORED_COLOUR = (170, 170, 170)
TILE_WIDTH = 480

_GAP, _CAPTION_HEIGHT, _PAGE = 4, 20, (24, 24, 28)


def class_colours(labels: Iterable[int]) -> list[Colour]:
    return [PALETTE[label % len(PALETTE)] for label in labels]


def draw_boxes(
    image: Image,
    boxes: Boxes,
    captions: Sequence[str] | None = None,
    colours: Sequence[Colour] | None = None,
) -> Image:
    """A copy of `image` with its boxes. Captions and RGB colours are per box; the first box lies on top."""
    picture = PIL.Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    thickness = max(1, round(picture.width / 640))
    for row in reversed(range(len(boxes))):
        x1, y1, x2, y2 = (round(float(value)) for value in boxes[row])
        colour = PALETTE[0] if colours is None else tuple(map(int, colours[row]))
        pen.rectangle((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), outline=colour, width=thickness)
        if captions is not None and captions[row]:
            tag = _tag(captions[row], colour, 7 + 3 * thickness)
            picture.paste(tag, (max(0, min(x1, picture.width - tag.width)), max(0, y1 - tag.height)))
    return np.array(picture)


@lru_cache(maxsize=2048)
def _tag(caption: str, colour: tuple[int, ...], size: int) -> PIL.Image.Image:
    """Setting type is most of the cost of drawing a frame, and captions repeat."""
    font, caption = ImageFont.load_default(size), anyascii(caption)  # Pillow's font has no other letters.
    _, _, width, height = font.getbbox(caption)
    tag = PIL.Image.new("RGB", (int(width) + 3, int(height) + 1), colour)
    ImageDraw.Draw(tag).text((1, 0), caption, "black", font)
    return tag


def draw_sample(image: Image, sample: Sample, classes: Sequence[str]) -> Image:
    """A tile for a contact sheet. It is scaled before it is drawn on, so that lines and text stay sharp."""
    width, height = fitted_size((image.shape[1], image.shape[0]), (TILE_WIDTH, TILE_WIDTH))
    boxes = np.concatenate([sample.boxes, sample.ignored.boxes]) * np.float32(width / image.shape[1])
    names = [classes[label] for label in sample.labels] + ["ignored"] * len(sample.ignored.boxes)
    colours = class_colours(sample.labels) + [IGNORED_COLOUR] * len(sample.ignored.boxes)
    # In a busy frame, a caption on every small box would hide the objects.
    captions = [name if box[3] - box[1] >= 20 else "" for name, box in zip(names, boxes, strict=True)]
    return draw_boxes(resize(image, width, height), boxes, captions, colours)


def contact_sheet(images: Sequence[Image], captions: Sequence[str] | None = None, columns: int = 4) -> Image:
    """One or more images in a grid, row by row, each in its own proportions."""
    width = min(TILE_WIDTH, max(image.shape[1] for image in images))
    height = max(1, min(width, max(round(width * image.shape[0] / image.shape[1]) for image in images)))
    columns = min(columns, len(images))
    step_x, step_y = width + _GAP, height + _GAP + (_CAPTION_HEIGHT if captions else 0)
    rows = -(-len(images) // columns)
    sheet = PIL.Image.new("RGB", (columns * step_x + _GAP, rows * step_y + _GAP), _PAGE)
    font = ImageFont.load_default(13)
    for index, image in enumerate(images):
        tile = PIL.Image.new("RGB", (width, step_y - _GAP), _PAGE)  # Also cuts a long caption short.
        size = fitted_size((image.shape[1], image.shape[0]), (width, height))
        tile.paste(
            PIL.Image.fromarray(resize(image, *size)), ((width - size[0]) // 2, (height - size[1]) // 2)
        )
        if captions:
            ImageDraw.Draw(tile).text((2, height + 2), anyascii(captions[index]), (230, 230, 230), font)
        sheet.paste(tile, (_GAP + index % columns * step_x, _GAP + index // columns * step_y))
    return np.array(sheet)
