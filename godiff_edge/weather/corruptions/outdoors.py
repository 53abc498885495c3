"""Snow, fog and daylight, as the corruption benchmarks define them. For physical weather, see `render`."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.records import Image
from godiff_edge.weather.corruptions.pixels import TRUNCATE, smear, strips, three_channels

# Mean of the noise, its zoom, the least value that is a flake, blur radius and sigma, the image's weight.
_SNOW = (
    (0.1, 3.0, 0.5, 10, 4, 0.8),
    (0.2, 2.0, 0.5, 12, 4, 0.7),
    (0.55, 4.0, 0.9, 12, 8, 0.7),
    (0.55, 4.5, 0.85, 12, 8, 0.65),
    (0.55, 2.5, 0.85, 12, 12, 0.55),
)
_PLASMA_SIDE = 512  # Finer steps would change the fog by under half a grey level.


def snow(image: Image, level: int, rng: np.random.Generator) -> Image:
    mean, zoom, least, radius, sigma, weight = _SNOW[level]
    height, width = image.shape[:2]
    rows, columns = math.ceil(height / zoom), math.ceil(width / zoom)
    noise = 255 * (mean + 0.3 * rng.standard_normal((rows, columns), np.float32))
    # A little more than the zoom, so that pixels fall at every phase between the noise's samples.
    flakes = cv2.resize(noise, (round((columns + 1) * zoom) - 1, round((rows + 1) * zoom) - 1))
    flakes = cv2.threshold(flakes[:height, :width], 255 * least, 0, cv2.THRESH_TOZERO)[1].clip(0, 255)
    streaks = smear(flakes + 0.5, radius, sigma, rng.uniform(-135, -45))

    snowy = np.empty_like(image)
    streaks = cv2.add(streaks, cv2.flip(streaks, -1))
    for strip in strips(image):
        scene = image[strip].astype(np.float32)
        glare = three_channels(cv2.cvtColor(scene, cv2.COLOR_RGB2GRAY) * 1.5 + 127.5)
        lit = cv2.addWeighted(scene, weight, cv2.max(scene, glare), 1 - weight, TRUNCATE)
        cv2.add(cv2.convertScaleAbs(lit), three_channels(streaks[strip]), snowy[strip])
    return snowy


def fog(image: Image, level: int, rng: np.random.Generator) -> Image:
    strength, decay = ((1.5, 2.0), (2.0, 2.0), (2.5, 1.7), (2.5, 1.5), (3.0, 1.4))[level]
    height, width = image.shape[:2]
    side = 1 << (max(height, width, 2) - 1).bit_length()
    zoom = max(1, side // _PLASMA_SIDE)
    clouds = _plasma(side // zoom, decay, rng)[: math.ceil(height / zoom), : math.ceil(width / zoom)]
    peak = int(image.max()) / 255
    dimming = peak / (peak + strength)
    veil = cv2.resize(clouds * (255 * strength * dimming), None, fx=zoom, fy=zoom)[:height, :width]
    return cv2.addWeighted(image, dimming, three_channels(veil), 1, TRUNCATE, dtype=cv2.CV_8U)


def _plasma(side: int, decay: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """A diamond-square height map that wraps around, 0..1. Its roughness falls by decay² a step."""

    def between(*neighbours: NDArray[np.floating]) -> NDArray[np.floating]:
        return sum(neighbours) / 4 + roughness * (rng.random(corners.shape, np.float32) - 0.5)

    corners, roughness = np.zeros((1, 1), np.float32), 1.0
    while len(corners) < side:
        right, below = np.roll(corners, -1, 1), np.roll(corners, -1, 0)
        finer = np.empty((2 * len(corners),) * 2, np.float32)
        finer[::2, ::2] = corners
        finer[1::2, 1::2] = centres = between(corners, right, below, np.roll(right, -1, 0))
        finer[::2, 1::2] = between(corners, right, centres, np.roll(centres, 1, 0))
        finer[1::2, ::2] = between(corners, below, centres, np.roll(centres, 1, 1))
        corners, roughness = finer, roughness / decay**2
    return (corners - corners.min()) / np.ptp(corners)


def brightness(image: Image, level: int, rng: np.random.Generator) -> Image:
    """Raise HSV's value. With hue and saturation fixed, that scales a pixel's channels alike."""
    lift = 255 * (0.1, 0.2, 0.3, 0.4, 0.5)[level]
    values = np.arange(256, dtype=np.float32)
    gains = np.minimum(values + lift, 255) / np.maximum(values, 1) + 1e-5
    bright = np.empty_like(image)
    for rows in strips(image):
        red, green, blue = cv2.split(image[rows])
        value = cv2.max(cv2.max(red, green), blue)
        # Black has no hue to keep and turns grey, as (1, 1, 1) does.
        colours = cv2.max(image[rows], three_channels((value == 0).view(np.uint8)))
        gain = np.where(value == 0, np.float32(lift), cv2.LUT(value, gains))
        bright[rows] = colours * three_channels(gain)
    return bright
