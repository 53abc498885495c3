"""Decoded frames, kept in memory. A tile needs a small part of a frame, and decoding takes all of it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from torch.utils.data import get_worker_info

from godiff_edge.data.images import read_sample
from godiff_edge.data.records import Image, Sample
from godiff_edge.errors import UserError

MOST_BYTES = 1536 * 2**20  # For all the loader processes of one training process.


class FrameCache:
    """Keeps the first frames asked for: mostly those with rare classes, which come most often."""

    def __init__(self) -> None:
        self.frames: dict[tuple[Path, tuple[int, int] | None], Image] = {}
        self.bytes = 0

    def read(self, sample: Sample) -> Image:
        key = sample.path, sample.size
        if key in self.frames and not sample.fault:
            return self.frames[key]
        frame, worker = read_sample(sample), get_worker_info()
        if self.bytes + frame.nbytes <= MOST_BYTES / (worker.num_workers if worker else 1):
            frame.flags.writeable = False
            self.frames[key] = frame
            self.bytes += frame.nbytes
        return frame

    def fill(self, samples: Iterable[Sample]) -> None:
        """Read frames until one no longer fits."""
        for sample in samples:
            with suppress(UserError):  # The batch that draws it will name it.
                if self.read(sample).flags.writeable:
                    return
