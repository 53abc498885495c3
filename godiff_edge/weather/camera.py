"""What a dash camera does to the light that reaches it. Light is float32 [H, W, 3], linear, 1 at white."""

import cv2
import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.images import through_jpeg
from godiff_edge.data.records import Image

Light = NDArray[np.float32]
Field = NDArray[np.float32]  # [H, W]

# A gamma of 2 stands in for sRGB's 2.2, since a square root is several times quicker than a power.
_LINEAR = (np.arange(256, dtype=np.float32) / 255) ** 2


def to_light(image: Image, contrast: float = 1.0) -> Light:
    """`contrast` steepens the curve about a light grey."""
    return cv2.LUT(image, 0.4 * (_LINEAR / 0.4) ** contrast)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def shrink(values: Light, factor: float) -> Light:
    size = max(2, round(values.shape[1] / factor)), max(2, round(values.shape[0] / factor))
    return cv2.resize(values, size, interpolation=cv2.INTER_AREA)


def stretch(values: Light, like: NDArray[np.generic]) -> Light:
    return cv2.resize(values, (like.shape[1], like.shape[0]), interpolation=cv2.INTER_LINEAR)


def three(field: Field) -> Light:
    """A field repeated per colour. NumPy's broadcasting over a last axis of 3 is ten times slower."""
    return cv2.cvtColor(field, cv2.COLOR_GRAY2RGB)


def tint(light: Light, gains: NDArray[np.floating], saturation: float = 1.0) -> Light:
    grey = np.array([[0.25, 0.65, 0.1]] * 3)
    return cv2.transform(light, np.diag(gains) @ (saturation * np.eye(3) + (1 - saturation) * grey))


def bloom(lamps: Light, unit: float, halo: float) -> Light:
    """Lamps as a lens spreads them: a tight glow and a wide halo. `unit` is pixels per 1/360 of the frame."""
    small = shrink(lamps, 4 * unit)
    wide = cv2.GaussianBlur(small, (0, 0), 0.8) + cv2.GaussianBlur(small, (19, 19), 2.8)
    return cv2.scaleAdd(stretch(wide, lamps), halo, cv2.GaussianBlur(lamps, (0, 0), 0.9 * unit))


def capture(light: Light, rng: np.random.Generator, unit: float, softness: float, noise: float) -> Image:
    """Blur by up to `softness` units, expose, add up to `noise` grey levels of grain, and compress."""
    # Light that is too much for one colour spills into the others, which gives lamps their white core.
    excess = cv2.threshold(light, 1.5, 0, cv2.THRESH_TOZERO)[1]
    light = light + cv2.transform(excess, np.full((3, 3), 0.06))
    sigmas = rng.uniform(0.25, 1, 2) * softness * unit
    light = cv2.GaussianBlur(light, (0, 0), sigmaX=sigmas[0], sigmaY=sigmas[1])
    image = cv2.convertScaleAbs(cv2.sqrt(np.maximum(light, 0)), alpha=255)

    # The camera's own denoising leaves grain that is coarser than a pixel.
    coarse = unit * rng.uniform(1.5, 3)
    shape = max(1, int(image.shape[0] / coarse)), max(1, int(image.shape[1] / coarse)), 3
    grain = tint(rng.standard_normal(shape, np.float32), np.full(3, noise * rng.random()), saturation=0.5)
    image = cv2.add(image, stretch(grain, image), dtype=cv2.CV_8U)
    return through_jpeg(image, int(rng.integers(50, 95)))
