"""Frost on the windscreen.

The published corruption blends in one of six photographs. These six panes are drawn instead, with
about those photographs' size, tint and contrast at each scale, so frost scores are not the standard ones.
"""

import math
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.records import Image
from godiff_edge.weather.corruptions.pixels import TRUNCATE

# Width and height; mean colour; length of a frond in pixels; contrast of the crystals and of the haze.
_PANES = (
    ((900, 600), (78, 149, 166), 70, 11, 13),
    ((560, 315), (201, 205, 214), 60, 15, 15),
    ((560, 315), (201, 205, 214), 45, 15, 15),
    ((527, 350), (138, 153, 165), 16, 21, 18),
    ((660, 495), (112, 123, 135), 36, 32, 26),
    ((485, 323), (71, 95, 105), 70, 29, 26),
)


def frost(image: Image, level: int, rng: np.random.Generator) -> Image:
    image_weight, frost_weight = ((1.0, 0.4), (0.8, 0.6), (0.7, 0.7), (0.65, 0.7), (0.6, 0.75))[level]
    pane = _draw_pane(int(rng.integers(len(_PANES))))
    height, width = image.shape[:2]
    zoom = 1.1 * max(1, height / pane.shape[0], width / pane.shape[1])
    rows, columns = math.ceil(height / zoom), math.ceil(width / zoom)
    top, left = rng.integers(pane.shape[0] - rows), rng.integers(pane.shape[1] - columns)
    ice = cv2.resize(
        pane[top : top + rows, left : left + columns], (width, height), interpolation=cv2.INTER_CUBIC
    )
    return cv2.addWeighted(image, image_weight, ice, frost_weight, TRUNCATE)


@cache
def _draw_pane(index: int) -> Image:
    (width, height), tint, length, crystal_contrast, haze_contrast = _PANES[index]
    rng = np.random.default_rng(index)
    strokes = np.zeros((height, width), np.uint8)
    for shade in (90, 130, 170, 210, 255):
        fronds = _fronds(rng, 2 * width * height // length**2, length, (width, height))
        cv2.polylines(strokes, fronds, False, shade, 1, cv2.LINE_AA)
    glow = cv2.GaussianBlur(strokes.astype(np.float32), (0, 0), 2)
    crystals = _standardise(strokes + 0.5 * glow + rng.normal(0, 25, glow.shape))
    patches = rng.standard_normal((height // 70, width // 70))
    haze = _standardise(cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC))
    light = crystal_contrast * crystals + haze_contrast * haze
    return (light[..., None] + tint).clip(0, 255).astype(np.uint8)


def _fronds(rng: np.random.Generator, count: int, length: int, size: tuple[int, int]) -> NDArray[np.int32]:
    """Line segments [n, 2 ends, xy]: stems, and needles on both sides that shorten towards the tip."""
    # Points are complex numbers, so that turning is a product.
    roots = rng.uniform(0, size[0], (count, 1)) + 1j * rng.uniform(0, size[1], (count, 1))
    stems = length * rng.uniform(0.4, 1.4, (count, 1)) * np.exp(2j * np.pi * rng.random((count, 1)))
    along = rng.random((count, length // 3))
    forks = roots + along * stems
    turns = np.exp(1j * np.pi / 3 * rng.choice([-1, 1], along.shape))  # Ice branches at 60 degrees.
    needles = stems * turns * (1 - along) * rng.uniform(0.15, 0.45, along.shape)
    ends = np.stack([np.hstack([roots, forks]), np.hstack([roots + stems, forks + needles])], axis=-1)
    return ends.view(np.float64).reshape(-1, 2, 2).astype(np.int32)


def _standardise(field: NDArray[np.floating]) -> NDArray[np.floating]:
    return (field - field.mean()) / field.std()
