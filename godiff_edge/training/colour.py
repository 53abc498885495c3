"""Changes of colour that leave every edge in place."""

import cv2
import numpy as np

from godiff_edge.data.records import Image


def jitter(image: Image, strength: float, rng: np.random.Generator) -> Image:
    """Scale brightness, contrast and saturation, each by up to exp(strength) either way, in one pass."""
    brightness, contrast, saturation = np.exp(rng.uniform(-strength, strength, 3))
    cast = np.exp(rng.uniform(-strength, strength, 3) / 5)
    mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
    offset = np.full((3, 1), (1 - contrast) * np.mean(cv2.mean(image)[:3]))
    return cv2.transform(image, (brightness * cast)[:, None] * np.hstack([contrast * mix, offset]))
