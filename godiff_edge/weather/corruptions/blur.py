"""Blur from the lens, from glass and from movement."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.records import Image
from godiff_edge.weather.corruptions.pixels import TRUNCATE, random_words, smear, strips


def defocus_blur(image: Image, level: int, rng: np.random.Generator) -> Image:
    radius, softness = ((3, 0.1), (4, 0.5), (6, 0.5), (8, 0.5), (10, 0.5))[level]
    # The published kernel is softened inside a square of at least 17 pixels. A disc that touches
    # the square's edge is mirrored there, which brightens the image by about 1%.
    y, x = np.ogrid[-max(radius, 8) : max(radius, 8) + 1, -max(radius, 8) : max(radius, 8) + 1]
    disc = (x**2 + y**2 <= radius**2).astype(np.float32)
    scale = float(cv2.GaussianBlur(disc, (3, 3), softness).sum() / disc.sum() ** 2)

    padded = cv2.copyMakeBorder(image, *[radius] * 4, cv2.BORDER_REFLECT_101)
    means = np.empty_like(image, np.float32)
    for rows in strips(image, 1 << 17):
        upper, lower = _half_disc_sums(padded[rows.start : rows.stop + 2 * radius], radius)
        cv2.addWeighted(upper, scale, lower, scale, TRUNCATE, means[rows], cv2.CV_32F)
    softened = cv2.GaussianBlur(means, (3, 3), softness)
    return cv2.convertScaleAbs(softened)


def _half_disc_sums(padded: Image, radius: int) -> NDArray[np.uint16]:
    """Sums over the two halves of a disc (a whole one overflows 16 bits), in 4 x radius additions."""
    values = padded.astype(np.uint16)
    height, width = values.shape[0] - 2 * radius, values.shape[1] - 2 * radius
    halves = np.zeros((2, height, width, 3), np.uint16)
    chords, reach = values[:, radius : radius + width].copy(), 0
    for dy in sorted(range(-radius, radius + 1), key=abs, reverse=True):  # Short chords first.
        while reach < math.isqrt(radius**2 - dy**2):
            reach += 1
            chords += values[:, radius - reach : radius - reach + width]
            chords += values[:, radius + reach : radius + reach + width]
        halves[int(dy > 0)] += chords[radius + dy : radius + dy + height]
    return halves


def glass_blur(image: Image, level: int, rng: np.random.Generator) -> Image:
    sigma, reach, passes = ((0.7, 1, 2), (0.9, 2, 1), (1.0, 2, 3), (1.1, 3, 2), (1.5, 4, 2))[level]
    scattered = cv2.cvtColor(_soften(image, sigma), cv2.COLOR_RGB2RGBA)  # A pixel moves as one word.
    for _ in range(passes):
        scatter(scattered.view(np.uint32)[..., 0], *_glass_offsets(image.shape[:2], reach, rng))
    return _soften(cv2.cvtColor(scattered, cv2.COLOR_RGBA2RGB), sigma)


def _soften(image: Image, sigma: float) -> Image:
    kernel = cv2.getGaussianKernel(2 * round(3.5 * sigma) + 1, sigma, cv2.CV_32F)
    return cv2.sepFilter2D(image, -1, kernel, kernel, delta=TRUNCATE, borderType=cv2.BORDER_REPLICATE)


def _glass_offsets(shape: tuple[int, ...], reach: int, rng: np.random.Generator) -> NDArray[np.int16]:
    """[2, H, W]: dy and dx from -reach to reach - 1, and zero where that could leave the image."""
    offsets = (random_words(rng, (2, *shape)) // (65535 // (2 * reach) + 1)).view(np.int16)
    offsets -= reach
    for along in (offsets, offsets.swapaxes(1, 2)):
        along[:, : reach + 1] = 0
        along[:, along.shape[1] - reach + 1 :] = 0
    return offsets


def scatter(pixels: NDArray[np.uint32], dy: NDArray[np.int16], dx: NDArray[np.int16]) -> None:
    """Overwrite each pixel with the one at its offset, in turn from the last pixel to the first.

    A pixel may so take a value that has moved already. Between rows, going upwards a row at a time
    keeps that order. Within a row, the few chains of moves are followed to their ends beforehand.
    """
    width = pixels.shape[1]
    flat = pixels.reshape(-1)
    for rows in reversed(list(strips(pixels))):
        steps = (dy[rows].astype(np.intp) * width + dx[rows]).reshape(-1)
        moved_first = ((dy[rows] == 0) & (dx[rows] > 0)).reshape(-1)
        first = rows.start * width
        sources = steps + np.arange(first, rows.stop * width)
        chained = links = np.flatnonzero(moved_first)
        while chained.size:
            links = links + steps[links]
            sources[chained] += steps[links]
            goes_on = moved_first[links]
            chained, links = chained[goes_on], links[goes_on]
        for row, row_sources in zip(pixels[rows][::-1], sources.reshape(-1, width)[::-1], strict=True):
            row[:] = flat.take(row_sources)


def motion_blur(image: Image, level: int, rng: np.random.Generator) -> Image:
    radius, sigma = ((10, 3), (15, 5), (15, 8), (15, 12), (20, 15))[level]
    return smear(image, radius, sigma, rng.uniform(-45, 45))


def zoom_blur(image: Image, level: int, rng: np.random.Generator) -> Image:
    stop, step = ((1.11, 0.01), (1.16, 0.01), (1.21, 0.02), (1.26, 0.02), (1.31, 0.03))[level]
    zooms = np.arange(1, stop, step)
    height, width = image.shape[:2]
    total = image.astype(np.uint16) * 2  # The image itself, and the first zoom, which is 1.
    for zoom in zooms[1:]:
        (x_step, left), (y_step, top) = _zoom_axis(width, zoom), _zoom_axis(height, zoom)
        total += cv2.warpAffine(
            image,
            np.array([[x_step, 0, left], [0, y_step, top]]),
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
    return (total // (len(zooms) + 1)).astype(np.uint8)


def _zoom_axis(length: int, zoom: float) -> tuple[float, int]:
    """The step between samples, and the first: the middle part is stretched end pixel to end pixel."""
    kept = math.ceil(length / zoom)
    return (kept - 1) / max(1, round(kept * zoom) - 1), (length - kept) // 2
