"""Finding input files, and preparing frames on the cores that the detector leaves idle."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import cv2

from godiff_edge.data.finder import walk

PathLike = str | os.PathLike[str]
T = TypeVar("T")
R = TypeVar("R")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(cv2.getNumberOfCPUs(), 8)  # Unlike Python's count, it respects a container's CPU quota.


def as_paths(given: PathLike | Iterable[PathLike]) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))


def files_under(root: Path) -> list[Path]:
    """Every file that is not hidden: a folder's own in order of name, then its subfolders'."""
    return [folder / name for folder, names in walk(root) for name in names if not (folder / name).is_dir()]


def map_ahead(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on threads, in order. Unlike `Executor.map`, it stays only a few items ahead of its caller."""
    with ThreadPoolExecutor(WORKERS) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
