"""Night from a daytime frame: the sky goes out, the street is lit unevenly, and lamps come on."""

import cv2
import numpy as np

from godiff_edge.weather.camera import Light, bloom, log_uniform, shrink, stretch, three, tint
from godiff_edge.weather.scene import Scene, ramp

_SODIUM, _WARM, _COLD = (1.0, 0.55, 0.2), (1.0, 0.85, 0.6), (0.8, 0.95, 1.0)
_RED, _GREEN, _BLUE = (1.0, 0.06, 0.04), (0.1, 1.0, 0.6), (0.2, 0.35, 1.0)
_STREET_COLOURS = np.array([_SODIUM, _WARM, _WARM, _COLD], np.float32)
_LAMP_COLOURS = np.array(
    [_SODIUM, _SODIUM, _WARM, _WARM, _WARM, _COLD, _COLD, _RED, _GREEN, _BLUE], np.float32
)


def darken(light: Light, scene: Scene, darkness: float) -> Light:
    """What the street reflects, with `darkness` from 0 (twilight) to 1 (night)."""
    rng = scene.rng
    ambient = log_uniform(rng, 0.012, 0.25) ** darkness * np.exp(0.6 * darkness * scene.clouds(5))
    illumination = three(ambient.astype(np.float32)) * (_street_colour(rng) ** (darkness * rng.random()))
    for _ in range(rng.integers(1, 5)):
        pool = scene.blob(rng.random(), scene.horizon + rng.uniform(-0.1, 0.25), *rng.uniform(0.06, 0.25, 2))
        illumination += three(pool) * _street_colour(rng) * log_uniform(rng, 0.03, 0.5)
    beam = scene.blob(rng.normal(0.5, 0.04), scene.horizon + rng.uniform(0.15, 0.3), 0.2, 0.12)
    illumination += three(beam) * log_uniform(rng, 0.05, 0.7)

    sky = scene.sky()
    # The same steep curve as a camera's at night, which loses the shadows.
    lit = tint(light, np.ones(3), rng.uniform(0.5, 1.1)) * scene.full(illumination)
    lit -= np.float32(rng.uniform(0, 0.03) * darkness * ambient.mean())
    return lit * three((1 - sky * np.float32(rng.uniform(0.93, 0.995) * darkness**0.5)) ** 2)


def lamps(scene: Scene, strength: float, wet: bool) -> Light:
    """What shines by itself, with its glare and, on a wet road, its reflections."""
    rng = scene.rng
    sources = _lamps_in_frame(scene)
    for _ in range(rng.integers(5, 45)):
        # Most lamps are far away, so they crowd around the vanishing point.
        nearness = rng.random() ** 2
        x = 0.5 + rng.normal() * (0.14 + 0.3 * nearness)
        y = scene.horizon - rng.uniform(-0.1, 1) * (0.08 + 0.4 * nearness)
        radius = scene.unit * rng.uniform(0.5, 1.5 + 3 * nearness)
        colour = _LAMP_COLOURS[rng.integers(len(_LAMP_COLOURS))] * log_uniform(rng, 0.5, 12)
        axes = round(radius * rng.uniform(1, 1.6)), round(radius)
        cv2.ellipse(sources, scene.pixel(x, y), axes, 0, 0, 360, colour.tolist(), -1)
    glare = bloom(sources, scene.unit, halo=log_uniform(rng, 0.08, 0.6) * (2 if wet else 1))
    if wet:
        small = shrink(sources, 3 * scene.unit)
        length = int(rng.integers(12, 45))
        streaks = cv2.blur(small, (2, length), anchor=(0, length - 1), borderType=cv2.BORDER_CONSTANT)
        ripples = rng.uniform(0.2, 1.6, small.shape[:2]).astype(np.float32) * stretch(scene.ground, small)
        glare += stretch(streaks * three(ripples), glare)
    return glare * np.float32(strength)


def _lamps_in_frame(scene: Scene) -> Light:
    """Small red spots and small highlights, switched on.

    Tail lamps and headlamps are among them, where they really are; so are signs, stripes and reflections.
    """
    rng = scene.rng
    red, green, blue = cv2.split(scene.image)
    spot = np.ones((max(3, int(rng.uniform(7, 15) * scene.unit) | 1),) * 2, np.uint8)
    # Orange and yellow, with more green than blue, are paint far more often than lamps.
    other = cv2.add(cv2.max(green, blue), cv2.subtract(green, blue))
    redness = cv2.subtract(red, other, dtype=cv2.CV_32F) / (red.astype(np.float32) + 40)
    least = rng.uniform(0.04, 0.14)
    tail = ramp(cv2.morphologyEx(np.maximum(redness, -0.04), cv2.MORPH_TOPHAT, spot), least, least + 0.2)
    patchiness = np.exp(0.7 * scene.clouds(12)) * log_uniform(rng, 1, 10)
    tail *= np.multiply(ramp(redness, 0.02, 0.1), scene.full(patchiness.astype(np.float32)))

    least = rng.uniform(45, 110)
    highlights = cv2.morphologyEx(cv2.blur(green, (3, 3)), cv2.MORPH_TOPHAT, spot).astype(np.float32)
    band = scene.blob(0.5, scene.horizon + 0.06, 2, 0.09) * ramp(scene.clouds(12), -0.2, 1)
    head = ramp(highlights, least, least + 60) ** 2 * scene.full(band * log_uniform(rng, 1, 20))
    colours = np.stack([(1.0, rng.uniform(0.04, 0.2), 0.05), _street_colour(rng) ** 0.5], axis=1)
    return cv2.transform(cv2.merge([tail, head]), colours)


def _street_colour(rng: np.random.Generator) -> Light:
    return _STREET_COLOURS[rng.integers(len(_STREET_COLOURS))]
