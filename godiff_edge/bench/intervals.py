"""Bootstrap intervals: how far a score would move on another draw of frames from the same weather."""

import base64
import zlib

import numpy as np
from numpy.typing import NDArray

from godiff_edge.bench.report import Interval
from godiff_edge.data.matching import Flags, Indices
from godiff_edge.data.scoring import Ranking
from godiff_edge.errors import UserError

RESAMPLES = 1000
MAX_CUTS = 256

Resamples = NDArray[np.float32]  # [RESAMPLES]


class Bootstrap:
    """Resamples of one domain's frames: the same for every model, on every machine."""

    def __init__(self, domain: str, frame_count: int) -> None:
        # Unlike Generator, RandomState promises the same numbers in every version of NumPy.
        random = np.random.RandomState(zlib.crc32(domain.encode(errors="replace")))
        self.weights = np.empty((RESAMPLES, frame_count), np.float32)  # How often each frame is drawn.
        for rows in np.split(self.weights, 20):
            draws = random.randint(frame_count, size=rows.shape, dtype=np.int32)
            draws += np.arange(len(rows), dtype=np.int32)[:, None] * frame_count
            rows[:] = np.bincount(draws.ravel(), minlength=rows.size).reshape(rows.shape)

    def ap(self, ranking: Ranking, recalls: NDArray[np.float64]) -> Resamples:
        """AP at evenly spaced `recalls` in each resample; NaN where it drew none of the class's objects.

        Resampling reweights frames and leaves the ranking alone. So the hits and false alarms above each cut
        of the ranking are counted once per frame, and one matrix product gives them for every resample.
        """
        objects = self.weights @ np.bincount(ranking.object_frames, minlength=self._frames).astype(np.float32)
        cuts, is_gap = _cuts(ranking)
        values = np.zeros(len(objects), np.float32)
        if len(cuts):
            hits = self._count_above(cuts, ranking.frames, ranking.hits)  # [cuts, resamples]
            best = hits / np.maximum(hits + self._count_above(cuts, ranking.frames, ranking.false_alarms), 1)
            for row in range(len(best) - 2, -1, -1):  # Quicker than maximum.accumulate along this axis.
                np.maximum(best[row], best[row + 1], out=best[row])
            recall = hits * (len(recalls) - 1) / np.maximum(objects, 1)  # In steps of `recalls`.
            reached = np.floor(recall)
            gained = np.diff(reached, axis=0, prepend=np.float32(-1))
            values = np.einsum("cr,cr->r", best, gained)
            if is_gap.any():  # Across the peaks that were left out, precision is taken to fall in a line.
                slope = np.diff(best, axis=0) / np.maximum(np.diff(recall, axis=0), 1e-6)
                back = (recall - reached + (gained - 1) / 2)[1:]  # From a cut to the middle of its points.
                values -= is_gap[1:].astype(np.float32) @ (slope * back * gained[1:])
        return np.where(objects > 0, values * (100 / len(recalls)), np.nan).astype(np.float32)

    @property
    def _frames(self) -> int:
        return self.weights.shape[1]

    def _count_above(self, cuts: Indices, frames: Indices, flags: Flags) -> NDArray[np.float32]:
        rows = np.flatnonzero(flags[: cuts[-1] + 1])
        cells = np.searchsorted(cuts, rows) * self._frames + frames[rows]
        between = np.bincount(cells, minlength=len(cuts) * self._frames).reshape(len(cuts), -1)
        return between.cumsum(axis=0, dtype=np.float32) @ self.weights.T


def _cuts(ranking: Ranking) -> tuple[Indices, Flags]:
    """The ranks at which precision can peak: each last hit before a false alarm.

    Many are thinned to MAX_CUTS, and the flags say before which cuts some were left out.
    """
    hits = np.flatnonzero(ranking.hits)
    false_above = np.searchsorted(np.flatnonzero(ranking.false_alarms), hits)
    peaks = hits[np.diff(false_above, append=-1) != 0]
    kept = np.arange(len(peaks))
    if len(peaks) > MAX_CUTS:
        top = MAX_CUTS // 8  # Precision at recall 0 is decided by the first few.
        evenly = hits[np.linspace(0, len(hits) - 1, MAX_CUTS - top).astype(int)]
        kept = np.union1d(kept[:top], np.searchsorted(peaks, evenly))
    return peaks[kept], np.diff(kept, prepend=-1) > 1


def mean_over_classes(resamples: list[Resamples]) -> Resamples:
    """Over the classes that each resample has, as mAP itself is."""
    drawn = np.isfinite(resamples).sum(axis=0)
    return (np.nansum(resamples, axis=0) / np.where(drawn, drawn, np.nan)).astype(np.float32)


def interval(value: float, resamples: Resamples, least: float = 0) -> Interval:
    """The resamples' middle 95%, moved so that their mean is `value`.

    AP takes the best precision beyond each recall, and a resample's repeated frames make that luckier: with
    thin classes by about a point, which does not average out in mPC.
    """
    drawn = resamples[np.isfinite(resamples)].astype(np.float64)
    low, high = np.clip(np.percentile(drawn, [2.5, 97.5]) - drawn.mean() + value, least, 100)
    return float(low), float(high)


def pack(resamples: Resamples) -> str:
    return base64.b64encode(resamples.astype("<f4").tobytes()).decode()


def unpack(packed: str) -> Resamples:
    try:
        return np.frombuffer(base64.b64decode(packed), "<f4").reshape(RESAMPLES)
    except ValueError:
        raise UserError("An earlier report was altered: its resamples are damaged. Bench again.") from None
