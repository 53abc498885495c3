"""Drawn street scenes with exact labels, for the demo and the tests. They show that the pipeline works."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from godiff_edge.data.coco import write_coco
from godiff_edge.data.discover import find_datasets
from godiff_edge.data.images import write_image
from godiff_edge.data.records import Boxes, Dataset, Image, Labels, Sample

CLASSES = ("car", "truck", "person")

_PAINTS = [(205, 45, 45), (35, 90, 200), (240, 190, 40), (30, 150, 110), (235, 120, 30), (140, 70, 180)]
_WALLS = [(214, 196, 170), (190, 160, 145), (175, 185, 195), (222, 214, 200), (165, 170, 160)]
_SKINS = [(250, 210, 175), (215, 160, 115), (160, 110, 75)]
_GLASS, _DARK, _LIGHT = (185, 220, 240), (22, 22, 28), (238, 238, 232)


class _Pen:
    """Draws within a box, in coordinates that run from 0 to 1 across it."""

    def __init__(self, image: Image, box: Sequence[float], mirrored: bool = False) -> None:
        x1, y1, x2, y2 = box
        self.image = image
        self.origin = np.array([x2 if mirrored else x1, y1]) - 0.5  # OpenCV counts from a pixel's centre.
        self.extent = np.array([x1 - x2 if mirrored else x2 - x1, y2 - y1])

    def shape(self, colour: Any, *points: Any) -> None:
        sixteenths = ((self.origin + np.array(points) * self.extent) * 16).round().astype(np.int32)
        cv2.fillPoly(self.image, [sixteenths], [int(value) for value in colour], cv2.LINE_AA, shift=4)

    def block(self, colour: Any, x1: float, y1: float, x2: float, y2: float) -> None:
        self.shape(colour, (x1, y1), (x2, y1), (x2, y2), (x1, y2))

    def disc(self, colour: Any, x: float, y: float, radius: float) -> None:
        """`radius` is a share of the box's height."""
        angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        aspect = self.extent[1] / self.extent[0]
        self.shape(colour, *np.c_[x + radius * aspect * np.cos(angles), y + radius * np.sin(angles)])

    def wheels(self, radius: float, *xs: float) -> None:
        for x in xs:
            self.disc(_DARK, x, 1 - radius, radius)
            self.disc((190, 190, 195), x, 1 - radius, radius * 0.4)


def _car(pen: _Pen, rng: Generator) -> None:
    paint, back = rng.choice(_PAINTS), rng.uniform(0.05, 0.2)
    pen.shape(
        paint,
        (0, 0.82),
        (0, 0.42),
        (back, 0.38),
        (back + 0.1, 0),
        (0.62, 0),
        (0.77, 0.36),
        (1, 0.48),
        (1, 0.82),
    )
    pen.shape(_GLASS, (back + 0.07, 0.38), (back + 0.14, 0.1), (0.6, 0.1), (0.71, 0.38))
    pen.block(paint, 0.45, 0.05, 0.47, 0.4)
    pen.block((255, 245, 190), 0.94, 0.52, 0.99, 0.6)
    pen.wheels(0.21, 0.22, 0.78)


def _truck(pen: _Pen, rng: Generator) -> None:
    paint = rng.choice(_PAINTS)
    pen.block(_DARK, 0.02, 0.7, 0.98, 0.84)
    pen.block(_LIGHT, 0, 0, 0.7, 0.72)
    pen.block(paint, 0, 0.3, 0.7, 0.3 + rng.uniform(0.06, 0.16))
    pen.shape(paint, (0.73, 0.8), (0.73, 0.22), (0.92, 0.22), (1, 0.5), (1, 0.8))
    pen.shape(_GLASS, (0.79, 0.5), (0.79, 0.3), (0.9, 0.3), (0.96, 0.5))
    pen.wheels(0.13, 0.14, 0.33, 0.85)


def _person(pen: _Pen, rng: Generator) -> None:
    shirt, stride = rng.choice(_PAINTS), rng.uniform(0, 0.2)
    pen.shape(
        (30, 35, 70),
        (0.25, 0.55),
        (0.75, 0.55),
        (1 - stride, 1),
        (0.75 - stride, 1),
        (0.5, 0.7),
        (0.25 + stride, 1),
        (stride, 1),
    )
    pen.shape(shirt, (0.18, 0.23), (0.82, 0.23), (1, 0.55), (0.8, 0.58), (0.2, 0.58), (0, 0.55))
    pen.disc(_DARK, 0.5, 0.11, 0.11)
    pen.disc(rng.choice(_SKINS), 0.55, 0.14, 0.085)


# Per class: how it is drawn, its height at the frame's lower edge as a share of the frame's, width / height.
_ACTORS: list[tuple[Callable[[_Pen, Generator], None], float, float]] = [
    (_car, 0.19, 2.1),
    (_truck, 0.3, 1.7),
    (_person, 0.3, 0.42),
]


def draw_scene(rng: Generator, size: tuple[int, int] = (320, 192)) -> tuple[Image, Boxes, Labels]:
    """A sunny street of `size` (width, height) with one to six objects, none much hidden by another."""
    width, height = size
    kerb = rng.uniform(0.4, 0.5)
    image = _street(rng, size, kerb)
    boxes, labels = np.zeros((0, 4), np.float32), []
    for label in rng.choice(len(CLASSES), rng.integers(3, 7), p=(0.4, 0.25, 0.35)):
        _, nearest, aspect = _ACTORS[label]
        for _ in range(6):
            foot = rng.uniform(kerb + 0.08, 0.98)
            tall = min(height, width) * nearest * (0.25 + 0.75 * foot) * rng.uniform(0.9, 1.1)
            wide = tall * aspect * rng.uniform(0.92, 1.08)
            left = rng.uniform(0, width - wide)
            box = np.array([left, foot * height - tall, left + wide, foot * height], np.float32).round(1)
            shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
            if (shared <= 0.1 * np.minimum((boxes[:, 2:] - boxes[:, :2]).prod(1), wide * tall)).all():
                boxes = np.vstack([boxes, box])
                labels.append(label)
                break
    for row in np.argsort(boxes[:, 3]):  # The farthest first.
        _ACTORS[labels[row]][0](_Pen(image, boxes[row].tolist(), mirrored=rng.random() < 0.5), rng)
    return image, boxes, np.array(labels, np.int64)


def _street(rng: Generator, size: tuple[int, int], kerb: float) -> Image:
    zenith = np.array([105, 165, 230]) + rng.uniform(-20, 20)
    sky = np.linspace(zenith, (215, 230, 245), size[1])[np.minimum(np.arange(size[1]) * 2, size[1] - 1)]
    image = np.repeat(sky.astype(np.uint8)[:, None], size[0], axis=1)
    pen = _Pen(image, (0, 0, *size))
    for x, y in rng.uniform((0, 0.04), (1, 0.18), (2, 2)):
        for shift, radius in ((-0.035, 0.03), (0, 0.045), (0.035, 0.03)):
            pen.disc((248, 250, 253), x + shift, y - radius / 2, radius)
    left = rng.uniform(-0.1, 0)
    while left < 1:
        right, roof, wall = left + rng.uniform(0.1, 0.2), rng.uniform(0.08, 0.3), rng.choice(_WALLS)
        pen.block(wall, left, roof, right, kerb)
        for x in np.arange(left + 0.015, right - 0.025, 0.035):
            for y in np.arange(roof + 0.03, kerb - 0.06, 0.07):
                pen.block(wall * 0.72, x, y, x + 0.015, y + 0.032)
        left = right + rng.uniform(0, 0.06)
    pen.block(np.array([96, 98, 104]) + rng.uniform(-14, 22), 0, kerb, 1, 1)
    pen.block((170, 166, 158), 0, kerb, 1, kerb + 0.06)
    for x, radius in rng.uniform((0, 0.045), (1, 0.07), (rng.integers(1, 5), 2)):
        pen.block((105, 80, 60), x - 0.004, kerb - 0.08, x + 0.004, kerb + 0.02)
        pen.disc((rng.uniform(70, 115), rng.uniform(125, 155), 75), x, kerb - 0.1, radius)
    middle = (kerb + 1.02) / 2
    for x in np.arange(rng.uniform(-0.2, 0), 1, 0.2):
        pen.block((215, 215, 205), x, middle, x + 0.09, middle + 0.006)
    return image


# Per weather: the light on each channel, the haze at the top of the frame, and rain streaks per 1000 pixels.
# Nothing here is shared with the `render` generator, so the demo doesn't score on what it trained on.
_WEATHERS = {
    "night-sunny": ((0.24, 0.26, 0.38), 0.0, 0),
    "dusk-rainy": ((0.66, 0.52, 0.5), 0.25, 3),
    "night-rainy": ((0.2, 0.22, 0.32), 0.2, 4),
    "daytime-foggy": ((0.95, 0.95, 0.95), 0.9, 0),
}


def _in_weather(image: Image, weather: str, rng: Generator) -> Image:
    light, haze, rain = _WEATHERS[weather]
    height, width = image.shape[:2]
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j].astype(np.float32)[..., None]
    scene = image + (215 - image.astype(np.float32)) * haze * rng.uniform(0.85, 1.05) * (1 - 0.4 * y)
    streaks = np.zeros((height, width), np.uint8)
    slant = rng.integers(-3, 4)
    for left, top in rng.integers(0, (width, height), (rain * width * height // 1000, 2)).tolist():
        cv2.line(streaks, (left, top), (left + int(slant), top + height // 20), 70, 1, cv2.LINE_AA)
    lit = np.array(light) * rng.uniform(0.8, 1.15)
    if weather.startswith("night"):
        lit = lit + np.exp(-((x - rng.random()) ** 2 + (y - 0.6) ** 2) / 0.04) * (
            0.4,
            0.3,
            0.1,
        )  # A street lamp.
    scene = scene * lit + streaks[..., None] * 0.6 + rng.normal(0, 3, (height, width, 1))
    return scene.clip(0, 255).astype(np.uint8)


def write_scenes(
    folder: Path, count: int, seed: int = 0, size: tuple[int, int] = (320, 192), weather: str | None = None
) -> Dataset:
    """Draw `count` scenes into `folder` as a COCO data set, and give it as any reader would find it."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    samples = []
    for index in range(count):
        image, boxes, labels = draw_scene(rng, size)
        path = folder / "images" / f"scene-{seed}-{index:04}.jpg"
        write_image(path, _in_weather(image, weather, rng) if weather else image)
        samples.append(Sample(path, size, boxes, labels))
    file = folder / "annotations.json"
    write_coco(file, Dataset(folder.name, "coco", CLASSES, tuple(samples), synthetic=True))
    return find_datasets(file)[0]


def write_demo_data(
    root: Path, train: int = 200, val: int = 24, test: int = 32, size: tuple[int, int] = (320, 192)
) -> None:
    """Write root/daytime-sunny/{train,val,test}, and `test` scenes in each of four target weathers."""
    for seed, (split, count) in enumerate({"train": train, "val": val, "test": test}.items()):
        write_scenes(root / "daytime-sunny" / split, count, seed, size)
    for seed, weather in enumerate(_WEATHERS, 3):
        write_scenes(root / weather, test, seed, size, weather)
