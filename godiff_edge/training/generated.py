"""Generated data: which image is a version of which training frame."""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from godiff_edge.data.records import Dataset, Sample
from godiff_edge.errors import UserError

logger = logging.getLogger(__name__)

_ADVICE = "--pseudo takes what `godiff-edge generate` made from the same --data."


def generated_versions(data: Dataset, pseudo: Sequence[Dataset]) -> dict[str, dict[str, list[Sample]]]:
    """By domain, then by the source frame's key."""
    sources = {data.key(sample): sample for sample in data.samples} if pseudo else {}
    versions: dict[str, dict[str, list[Sample]]] = defaultdict(dict)
    for domain in pseudo:
        if domain.classes != data.classes:
            raise UserError(
                f"The pseudo-target set {domain.name} has the classes {', '.join(domain.classes)}, "
                f"but the training data has {', '.join(data.classes)}. Generate it from the same data."
            )
        for sample in domain.samples:
            # This also keeps real target images, and frames made from another split, out of training.
            if sample.source not in sources:
                raise UserError(f"{sample.path} was not generated from a frame of {data.name}. {_ADVICE}")
            versions[domain.name].setdefault(sample.source, []).append(sample)
        if domain.generated_from and not _has_labels_of(domain, sources):
            raise UserError(f"{domain.name} has the file names of {data.name}, but other boxes. {_ADVICE}")
    if pseudo and not versions:
        raise UserError("The pseudo-target data holds no image.")
    for name, frames in versions.items():
        if len(frames) < len(sources) / 2:
            logger.warning(
                f"{name} has a version of only {len(frames):,} of the {len(sources):,} training frames. "
                "The others stand in for their own, so the method will do little."
            )
    return dict(versions)


def _has_labels_of(domain: Dataset, sources: dict[str, Sample]) -> bool:
    """Splits often number their files alike. The set's hash is no test: it changes with one mended label."""
    shared = [
        np.isclose(made.boxes[:, None], sources[made.source].boxes, atol=1).all(-1).any()
        for made in domain.samples
        if made.source and len(made.boxes)
    ]
    return bool(2 * np.count_nonzero(shared) >= len(shared))
