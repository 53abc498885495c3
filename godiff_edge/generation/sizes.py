"""The size classes by which the filter is calibrated and retention is reported."""

import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.records import Boxes

SIZE_NAMES = ("under 12 px", "12 to 24 px", "24 to 48 px", "48 to 96 px", "96 px and more")
_EDGES = (12, 24, 48, 96)


def sides(boxes: Boxes) -> NDArray[np.float32]:
    """The side of a square with each box's area."""
    return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))


def size_classes(boxes: Boxes) -> NDArray[np.intp]:
    return np.digitize(sides(boxes), _EDGES)
