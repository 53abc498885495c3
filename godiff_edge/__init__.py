"""Detectors trained on daytime images that also work at night, in rain and in fog."""

from importlib import import_module
from typing import Any

from godiff_edge.errors import UserError

# Resolved on first use, so that `--help` loads neither NumPy nor torch, and a board needs no torch.
_HOMES = {
    "load": "godiff_edge.loading",
    "predict": "godiff_edge.bench.predict",
    "corrupt": "godiff_edge.weather.corruptions",
}

__all__ = ["UserError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
