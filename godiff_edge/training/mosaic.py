"""A canvas of tiles, each just large enough for one object and its surroundings.

Most of a street frame is road and sky. For the same arithmetic, tiles show far more objects.
"""

from collections.abc import Sequence

import numpy as np

from godiff_edge.data.letterbox import PAD_VALUE
from godiff_edge.training.crops import Crop

Size = tuple[int, int]  # Pixels across, then down.
Corner = tuple[int, int]


class Layout:
    """Hands out tiles until the canvas is full. Each tile leaves a space to its right and one below it."""

    def __init__(self, canvas: Size, least_side: int) -> None:
        self.least_side = least_side
        self.spaces: list[tuple[Corner, Size]] = [((0, 0), canvas)]

    @property
    def room(self) -> Size:
        """The largest that the next tile can be."""
        return self.spaces[-1][1]

    def size_for(self, wanted: Sequence[float]) -> Size:
        """The next tile grows to the edge of its space, rather than leave a sliver."""
        width, height = (
            int(side) if side + self.least_side <= room else room
            for side, room in zip(wanted, self.room, strict=True)
        )
        return width, height

    def take(self, size: Size) -> Corner:
        (left, top), (width, height) = self.spaces.pop()
        right = (left + size[0], top), (width - size[0], height)
        below = (left, top + size[1]), (size[0], height - size[1])
        self.spaces += [space for space in (right, below) if min(space[1]) > 0]
        return left, top


def assemble(tiles: Sequence[tuple[Corner, Crop]]) -> Crop:
    """One crop that reaches as far as its tiles do."""
    if len(tiles) == 1:
        return tiles[0][1]
    height, width = np.max([np.add(corner[::-1], crop.image.shape[:2]) for corner, crop in tiles], axis=0)
    image = np.full((height, width, 3), PAD_VALUE, np.uint8)
    masks = []
    for (left, top), crop in tiles:
        bottom, right = top + crop.image.shape[0], left + crop.image.shape[1]
        image[top:bottom, left:right] = crop.image
        if crop.masks is not None:
            masks.append(np.pad(crop.masks, ((0, 0), (top, height - bottom), (left, width - right))))
    shifted = [(np.array(corner * 2, np.float32), crop) for corner, crop in tiles]
    return Crop(
        image,
        np.concatenate([crop.boxes + shift for shift, crop in shifted]),
        np.concatenate([crop.labels for _, crop in tiles]),
        np.concatenate([crop.ignored + shift for shift, crop in shifted]),
        np.concatenate(masks) if masks else None,
    )
