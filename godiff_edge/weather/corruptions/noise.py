"""Sensor noise.

Each value's outcome depends on that value and on chance alone. So a table of equally likely outcomes
per value replaces the arithmetic, and a noisy image costs one look-up per value.
"""

from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from godiff_edge.data.records import Image
from godiff_edge.weather.corruptions.pixels import random_words, strips

_BITS = 12
_OUTCOMES = 1 << _BITS
_QUANTILES = (np.arange(_OUTCOMES) + 0.5) / _OUTCOMES
_VALUES = np.arange(256)[:, None]


def gaussian_noise(image: Image, level: int, rng: np.random.Generator) -> Image:
    return _draw(image, _table(_gaussian, (0.08, 0.12, 0.18, 0.26, 0.38)[level]), rng)


def shot_noise(image: Image, level: int, rng: np.random.Generator) -> Image:
    return _draw(image, _table(_poisson, (60, 25, 12, 5, 3)[level]), rng)


def impulse_noise(image: Image, level: int, rng: np.random.Generator) -> Image:
    return _draw(image, _table(_salt_and_pepper, (0.03, 0.06, 0.09, 0.17, 0.27)[level]), rng)


def _gaussian(deviation: float) -> NDArray[np.floating]:
    return _VALUES + np.vectorize(NormalDist(0, 255 * deviation).inv_cdf)(_QUANTILES)


def _poisson(photons_at_white: float) -> NDArray[np.floating]:
    expected = _VALUES / 255 * photons_at_white
    # P(k) = P(k - 1) * expected / k. Counts past white are all white, so the sum stops there.
    factors = np.hstack([np.exp(-expected), expected / np.arange(1, photons_at_white)])
    cumulative = factors.cumprod(axis=1).cumsum(axis=1)
    return np.array([np.searchsorted(row, _QUANTILES) for row in cumulative]) / photons_at_white * 255


def _salt_and_pepper(share: float) -> NDArray[np.floating]:
    return np.select([share / 2 > _QUANTILES, share > _QUANTILES], [0.0, 255.0], _VALUES)


@cache
def _table(outcomes: Callable[[float], NDArray[np.floating]], strength: float) -> NDArray[np.uint8]:
    """[256 values, _OUTCOMES]"""
    return outcomes(strength).clip(0, 255).astype(np.uint8)


def _draw(image: Image, table: NDArray[np.uint8], rng: np.random.Generator) -> Image:
    noisy = np.empty_like(image)
    for rows in strips(image, 1 << 15):
        places = image[rows].astype(np.int32)
        places <<= _BITS
        places |= random_words(rng, places.shape) >> (16 - _BITS)
        table.take(places, out=noisy[rows], mode="wrap")  # Nothing wraps; the default mode copies.
    return noisy
