"""Where a training crop lies in its frame, and what it shows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.letterbox import fitted_size, resize
from godiff_edge.data.masks import rasterise
from godiff_edge.data.records import Boxes, Image, Labels, Sample
from godiff_edge.weather.scene import Window

_LEAST_SIDE = 1.5  # Pixels in the crop.
_LEAST_VISIBLE = 0.3  # Of a box's area. What is left of a box below either limit becomes an ignored region.


@dataclass(frozen=True)
class Placement:
    window: Window  # In fractions, so that it also fits a generated frame of another size.
    size: tuple[int, int]  # The crop's width and height; less than the canvas where the frame ends first.
    flipped: bool


@dataclass(frozen=True)
class Crop:
    image: Image
    boxes: Boxes
    labels: Labels
    ignored: Boxes
    masks: NDArray[np.uint8] | None  # [n, height, width]


def place(
    frame: tuple[int, int],
    input_size: tuple[int, int],
    canvas: tuple[int, int],
    zoom: float | NDArray[np.float64],
    focus: Boxes | None,
    flipped: bool,
    rng: np.random.Generator,
) -> Placement:
    """A window of whole pixels that fills `canvas` at `zoom` times the scale of inference.

    It holds all of the box `focus` where that fits, and otherwise lies inside it.
    `zoom` may be a pair: across, then down.
    """
    limits = np.array(frame)
    scale = zoom * np.array(fitted_size(frame, input_size)) / limits
    extent = np.clip(np.round(canvas / scale), 1, limits)
    ends = np.array([(0, 0), limits - extent] if focus is None else [focus[:2], focus[2:] - extent])
    low, high = np.clip(np.sort(ends, axis=0), 0, limits - extent)
    corner = np.round(rng.uniform(low, high))
    width, height = np.where(extent < limits, canvas, np.clip(np.round(extent * scale), 1, canvas))
    left, top, right, bottom = np.concatenate([corner / limits, (corner + extent) / limits])
    return Placement((left, top, right, bottom), (int(width), int(height)), flipped)


def cut(
    frame: Image,
    sample: Sample,
    placement: Placement,
    with_masks: bool,
    canvas: tuple[int, int] | None = None,
) -> Crop:
    """`canvas` is the size of the mosaic, where the crop is only a tile of one."""
    height, width = frame.shape[:2]
    left, top, right, bottom = np.round(np.array(placement.window) * (width, height, width, height)).astype(
        int
    )
    left, top = min(left, width - 1), min(top, height - 1)
    right, bottom = max(right, left + 1), max(bottom, top + 1)

    def pixels(whole: NDArray[np.uint8]) -> NDArray[np.uint8]:
        part = resize(whole[top:bottom, left:right], *placement.size)
        return np.ascontiguousarray(part[:, ::-1] if placement.flipped else part)

    scale = np.array(placement.size) / (right - left, bottom - top)
    whole = (np.concatenate([sample.boxes, sample.ignored.boxes]).reshape(-1, 2, 2) - (left, top)) * scale
    if placement.flipped:
        whole[..., 0] = placement.size[0] - whole[:, ::-1, 0]
    visible = np.clip(whole, 0, placement.size)
    sides, whole_sides = visible[:, 1] - visible[:, 0], whole[:, 1] - whole[:, 0]
    # An object that fills much of the canvas is recognisable, however much of it lies outside.
    enough = sides.prod(1) >= _LEAST_VISIBLE * np.minimum(
        whole_sides.prod(1), np.prod(canvas or placement.size)
    )
    kept = enough & (sides >= _LEAST_SIDE).all(1) & (np.arange(len(whole)) < len(sample.boxes))
    boxes = visible.reshape(-1, 4).astype(np.float32)

    masks = None
    if with_masks:
        masks = np.zeros((kept.sum(), placement.size[1], placement.size[0]), np.uint8)
        for row, index in enumerate(np.flatnonzero(kept)):
            # A mask head takes an empty mask to mean that the object has none.
            if sample.masks is not None and sample.masks[index] is not None:
                masks[row] = pixels(rasterise(sample.masks[index], width, height))
    labels = sample.labels[kept[: len(sample.labels)]]
    return Crop(pixels(frame), boxes[kept], labels, boxes[~kept & (sides > 0).all(1)], masks)
