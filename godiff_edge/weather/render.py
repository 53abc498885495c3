"""The `render` generator: weather drawn over a daytime frame. Nothing moves, so the labels hold."""

import cv2
import numpy as np

from godiff_edge.data.letterbox import resize
from godiff_edge.data.records import Image
from godiff_edge.errors import UserError, suggestion
from godiff_edge.weather import night
from godiff_edge.weather.camera import Light, capture, log_uniform, shrink, stretch, three, tint, to_light
from godiff_edge.weather.names import WEATHERS
from godiff_edge.weather.scene import WHOLE_FRAME, Scene, Window, ramp

__all__ = ["WEATHERS", "render"]

_MOST_ROWS = 720  # Of a whole frame. The camera's blur and grain would take most finer detail anyway.


def render(image: Image, weather: str, rng: np.random.Generator, window: Window = WHOLE_FRAME) -> Image:
    """`image` in one of `WEATHERS`, at a random strength. `window` is where in its frame a crop lay."""
    if weather not in WEATHERS:
        raise UserError(f"The renderer has no weather '{weather}'. {suggestion(weather, WEATHERS)}")
    frame_rows = len(image) / (window[3] - window[1])
    if frame_rows < _MOST_ROWS + 1:
        return _render(Scene(np.ascontiguousarray(image), window, rng), weather)
    size = image.shape[1], image.shape[0]
    small = resize(image, *(max(1, round(side * _MOST_ROWS / frame_rows)) for side in size))
    return resize(_render(Scene(small, window, rng), weather), *size)


def _render(scene: Scene, weather: str) -> Image:
    rng = scene.rng
    light = to_light(scene.image)
    rainy, dark = weather.endswith("rainy"), weather.startswith("night")
    if dark:
        # Lamplight is hard: dark paint and shadows fall away sooner than they do under the sky.
        light = to_light(scene.image, contrast=rng.uniform(1, 1.6))
        light = night.darken(light, scene, rng.uniform(0.85, 1)) + night.lamps(scene, 1, wet=rainy)
    elif weather == "dusk-rainy":
        darkness = rng.uniform(0, 0.5)
        light = night.darken(_haze(light, scene, log_uniform(rng, 0.03, 0.4)), scene, darkness)
        light += night.lamps(scene, 0.05 + darkness / 2, wet=True)
    elif weather == "daytime-foggy":
        light = _haze(light, scene, log_uniform(rng, 0.4, 2.5))
    else:
        light = _snow(_haze(light, scene, log_uniform(rng, 0.1, 0.9)), scene)
    if rainy:
        light = _wet_windscreen(_rain(light, scene), scene)
    return capture(light, rng, scene.unit, softness=1.1 if rainy else 0.8, noise=4 if dark else 3)


def _haze(light: Light, scene: Scene, optical_depth: float) -> Light:
    """Koschmieder's law: with distance, the scene fades into the light that the air scatters."""
    rng = scene.rng
    clear = np.exp(-optical_depth * (0.15 + scene.depth()) * np.exp(0.2 * scene.clouds(4))).astype(np.float32)
    warmth = rng.normal(0, 0.08)
    air = (rng.uniform(0.2, 0.65) * np.array([1 + warmth, 1, 1 - warmth])).astype(np.float32)
    overcast = tint(light, np.full(3, rng.uniform(0.6, 1.1)), saturation=rng.uniform(0.4, 0.9))
    return overcast * scene.full(three(clear)) + scene.full(three(1 - clear) * air)


def _particles(scene: Scene, per_frame: float, length: float, thickness: float) -> Light:
    """Falling drops or flakes as 0 to 1, smeared over `length` units by the exposure."""
    rng = scene.rng
    count = int(per_frame * scene.width * scene.height / scene.unit**2 / (640 * 360))
    starts = rng.random((count, 2)) * (scene.width, scene.height)
    fall = np.array([rng.normal(0, 0.25), 1]) * rng.uniform(0.3, 1, (count, 1)) * length * scene.unit
    layer = np.zeros((scene.height, scene.width), np.uint8)
    paths = np.stack([starts, starts + fall], axis=1).astype(np.int32)
    cv2.polylines(layer, list(paths), False, 255, max(1, round(thickness * scene.unit)))
    return three(cv2.GaussianBlur(layer, (0, 0), 0.6 * thickness * scene.unit) * np.float32(1 / 255))


def _rain(light: Light, scene: Scene) -> Light:
    rng = scene.rng
    streaks = _particles(scene, log_uniform(rng, 50, 900), rng.uniform(8, 30), thickness=1)
    # A drop is a small lens: it shows the light around it.
    return light + streaks * stretch(
        shrink(light, 40 * scene.unit) * np.float32(rng.uniform(0.1, 0.7)), light
    )


def _snow(light: Light, scene: Scene) -> Light:
    rng = scene.rng
    white = np.float32(rng.uniform(0.45, 0.85))
    # Snow lies on flat ground, more at the roadside than in the lanes. Edges, and so objects, are spared.
    grey = cv2.cvtColor(scene.image, cv2.COLOR_RGB2GRAY)
    edges = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    flat = ramp(cv2.blur(edges, (int(6 * scene.unit) + 1,) * 2).astype(np.float32), 22, 6)
    drifts = ramp(0.3 * scene.clouds(10) + 2 * np.abs(scene.x - 0.5), 0.2, 1) * scene.ground
    cover = three(flat * scene.full(drifts * np.float32(rng.uniform(0.2, 0.7))))
    cover = np.maximum(cover, 0.7 * _particles(scene, log_uniform(rng, 150, 1500), 4, thickness=1))
    cover = np.maximum(cover, 0.6 * _particles(scene, log_uniform(rng, 10, 120), 6, thickness=3))
    return light + cover * (white - light)


def _wet_windscreen(light: Light, scene: Scene) -> Light:
    """Drops and smears on the glass, through which the scene is out of focus."""
    rng = scene.rng
    water = scene.full(ramp(scene.clouds(7), 0, 1.5) * np.float32(rng.uniform(0, 0.8)))
    drops = np.zeros_like(water)
    for _ in range(int(log_uniform(rng, 3, 90))):
        radius = round(scene.unit * log_uniform(rng, 2, 11))
        cv2.circle(drops, scene.pixel(*rng.random(2)), radius, rng.uniform(0.5, 1), -1)
    water = np.maximum(water, cv2.GaussianBlur(drops, (0, 0), scene.unit))
    blurred = cv2.blur(shrink(light, scene.unit * rng.uniform(2, 4)), (3, 3)) * np.float32(
        rng.uniform(1, 1.4)
    )
    return light + three(water) * (stretch(blurred, light) - light)
