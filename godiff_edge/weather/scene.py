"""A rough geometry for a forward-facing frame, guessed from position and colour alone.

Nothing here sees the labels: whatever is drawn from them, a detector learns in place of the object.
"""

import cv2
import numpy as np

from godiff_edge.data.records import Image
from godiff_edge.weather.camera import Field, stretch

Window = tuple[float, float, float, float]  # Left, top, right and bottom, as fractions of the whole frame.
WHOLE_FRAME: Window = (0.0, 0.0, 1.0, 1.0)
_GRID = 24  # Smooth fields are computed on this many points a side, and then stretched.


def ramp(values: Field, low: float, high: float) -> Field:
    """0 at `low`, 1 at `high`, and flat beyond."""
    return np.clip((values - np.float32(low)) / np.float32(high - low), 0, 1)


class Scene:
    def __init__(self, image: Image, window: Window, rng: np.random.Generator) -> None:
        self.image, self.window, self.rng = image, window, rng
        self.height, self.width = image.shape[:2]
        self.unit = self.height / (window[3] - window[1]) / 360  # Pixels per 1/360 of the frame's height.
        self.horizon = rng.uniform(0.4, 0.52)
        self.x, self.y = np.meshgrid(
            np.linspace(window[0], window[2], _GRID, dtype=np.float32),
            np.linspace(window[1], window[3], _GRID, dtype=np.float32),
        )
        self.ground = ramp(self.y, self.horizon, self.horizon + 0.1)

    def full(self, coarse: Field) -> Field:
        return stretch(coarse, self.image)

    def pixel(self, x: float, y: float) -> tuple[int, int]:
        left, top, right, bottom = self.window
        return int((x - left) / (right - left) * self.width), int((y - top) / (bottom - top) * self.height)

    def blob(self, x: float, y: float, width: float, height: float) -> Field:
        return np.exp(-(((self.x - x) / width) ** 2) - ((self.y - y) / height) ** 2).astype(np.float32)

    def clouds(self, cells: int) -> Field:
        """Smooth noise of about unit spread, with `cells` swells across the frame."""
        count = max(2, round(cells * (self.window[2] - self.window[0])))
        noise = self.rng.standard_normal((count, count), np.float32)
        return cv2.resize(noise, (_GRID, _GRID), interpolation=cv2.INTER_CUBIC)

    def depth(self) -> Field:
        """0 at the camera to 1 at the horizon: a flat road, with things standing nearer at the sides."""
        road = 0.07 / np.maximum(self.y - self.horizon, 0.07)
        return (road * (1 - 0.9 * np.abs(self.x - 0.5))).astype(np.float32)

    def sky(self) -> Field:
        """Per pixel, 0 to 1: bright, no redder than grey, and above the horizon."""
        red, _, blue = (channel.astype(np.float32) for channel in cv2.split(self.image))
        above = self.full(ramp(self.y, self.horizon + 0.04, self.horizon - 0.08))
        return ramp(2 * blue - red, 90, 170) * above
