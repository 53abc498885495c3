"""Progress bars with the time left, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], label: str, unit: str = "image", **options: Any) -> "tqdm[T]":
    """Iterate under a bar. Short jobs show none, and a log file gets a line twice a minute."""
    seconds_between_updates = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        items,
        desc=label,
        unit=unit,
        mininterval=seconds_between_updates,
        maxinterval=60,
        delay=max(1, seconds_between_updates),
        dynamic_ncols=True,
        **options,
    )
