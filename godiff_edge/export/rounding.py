"""Rounding a layer's weights to 8 bits, so that the errors cancel where they would add up.

After a ReLU the inputs are positive and alike from pixel to pixel, so it is the sum of a kernel's errors that
reaches the output. That sum is kept within half a step, and what is left of it on average goes into the bias.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# An x86 CPU without VNNI adds two neighbouring products in 16 bits, and saturates unless the two weights sum
# to 128 or less. Rounding may add 2 to that, and so may the zero point for AMX.
_PAIR_LIMIT = 124


@dataclass(frozen=True, eq=False)
class Rounded:
    levels: NDArray[np.int8]  # -127..127, in the weight's shape.
    scales: Floats  # Per output channel.
    bias: Floats | None


def round_weights(
    weight: Floats, bias: Floats | None, input_means: Floats | None, input_scale: float, for_cpu: bool
) -> Rounded:
    """`weight` is [outputs, inputs per group, ...], and `input_means` has one value per input channel."""
    kernels = weight.reshape(*weight.shape[:2], -1)
    scales = np.maximum(np.abs(kernels).max((1, 2)) / 127, 1e-12)
    if for_cpu:
        scales = np.maximum(scales, _largest_pair(kernels) / _PAIR_LIMIT)
    if bias is not None:  # A channel whose weights have all but died must not overflow an int32 bias.
        scales = np.maximum(scales, np.abs(bias) / input_scale / 2**29)
    exact = kernels / scales[:, None, None]
    levels = np.rint(exact)
    if kernels.shape[2] > 1:
        # Round the other way those that were nearest to going that way.
        excess = np.rint((exact - levels).sum(2, keepdims=True))
        direction = np.sign(excess)
        ranks = ((levels - exact) * direction).argsort(2).argsort(2)
        levels = (levels + direction * (ranks < np.abs(excess))).clip(-127, 127)
    if bias is not None and input_means is not None:
        bias = bias + scales * ((exact - levels).sum(2) * per_weight(input_means, weight)).sum(1)
    return Rounded(levels.astype(np.int8).reshape(weight.shape), scales, bias)


def _largest_pair(kernels: Floats) -> Floats:
    """Per output channel: the largest sum of two weights that a channels-last dot product takes together."""
    rows = kernels.swapaxes(1, 2).reshape(len(kernels), -1)
    return np.abs(np.add.reduceat(rows, np.arange(0, rows.shape[1], 2), axis=1)).max(1)


def per_weight(values: Floats, weight: Floats) -> Floats:
    """[outputs, inputs per group]: of a value per input channel, the one that each kernel meets."""
    by_group = values.reshape(-1, weight.shape[1])
    return by_group.repeat(len(weight) // len(by_group), 0)
