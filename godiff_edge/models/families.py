"""From a recipe's `model` section to a detector."""

from collections.abc import Sequence
from typing import Any

from godiff_edge.models.detector import Detector
from godiff_edge.models.specs import ModelSpec


def build_detector(
    spec: ModelSpec, classes: Sequence[str], architecture: dict[str, Any] | None = None
) -> Detector:
    """A detector to train or, given a stored `architecture`, an empty one to load weights into."""
    from godiff_edge.models.edge import EdgeDetector

    return EdgeDetector(spec, len(classes), pretrained=spec.pretrained and architecture is None)
