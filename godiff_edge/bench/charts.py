"""Geometry for report.html. Positions are percentages, so that charts stretch and their text does not."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

_HISTOGRAM_BINS = 60


@dataclass(frozen=True)
class Axis:
    ticks: list[float]  # The first and the last are its ends.
    logarithmic: bool = False

    def at(self, value: float) -> float:
        scale = math.log if self.logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(100 * min(max((scale(value) - low) / (high - low), 0), 1), 2)


def linear_axis(values: Iterable[float], from_zero: bool = True) -> Axis:
    """Three to six round ticks that take in all the values."""
    listed = [*values, *([0.0] if from_zero else [])]
    low, high = min(listed), max(listed)
    reach = round(high - low, 6) or 1  # Values that differ only by rounding would give equal ticks.
    power = 10 ** math.floor(math.log10(reach / 4.5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= reach / 4.5)
    first = math.floor(low / step)
    return Axis([round(n * step, 9) for n in range(first, max(math.ceil(high / step), first + 2) + 1)])


def latency_axis(values: Sequence[float]) -> Axis:
    """Logarithmic where the quickest model would otherwise sit on the edge."""
    if max(values) < 12 * min(values):
        return linear_axis(values)
    powers = range(math.floor(math.log10(min(values))), math.ceil(math.log10(max(values))) + 1)
    return Axis([10.0**power for power in powers], logarithmic=True)


def histogram_path(quantiles: Sequence[float], axis: Axis) -> str:
    """An SVG outline, in a box of 100 x 100, of the distribution that has these percentiles."""
    edges = np.linspace(axis.ticks[0], axis.ticks[-1], _HISTOGRAM_BINS + 1)
    shares = np.diff(np.interp(edges, quantiles, np.linspace(0, 1, len(quantiles))))
    # The square root keeps a thin tail in sight beside a sharp peak.
    tops = 100 - 100 * np.sqrt(shares / max(shares.max(), 1e-9))
    steps = (f"V{top:.0f}H{100 * n / _HISTOGRAM_BINS:.1f}" for n, top in enumerate(tops, 1))
    return f"M0 100{''.join(steps)}V100Z"


def curve_points(precisions: Sequence[float]) -> str:
    """SVG points of a precision-recall curve, which drops to the axis where the recall ends."""
    step = 100 / (len(precisions) - 1)
    points = [(n * step, value) for n, value in enumerate(precisions) if value > 0]
    if 0 < len(points) < len(precisions):
        points.append((points[-1][0], 0))
    return " ".join(f"{recall:g},{100 - precision:.1f}" for recall, precision in points)
