"""Array helpers that several corruptions share."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

# The published corruptions cut fractions off, and OpenCV rounds. Adding this makes it cut them off too.
TRUNCATE = -0.499


def strips(image: NDArray[Any], values: int = 1 << 16) -> Iterator[slice]:
    """Runs of rows small enough for many passes over one to stay in the processor's cache."""
    rows = max(1, values // image[0].size)
    return (slice(top, min(top + rows, len(image))) for top in range(0, len(image), rows))


def random_words(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.uint16]:
    """Uniform 16-bit integers, four from each draw."""
    count = int(np.prod(shape))
    return rng.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count].reshape(shape)


def three_channels(plane: NDArray[Any]) -> NDArray[Any]:
    """[H, W] to [H, W, 3], many times faster than NumPy broadcasts over a short last axis."""
    return cv2.cvtColor(plane, cv2.COLOR_GRAY2RGB)


def smear(image: NDArray[Any], radius: int, sigma: float, degrees: float) -> NDArray[np.uint8]:
    """Blur along a line to one side of each pixel, with half a Gaussian for weights. Values are 0..255."""
    steps = np.arange(2 * radius + 1)
    weights = np.exp(-0.5 * (steps / sigma) ** 2)
    weights = weights[weights > 1e-3]  # The rest add up to less than a tenth of a grey level.
    weights /= weights.sum()
    reach = len(weights)
    direction = np.array([np.sin(np.radians(degrees)), np.cos(np.radians(degrees))])
    corners = reach + np.ceil(steps[:reach, None] * direction - 0.5).astype(int)
    taps = list(zip(weights.tolist(), corners.tolist(), strict=True))

    padded = cv2.copyMakeBorder(image, *[reach] * 4, cv2.BORDER_REPLICATE).astype(np.float32, copy=False)
    smeared = np.empty(image.shape, np.uint8)
    for rows in strips(image):
        total = np.zeros(image[rows].shape, np.float32)
        for weight, (y, x) in taps:
            cv2.scaleAdd(padded[rows.start + y : rows.stop + y, x : x + image.shape[1]], weight, total, total)
        smeared[rows] = total + 1e-3  # So that a flat 255 does not fall to 254.
    return smeared
