"""The domains that a bench scores, and which of them is the source."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from godiff_edge.bench.frames import files_under
from godiff_edge.bench.suite import Suite
from godiff_edge.data.discover import open_domains
from godiff_edge.data.finder import is_image
from godiff_edge.data.records import Dataset, Sample
from godiff_edge.errors import UserError, suggestion
from godiff_edge.files import hash_value
from godiff_edge.weather.names import WEATHERS

CLEAR_DAY = "daytime-sunny"
_LABEL_SUFFIXES = {".json", ".xml", ".txt", ".yaml", ".yml"}


def open_scored_domains(root: Path, suite: Suite) -> dict[str, Dataset]:
    """The suite's domains, or all that `root` has, the source first. Every listed frame must be usable."""
    try:
        found = open_domains(root)
    except UserError:
        if not (found := _unlabelled(root)):
            raise
    for name in [*suite.domains, *filter(None, [suite.source])]:
        require_domain(name, found, f"{root} lacks")
    order = [suite.source, CLEAR_DAY, *WEATHERS]
    usual = sorted(found, key=lambda name: order.index(name) if name in order else len(order))
    domains = {name: found[name] for name in suite.domains or usual}
    for name, dataset in domains.items():
        count = len(dataset.samples)
        if not count:
            raise UserError(f"{name} in {root} has no frames.")
        if (wanted := suite.domains.get(name)) and wanted != count:
            raise UserError(
                f"The suite is for {wanted:,} frames of {name}, and {root} has {count:,}. "
                "Check the copy with 'godiff-edge data', or use a suite of your own."
            )
        if faults := [sample.fault for sample in dataset.samples if sample.fault]:
            raise UserError(
                f"{len(faults):,} of the {count:,} frames of {name} cannot be scored. The first: {faults[0]}"
            )
    return domains


def require_domain(name: str, domains: Collection[str], lack: str) -> None:
    if name not in domains:
        raise UserError(f"The suite names the domain '{name}', which {lack}. {suggestion(name, domains)}")


def source_domain(trained_on: str | None, domains: Collection[str], suite: Suite) -> str | None:
    """The domain that is no test of robustness for this model, if it is among those scored."""
    if suite.source or trained_on in domains:
        return suite.source or trained_on
    # The training set's name says nothing of its weather, so the usual one is assumed.
    return CLEAR_DAY if CLEAR_DAY in domains and trained_on not in WEATHERS else None


def data_hash(domain: str, dataset: Dataset) -> str:
    return hash_value([domain, dataset.fingerprint()])  # The name seeds the resamples.


def _unlabelled(root: Path) -> dict[str, Dataset]:
    """Bare images, a domain for each folder in `root`. Nothing where some file might be broken labels."""
    files = list(files_under(root)) if root.is_dir() else [root] * root.is_file()
    if any(file.suffix.lower() in _LABEL_SUFFIXES for file in files):
        return {}
    no_boxes, no_labels = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)
    groups: dict[Path, list[Sample]] = {}
    for file in files:
        if is_image(file.name):
            steps = file.relative_to(root).parts
            folder = root / steps[0] if len(steps) > 1 else root
            groups.setdefault(folder, []).append(Sample(file, None, no_boxes, no_labels))
    return {
        folder.resolve().name: Dataset(folder.resolve().name, "images", (), tuple(samples), (folder,))
        for folder, samples in groups.items()
    }
