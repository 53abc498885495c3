"""Instance masks, which stay in COCO's forms until somebody needs their pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from godiff_edge.errors import UserError


def encode_patch(patch: NDArray[np.bool_], left: int, top: int, width: int, height: int) -> dict[str, Any]:
    """The COCO RLE of a frame that is empty but for `patch`, without making the frame."""
    columns = np.pad(patch[: max(0, height - top), : max(0, width - left)].T, ((0, 0), (1, 1)))
    x, y = np.nonzero(columns[:, 1:] != columns[:, :-1])
    changes = (x + left) * height + y + top  # COCO counts down each column in turn.
    return {"size": [height, width], "counts": np.diff(changes, prepend=0, append=width * height).tolist()}


def rasterise(mask: Any, width: int, height: int) -> NDArray[np.uint8]:
    """COCO polygons or an RLE as [height, width] of 0 and 1, by COCO's own rule. None is an empty mask."""
    from faster_coco_eval.core import mask as rle  # Slow to import, and most jobs have no masks.

    try:
        if isinstance(mask, dict):
            if list(mask["size"]) != [height, width]:
                raise ValueError(f"its size is {mask['size']}, and its image's is {[height, width]}")
            encoded = rle.frPyObjects(mask, height, width) if isinstance(mask["counts"], list) else mask
        elif polygons := [[float(value) for value in points] for points in mask or () if len(points) >= 6]:
            # COCO's code walks along each edge, pixel by pixel, however far it goes.
            if not all(abs(value) < 10 * max(width, height) for points in polygons for value in points):
                raise ValueError("a point lies far outside the image")
            encoded = rle.merge(rle.frPyObjects(polygons, height, width))
        else:
            return np.zeros((height, width), np.uint8)
        return np.ascontiguousarray(rle.decode(encoded), np.uint8).reshape(height, width)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"A mask is neither COCO polygons nor a COCO RLE that fits: {error}") from None
