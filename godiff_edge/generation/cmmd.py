"""CMMD: the maximum mean discrepancy of two sets of images, in CLIP's space (Jayasumana et al., 2024)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from more_itertools import chunked
from torch import Tensor

from godiff_edge.data.images import read_image
from godiff_edge.generation.encoders import ImageEncoder
from godiff_edge.generation.frames import spread
from godiff_edge.generation.loading import choose_device
from godiff_edge.generation.recipe import Encoder
from godiff_edge.progress import progress

_GAMMA = 1 / (2 * 10**2)
_SCALE = 1000
_ROWS = 1024


def rbf(cosines: Tensor, gamma: float) -> Tensor:
    """exp(-gamma |a - b|^2), for unit vectors with these cosines."""
    return torch.exp(-gamma * (2 - 2 * cosines.double()))


def cmmd(first: Tensor, second: Tensor) -> float:
    """Of two sets of unit vectors. Like the published code, this is the biased estimate."""

    def mean_kernel(a: Tensor, b: Tensor) -> float:
        b = b.double()
        return sum(rbf(rows.double() @ b.T, _GAMMA).sum().item() for rows in a.split(_ROWS)) / len(a) / len(b)

    return _SCALE * (mean_kernel(first, first) + mean_kernel(second, second) - 2 * mean_kernel(first, second))


def compare_images(
    sets: Mapping[str, Sequence[Path]], real: Mapping[str, Sequence[Path]], spec: Encoder, images: int
) -> tuple[dict[str, dict[str, float]], int]:
    """The CMMD of each set to each real one, and how many images were taken from each.

    The bias falls as 1/n, so figures compare only at one n: that of the smallest set, or `images`.
    """
    count = min(images, *map(len, sets.values()), *map(len, real.values()))
    encoder = ImageEncoder(spec, choose_device(), torch.float32, "--model FOLDER")

    def embed(name: str, paths: Sequence[Path]) -> Tensor:
        batches = progress(list(chunked(spread(paths, count, seed=0), 32)), name, unit="batch")
        return torch.cat([encoder.embed([encoder.centre_square(read_image(p)) for p in b]) for b in batches])

    references = {name: embed(name, paths) for name, paths in real.items()}
    table = {}
    for name, paths in sets.items():
        vectors = embed(name, paths)
        table[name] = {other: cmmd(vectors, reference) for other, reference in references.items()}
    return table, count
