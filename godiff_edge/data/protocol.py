"""The paper's protocol: its domains and classes in raw BDD100K, and the counts of its own data set."""

import logging
from collections import Counter, defaultdict
from dataclasses import replace

from godiff_edge.data.naming import OTHER_DOMAIN, PAPER_DOMAINS
from godiff_edge.data.records import Dataset, Sample

logger = logging.getLogger(__name__)

DWD_CLASSES = ("bus", "bike", "car", "motor", "person", "rider", "truck")
_RENAMED_IN_2020 = {"pedestrian": "person", "bicycle": "bike", "motorcycle": "motor"}
BDD_CLASSES = {*DWD_CLASSES, *_RENAMED_IN_2020, "train", "traffic light", "traffic sign"}

# Per list: its images, and its boxes in the order of DWD_CLASSES as the README of OA-DG gives them.
_DWD_COUNTS = {
    ("daytime-sunny", "train"): (19_395, ()),
    ("daytime-sunny", "test"): (8_313, (1738, 1046, 95339, 537, 12309, 787, 5029)),
    ("night-sunny", "train"): (26_158, (2012, 1410, 241616, 665, 17566, 841, 4853)),
    ("dusk-rainy", "train"): (3_501, (820, 322, 34240, 110, 5144, 169, 2235)),
    ("night-rainy", "train"): (2_494, (248, 121, 21655, 49, 1532, 71, 499)),
    ("daytime-foggy", "train"): (3_775, (554, 4920, 33392, 911, 21530, 2363, 736)),
}


def differences_from_dwd(dataset: Dataset, boxes: dict[str, int]) -> list[str] | None:
    """How a set differs from its namesake in the Diverse Weather Dataset. None if it has none."""
    counts = _DWD_COUNTS.get((dataset.domain, dataset.split or ""))
    if counts is None or dataset.format != "voc":
        return None
    expected = {"images": counts[0], **dict(zip(DWD_CLASSES, counts[1], strict=False))}
    expected |= {name: 0 for name in boxes if name not in DWD_CLASSES}
    found = boxes | {"images": len(dataset.samples)}
    return [
        f"{name} {found.get(name, 0):,}, not {count:,}"
        for name, count in expected.items()
        if found.get(name, 0) != count
    ]


def domains_by_attributes(dataset: Dataset) -> dict[str, Dataset]:
    """Divide a set by its frames' own weather. It stays whole if its folder names one, or no frame does."""
    groups: dict[str, list[Sample]] = defaultdict(list)
    for sample in dataset.samples:
        groups[sample.weather or OTHER_DOMAIN].append(sample)
    if dataset.weather or set(groups) <= {OTHER_DOMAIN}:
        return {dataset.domain: dataset}
    raw_bdd = dataset.format == "bdd100k" and set(dataset.classes) <= BDD_CLASSES
    raw_bdd = raw_bdd and any(domain in groups for domain in PAPER_DOMAINS)
    if raw_bdd:
        outside = Counter({name: len(groups.pop(name)) for name in list(groups) if name not in PAPER_DOMAINS})
        counts = ", ".join(f"{name} {count:,}" for name, count in outside.most_common()) or "none"
        logger.info(
            "%s: BDD100K by the paper's 5 weathers and 7 classes. Frames in other weather: %s.",
            dataset.name,
            counts,
        )
    suffix = f"/{dataset.split}" if dataset.split else ""
    domains = {
        name: replace(dataset, name=name + suffix, weather=name, samples=tuple(groups[name]))
        for name in sorted(groups)
    }
    return {name: _with_dwd_classes(domain) for name, domain in domains.items()} if raw_bdd else domains


def _with_dwd_classes(dataset: Dataset) -> Dataset:
    return dataset.relabelled([_RENAMED_IN_2020.get(name, name) for name in dataset.classes], DWD_CLASSES)
