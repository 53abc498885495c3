"""Which data sets a path holds, and which of them a command means."""

import logging
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from godiff_edge.data import cityscapes, coco, cvat, kitti, scalabel, voc, yolo
from godiff_edge.data.finder import is_image, walk
from godiff_edge.data.naming import SOURCE_DOMAIN, describe, home_of, split_of
from godiff_edge.data.protocol import domains_by_attributes
from godiff_edge.data.records import Dataset, readable
from godiff_edge.data.source import Source
from godiff_edge.errors import UserError, suggestion
from godiff_edge.memory import collector_paused

logger = logging.getLogger(__name__)

_FORMATS = (coco, voc, yolo, scalabel, cityscapes, kitti, cvat)
_IMAGE_FOLDER = re.compile(r"images?(_2)?|imgs?|jpegimages|leftimg8bit|(train|val)20\d\d", re.IGNORECASE)
# The splits that may serve a role, best first. No role borrows another's split while there is a choice.
_SPLITS_OF_ROLE = {
    "train": ("train", "trainval", None),
    "val": ("val", None),
    "test": ("test", "val", None),
    "export": ("val", None, "trainval", "train"),  # It compares a bundle with its run, so seen frames serve.
}


class NoAnnotations(UserError):
    """A path without labels, as opposed to one whose labels can't be used."""


@dataclass(frozen=True)
class Found:
    """A set that a search has named, and that is read only if it is needed."""

    source: Source
    name: str
    domain: str
    split: str | None
    weather: str | None

    def read(self) -> Dataset:
        with collector_paused():  # A million new objects would be searched for cycles over and over.
            return replace(self.source.read(), name=self.name, split=self.split, weather=self.weather)


def find_datasets(path: Path | str) -> list[Dataset]:
    """Every set and split under `path`, as its files have it, with its problems."""
    return [found.read() for found in search(path)]


def open_dataset(path: Path | str, role: str) -> Dataset:
    """The one set that `path` means for a role in `_SPLITS_OF_ROLE`. Of several weathers, the sunny day."""
    if role not in _SPLITS_OF_ROLE:
        raise UserError(f"A data set has no role '{role}'. {suggestion(role, _SPLITS_OF_ROLE)}")
    found = search(path)
    sunny = [entry for entry in found if entry.domain == SOURCE_DOMAIN]
    if len(found) > 1 and sunny and not any(entry.split in _SPLITS_OF_ROLE[role] for entry in sunny):
        raise UserError(how_to_choose(found, path))
    dataset = _choose(sunny or found, role, path)
    domains = domains_by_attributes(dataset)
    chosen = domains.get(SOURCE_DOMAIN, dataset)
    if len(chosen.samples) < len(dataset.samples):
        counts = f"{len(chosen.samples):,} of the {len(dataset.samples):,} frames of {path}"
        if (untagged := sum(not sample.weather for sample in dataset.samples)) > len(chosen.samples):
            raise UserError(
                f"Only {counts} are tagged as {SOURCE_DOMAIN}, and {untagged:,} have no weather. Tag those "
                f"too or, to use every frame, put the set in a folder named {SOURCE_DOMAIN}."
            )
        logger.info("Using %s: %s.", chosen.name, counts)
    elif len(found) > 1:
        logger.info("Using %s of %s.", chosen.name, path)
    usable = _usable(chosen, path, may_skip=role == "train")
    _mention_problems(dataset, path)
    return usable


def open_domains(root: Path | str) -> dict[str, Dataset]:
    """Per weather domain, the split to score: test, else val, else the only one."""
    found = search(root)
    domains: dict[str, Dataset] = {}
    origins: dict[str, Found] = {}
    for name in dict.fromkeys(entry.domain for entry in found):
        candidates = [entry for entry in found if entry.domain == name]
        dataset = _choose(candidates, "test", root)
        entry = next(entry for entry in candidates if entry.name == dataset.name)
        parts = domains_by_attributes(replace(dataset, name=name))
        # Sets that share images, and aren't named for weathers, are one set in two formats.
        first_image = [] if entry.weather else [str(sample.path) for sample in dataset.samples[:1]]
        for key in [*parts, *first_image]:
            if origins.setdefault(key, entry) is not entry:
                raise UserError(how_to_choose([origins[key], entry], root))
        domains |= {domain: _usable(part, root, may_skip=False) for domain, part in parts.items()}
        _mention_problems(dataset, root)
    return domains


def search(path: Path | str) -> list[Found]:
    """Recognise and name the sets under `path`, from file names and the first bytes of a few files."""
    root = Path(os.path.abspath(path))  # noqa: PTH100 (A link keeps its own name, which may be a weather.)
    if not root.exists():
        raise UserError(f"{path} does not exist.")
    sources = _sources_of_file(root) if root.is_file() else _sources_under(root) or _sources_of_images(root)
    if not sources:
        raise NoAnnotations(
            f"{path} holds no annotations in a known format (COCO, Pascal VOC, YOLO, BDD100K, Cityscapes, "
            "KITTI or CVAT). Point at a data set's folder, unpacked, or at its annotation file."
        )
    found = []
    for source in sources:
        domain, split, weather = describe(source.path, root.parent if root.is_file() else root)
        if source.named_by and not weather:
            domain = describe(source.named_by.parent, root.parent if root.is_file() else root)[0]
        domain, split = readable(domain), source.split or split
        found.append(Found(source, f"{domain}/{split}" if split else domain, domain, split, weather))
    uses = Counter(entry.name for entry in found)
    return [
        replace(e, name=readable(f"{e.name} ({e.source.format}, {os.path.relpath(e.source.path, root)})"))
        if uses[e.name] > 1
        else e
        for e in found
    ]


def how_to_choose(rivals: Sequence[Found], path: Path | str) -> str:
    lines = []
    for entry in rivals:
        source = entry.source
        shared = any(other is not entry and other.source.path.is_relative_to(source.path) for other in rivals)
        handle = source.example if shared and source.example else source.path
        if any(
            other.source.path == source.path and other.source.named_by not in (None, source.named_by)
            for other in rivals
        ):
            handle = source.named_by or handle  # Two data.yaml files for the same folders.
        lines.append(
            f"\n  {shlex.quote(str(handle))}  ({', '.join(filter(None, [source.format, entry.split]))})"
        )
    return f"{path} holds more than one set that could be meant. To choose, give its path:{''.join(lines)}"


def _sources_in(folder: Path, names: list[str]) -> list[Source]:
    names = [name for name in names if not is_image(name)]
    return [source for format in _FORMATS for source in format.sources(folder, names)]


def _sources_under(root: Path) -> list[Source]:
    sources = [source for folder, names in walk(root) for source in _sources_in(folder, names)]
    # A folder of labels that data.yaml or a split's list draws on is not a further set.
    claims = {
        (source.format, claim)
        for source in sources
        for claim in source.claims
        if source.split or claim != source.path
    }
    return [
        source
        for source in sources
        if source.split
        or not any((source.format, path) in claims for path in (source.path, *source.path.parents))
    ]


def _sources_of_file(path: Path) -> list[Source]:
    if yolo.is_class_list(path.name):
        return [source for source in _sources_under(path.parent) if source.format == "yolo"]
    sources = _sources_in(path.parent, [path.name])
    if not sources and path.suffix.lower() == ".json":  # Reading it will say what it lacks.
        return [Source("coco", path, partial(coco.read_coco, path))]
    return sources


def _sources_of_images(folder: Path) -> list[Source]:
    """People also point at the images, as in `images/val`. Their labels are then further up."""
    top = next((step for step in (folder, *folder.parents[:2]) if _IMAGE_FOLDER.fullmatch(step.name)), None)
    sources, split = [], split_of(folder.name)
    for source in _sources_under(top.parent) if top else ():
        if split and top and (source.split or describe(source.path, top.parent)[1]) not in (split, None):
            continue
        try:
            dataset = source.read()
        except UserError:
            if top and home_of(source.path if source.path.is_dir() else source.path.parent) == home_of(
                top.parent
            ):
                raise
            continue  # Another set's trouble, such as a neighbour of ~/images.
        if dataset.image_root and dataset.image_root.is_relative_to(folder):
            sources.append(replace(source, read=partial(replace, dataset)))
    return sources


def _choose(found: list[Found], role: str, path: Path | str) -> Dataset:
    if len(found) == 1:
        return found[0].read()
    if len({entry.domain for entry in found}) > 1:
        raise UserError(how_to_choose(found, path))
    for split in _SPLITS_OF_ROLE[role]:
        fitting = [entry for entry in found if entry.split == split]
        # A set in another format and without splits may well be the same images over again.
        formats = {entry.source.format for entry in fitting}
        fitting += [e for e in found if fitting and e.split is None and e.source.format not in formats]
        if len(fitting) > 1:
            raise UserError(how_to_choose(fitting, path))
        if fitting:
            dataset = fitting[0].read()
            withheld = split == "test" and not any(len(s.boxes) or s.fault for s in dataset.samples)
            if not (withheld and any(entry.split == "val" for entry in found)):
                return dataset
            logger.info(
                "%s has no objects, as when a benchmark withholds them, so val is scored.", dataset.name
            )
    raise UserError(how_to_choose(found, path))


def _usable(dataset: Dataset, path: Path | str, may_skip: bool) -> Dataset:
    """Training goes on without the frames that can't be used. A score without them would be another set's."""
    if not dataset.samples:
        raise UserError(f"{dataset.name} in {path} lists no images.")
    faults = [sample.fault for sample in dataset.samples if sample.fault]
    if not faults:
        return dataset
    message = f"{len(faults):,} of the {len(dataset.samples):,} images of {dataset.name} can't be used"
    if not may_skip or len(faults) == len(dataset.samples):
        raise UserError(f"{message}, as {_checkup_command(path)} shows. The first: {faults[0]}")
    logger.warning("%s, and are skipped.", message)
    return replace(dataset, samples=tuple(sample for sample in dataset.samples if not sample.fault))


def _mention_problems(dataset: Dataset, path: Path | str) -> None:
    if problems := dataset.problems:
        count = f"{dataset.name} has {len(problems):,} problem(s)"
        logger.warning("%s, as %s shows. The first: %s", count, _checkup_command(path), problems[0])


def _checkup_command(path: Path | str) -> str:
    return f"`godiff-edge data {shlex.quote(str(path))}`"
