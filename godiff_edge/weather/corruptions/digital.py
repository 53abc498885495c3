"""What processing and compression do to a frame."""

import math

import cv2
import numpy as np
import PIL.Image
from numpy.typing import NDArray

from godiff_edge.data.images import through_jpeg
from godiff_edge.data.records import Image


def contrast(image: Image, level: int, rng: np.random.Generator) -> Image:
    factor = (0.4, 0.3, 0.2, 0.1, 0.05)[level]
    means = np.array(cv2.sumElems(image)[:3]) / (image.size // 3)
    table = (np.arange(256)[:, None, None] - means) * factor + means
    return cv2.LUT(image, table.astype(np.uint8))


def elastic_transform(image: Image, level: int, rng: np.random.Generator) -> Image:
    height, width = image.shape[:2]
    amplitude = (12.5, 16.25, 21.25, 25.0, 30.0)[level] * 0.005 * height
    x, y = (_ripples(width, height, amplitude, rng) for _ in range(2))
    x += np.arange(width, dtype=np.float32)
    y += np.arange(height, dtype=np.float32)[:, None]
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _ripples(width: int, height: int, amplitude: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """Uniform noise per pixel, blurred over 1% of each side.

    So wide a blur leaves no detail that a grid of 250 cells a side can't hold. Noise on that grid is
    weaker by as much as averaging a cell's pixels would make it.
    """
    columns, rows = min(width, 250), min(height, 250)
    noise = 2 * rng.random((rows, columns), np.float32) - 1
    noise *= amplitude * math.sqrt(rows * columns / (width * height))
    window = tuple(2 * int(0.03 * cells + 0.5) + 1 for cells in (columns, rows))
    smooth = cv2.GaussianBlur(noise, window, columns / 100, sigmaY=rows / 100, borderType=cv2.BORDER_REFLECT)
    return cv2.resize(smooth, (width, height), interpolation=cv2.INTER_CUBIC)


def pixelate(image: Image, level: int, rng: np.random.Generator) -> Image:
    factor = (0.6, 0.5, 0.4, 0.3, 0.25)[level]
    height, width = image.shape[:2]
    # Pillow's box filter gives each pixel wholly to one block. OpenCV's shares it, and looks softer.
    blocks = PIL.Image.fromarray(image).resize(
        (max(1, int(width * factor)), max(1, int(height * factor))), PIL.Image.Resampling.BOX
    )
    return np.array(blocks.resize((width, height), PIL.Image.Resampling.NEAREST))


def jpeg_compression(image: Image, level: int, rng: np.random.Generator) -> Image:
    return through_jpeg(image, (25, 18, 15, 10, 7)[level])
