"""From a recipe's `model` section to a detector."""

from collections.abc import Sequence
from typing import Any

from godiff_edge.models.detector import Detector
from godiff_edge.models.specs import ModelSpec, RCNNSpec, TransformerSpec


def build_detector(
    spec: ModelSpec, classes: Sequence[str], architecture: dict[str, Any] | None = None
) -> Detector:
    """A detector to train or, given a stored `architecture`, an empty one to load weights into."""
    pretrained = spec.pretrained and architecture is None
    # Imported on demand, since each family's library takes seconds to load.
    if isinstance(spec, TransformerSpec):
        from godiff_edge.models.transformer import TransformerDetector

        return TransformerDetector(spec, classes, architecture)
    if isinstance(spec, RCNNSpec):
        from godiff_edge.models.rcnn import RCNN

        return RCNN(spec, len(classes), pretrained)
    from godiff_edge.models.edge import EdgeDetector

    return EdgeDetector(spec, len(classes), pretrained)
