"""Changes of colour that leave every edge in place."""

import cv2
import numpy as np

from godiff_edge.data.records import Image
from godiff_edge.weather.camera import log_uniform, stretch, three


def jitter(image: Image, strength: float, rng: np.random.Generator) -> Image:
    """Scale brightness, contrast and saturation, each by up to exp(strength) either way, in one pass."""
    brightness, contrast, saturation = np.exp(rng.uniform(-strength, strength, 3))
    cast = np.exp(rng.uniform(-strength, strength, 3) / 5)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    offset = np.full((3, 1), (1 - contrast) * np.mean(cv2.mean(image)[:3]))
    return cv2.transform(image, (brightness * cast)[:, None] * np.hstack([contrast * mix, offset]))


def distort(image: Image, rng: np.random.Generator) -> Image:
    """What some unknown camera and light might do. Unlike the renderer, it imitates no weather."""
    values = cv2.LUT(image, np.linspace(0, 1, 256, dtype=np.float32) ** log_uniform(rng, 0.5, 3))
    if rng.random() < 0.5:  # Other colours, and greys that stay grey.
        mix = rng.normal(0, 0.4, (3, 3))
        values = cv2.transform(values, np.eye(3) + mix - mix.mean(1, keepdims=True))
    if rng.random() < 0.5:  # Anything from a blur to a sharpening, in any direction.
        kernel = rng.normal(0, 0.15, (3, 3)) + rng.uniform(-0.08, 0.11)
        kernel[1, 1] += 1 - kernel.sum()
        values = cv2.filter2D(values, -1, kernel)
    gain = log_uniform(rng, 0.25, 1.3)
    light = gain * np.exp(rng.uniform(0, 0.7) * rng.standard_normal((3, 3), np.float32))
    veil = max(0, 1 - gain) * rng.random() ** 3 * 0.8
    values = values * three(stretch(light.astype(np.float32), values)) + veil
    if rng.random() < 0.3:
        values += three(rng.standard_normal(values.shape[:2], np.float32) * rng.uniform(0, 0.02))
    return cv2.convertScaleAbs(np.maximum(values, 0), alpha=255)
