"""The domains that a bench scores, and which of them is the source."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np

from godiff_edge.bench.frames import files_under
from godiff_edge.bench.suite import Suite
from godiff_edge.data.discover import NoAnnotations, open_domains
from godiff_edge.data.finder import is_image, names_in
from godiff_edge.data.naming import PAPER_DOMAINS, SOURCE_DOMAIN, weather_of
from godiff_edge.data.records import Dataset, Sample, readable
from godiff_edge.errors import UserError, suggestion
from godiff_edge.files import hash_value

_LABEL_SUFFIXES = {".json", ".xml", ".txt", ".yaml", ".yml"}


def open_scored_domains(root: Path, suite: Suite) -> dict[str, Dataset]:
    """The suite's domains, or else all that `root` has, the source first."""
    weathers = {
        root / name: weather
        for name in names_in(root)
        if (weather := weather_of([name])) and not (root / name).is_file()
    }
    try:
        found = open_domains(root)
    except NoAnnotations:
        if not (whole := _bare_images(readable(root.resolve().name), root)):
            raise
        found = {} if weathers else whole
    used = {folder for dataset in found.values() for folder in dataset.folders}
    for folder, weather in weathers.items():
        place = Path(os.path.abspath(folder))  # noqa: PTH100 - As the sets name theirs: links are kept.
        if weather in found or any(other.is_relative_to(place) for other in used):
            continue
        found |= _bare_images(weather, folder)
        if weather not in found and not suite.domains:  # mPC would quietly be over the other weathers.
            raise UserError(
                f"{folder} is named for a weather, but holds neither annotations that can be read nor bare "
                "images. To score without it, put a dot before its name or list the domains in a suite."
            )

    for name in [*suite.domains, *filter(None, [suite.source])]:
        require_domain(name, found, f"{root} lacks")
    order = [suite.source, *PAPER_DOMAINS]
    usual = sorted(found, key=lambda name: (order.index(name) if name in order else len(order), name))
    for name, wanted in suite.domains.items():
        if wanted not in (None, count := len(found[name].samples)):
            raise UserError(
                f"The suite is for {wanted:,} frames of {name}, and {root} has {count:,}. "
                "Check the copy with 'godiff-edge data', or use a suite of your own."
            )
    return {name: found[name] for name in suite.domains or usual}


def require_domain(name: str, domains: Collection[str], lack: str) -> None:
    if name not in domains:
        raise UserError(f"The suite names the domain '{name}', which {lack}. {suggestion(name, domains)}")


def source_domain(trained_on: str | None, domains: Collection[str], suite: Suite) -> str | None:
    """The domain that is no test of robustness for this model, if it is among those scored."""
    if suite.source or trained_on in domains:
        return suite.source or trained_on
    # Where the training set's name says nothing of its weather, the usual one is assumed.
    return SOURCE_DOMAIN if SOURCE_DOMAIN in domains and not weather_of([trained_on or ""]) else None


def data_hash(domain: str, dataset: Dataset) -> str:
    return hash_value([domain, dataset.fingerprint()])  # The name seeds the resamples.


def labels_hash(domain: str, dataset: Dataset) -> str:
    own = tuple(sorted(dataset.classes[label] for label in dataset.labelled))
    return data_hash(domain, dataset.relabelled(dataset.classes, own))


def _bare_images(name: str, folder: Path) -> dict[str, Dataset]:
    """A domain without labels; but nothing where some file might be labels that could not be read."""
    files = files_under(folder) if folder.is_dir() else [folder] * folder.is_file()
    no_boxes, no_labels = np.zeros((0, 4), np.float32), np.zeros(0, np.int64)
    samples = tuple(Sample(file, None, no_boxes, no_labels) for file in files if is_image(file.name))
    if not samples or any(file.suffix.lower() in _LABEL_SUFFIXES for file in files):
        return {}
    return {name: Dataset(name, "images", (), samples, (folder,))}
