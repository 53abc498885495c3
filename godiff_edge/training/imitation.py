"""Learning from the teacher: in any weather, the neck is to show what the teacher saw in the clean frame."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from godiff_edge.data.records import Sample
from godiff_edge.models.detector import Detector, Target
from godiff_edge.training.crops import Placement
from godiff_edge.training.mosaic import Corner, Size
from godiff_edge.training.teacher import CHANNELS

_STRIDE = 16

Tile = tuple[Corner, Sample, Placement]


class Lessons:
    """The teacher's stored features, cut and placed as the pixels of a canvas were."""

    def __init__(self, path: Path, samples: Sequence[Sample]) -> None:
        self.path, self.row_of = path, {sample.path: row for row, sample in enumerate(samples)}

    def on_canvas(self, canvas: Size, tiles: Sequence[Tile]) -> NDArray[np.float32]:
        """[rows, columns, CHANNELS]. Zeros, which teach nothing, where there is no taught frame."""
        stored = np.load(self.path, mmap_mode="r")  # Left open, it could not be deleted on NFS or Windows.
        lesson = np.zeros((canvas[1] // _STRIDE, canvas[0] // _STRIDE, CHANNELS), np.float32)
        for corner, sample, placement in tiles:
            if sample.path in self.row_of:
                features = stored[self.row_of[sample.path]]
                columns, across = _weights(0, corner, placement, lesson.shape[1], features.shape[1])
                rows, down = _weights(1, corner, placement, lesson.shape[0], features.shape[0])
                used = np.ix_(down.any(0), across.any(0))
                part = np.tensordot(down[:, used[0][:, 0]], features[used].astype(np.float32), 1)
                lesson[np.ix_(rows, columns)] = across[:, used[1][0]] @ part
        return lesson


def _weights(
    axis: int, corner: Corner, placement: Placement, cells: int, patches: int
) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Along one axis: the cells whose centres lie in the tile, and their linear weights [cells, patches]."""
    in_tile = ((np.arange(cells) + 0.5) * _STRIDE - corner[axis]) / placement.size[axis]
    inside = np.flatnonzero((in_tile >= 0) & (in_tile < 1))
    start, end = placement.window[axis::2][:: -1 if placement.flipped and axis == 0 else 1]
    positions = ((start + in_tile[inside] * (end - start)) * patches - 0.5).clip(0, patches - 1)
    return inside, np.maximum(1 - np.abs(positions[:, None] - np.arange(patches)), 0).astype(np.float32)


class Pupil(nn.Module):
    """An edge detector in training, with a head that maps its neck to the teacher's features."""

    def __init__(self, detector: Detector, weight: float) -> None:
        super().__init__()
        self.detector, self.weight = detector, weight
        self.head = nn.Linear(detector.get_parameter("neck.mix16.0.weight").shape[1], CHANNELS)

    def forward(self, images: Tensor, targets: list[Target], lessons: Tensor) -> dict[str, Tensor]:
        maps: list[Tensor] = []
        with self.detector.get_submodule("neck.mix16").register_forward_pre_hook(lambda _, x: maps.extend(x)):
            losses = self.detector(images, targets)
        with torch.autocast(images.device.type, enabled=False):
            shown = self.head(maps[0].float().permute(0, 2, 3, 1))
            return losses | {
                "teacher": self.weight * (1 - F.cosine_similarity(shown, lessons, dim=-1)).mean()
            }
