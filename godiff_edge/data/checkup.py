"""The `data` command's work: what a path holds, and everything that is wrong with it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from godiff_edge.data.annotation_files import BrokenFile
from godiff_edge.data.collector import box_areas
from godiff_edge.data.discover import Found, how_to_choose, search
from godiff_edge.data.drawing import contact_sheet, draw_sample
from godiff_edge.data.finder import is_image, names_in
from godiff_edge.data.images import read_sample, size_mismatch, verify_image, write_image
from godiff_edge.data.protocol import differences_from_dwd
from godiff_edge.data.records import ANY_CLASS, Dataset, Problem, Sample, readable
from godiff_edge.errors import UserError
from godiff_edge.files import Description, hash_file, write_description
from godiff_edge.outputs import output_folder
from godiff_edge.progress import progress

SHEET_FILE, REPORT_FILE = "contact-sheet.jpg", "data.json"
_SIZE_LIMITS = {"small": 32**2, "medium": 96**2, "large": np.inf}  # COCO's, in square pixels.
_MOST_TILES = 64


class Summary(BaseModel):
    name: str
    format: str
    path: Path  # Giving this to any command chooses the set.
    split: str | None
    images: int
    boxes: dict[str, int]  # Those in `ignored` among them.
    ignored: dict[str, int]  # Difficult objects and crowds.
    dont_care: int  # Regions without a class.
    masks: int
    sizes: dict[str, int]
    domains: dict[str, int]  # Images per weather.
    synthetic: bool
    dwd_differences: list[str] | None  # None unless the set is laid out like the Diverse Weather Dataset.
    problems: list[Problem]


class Checkup(Description):
    format: str = "godiff-edge data check-up"
    version: int = 1
    datasets: list[Summary] = []
    unreadable: list[Problem] = []  # Annotation files of whole sets.
    notes: list[str] = []


@dataclass
class _Seen:
    """What the sets share: the same file is opened once, and the same picture is noticed twice."""

    images: dict[Path, tuple[tuple[int, int], str] | Problem] = field(default_factory=dict)
    owners: dict[str, tuple[Found, Path]] = field(default_factory=dict)  # By the hash of the file.
    rivals: set[tuple[str, str]] = field(default_factory=set)


def check_data(path: Path, out: Path | None = None, *, overwrite: bool = False) -> Checkup:
    """Read every set and decode every image under `path`. `out` gets a contact sheet and the result."""
    found, datasets, checkup = search(path), {}, Checkup()
    for entry in found:
        try:
            datasets[entry] = entry.read()
        except BrokenFile as error:
            if len(found) == 1:
                raise
            checkup.unreadable.append(error.problem)
    if out is None:
        _check(datasets, path, checkup)
        return checkup
    inputs = [folder for dataset in datasets.values() for folder in dataset.folders]
    with output_folder(out, [SHEET_FILE, REPORT_FILE], overwrite=overwrite, inputs=inputs) as workspace:
        _write_sheet(workspace / SHEET_FILE, _check(datasets, path, checkup))
        write_description(workspace / REPORT_FILE, checkup)
    return checkup


def _check(datasets: dict[Found, Dataset], path: Path, checkup: Checkup) -> dict[Dataset, list[Sample]]:
    """Fill in `checkup`, and give each set's usable samples."""
    seen = _Seen()
    usable: dict[Dataset, list[Sample]] = {}
    for entry, dataset in datasets.items():
        fresh = list(
            dict.fromkeys(s.path for s in dataset.samples if s.path not in seen.images and s.path.is_file())
        )
        with ThreadPoolExecutor() as pool:  # Decoding and hashing both release the GIL.
            results = progress(pool.map(_inspect, fresh), f"Checking {dataset.name}", total=len(fresh))
            seen.images |= zip(fresh, results, strict=True)
        problems = list(dataset.problems)
        usable[dataset] = []
        for sample in dataset.samples:
            if not sample.fault and (problem := _misfit(sample, seen.images[sample.path])):
                problems.append(problem)
            elif not sample.fault:
                usable[dataset].append(sample)
        problems += _repeats(entry, dataset, seen)
        checkup.datasets.append(_summarise(entry, dataset, problems))

    groups = defaultdict(list)
    for entry in datasets:
        groups[entry.domain, entry.split].append(entry)
    rivals = [[entry for entry in datasets if entry.name in pair] for pair in sorted(seen.rivals)]
    notes = (how_to_choose(group, path) for group in [*groups.values(), *rivals] if len(group) > 1)
    checkup.notes = [readable(note) for note in (*dict.fromkeys(notes), *_unlisted(seen))]
    return usable


def _inspect(path: Path) -> tuple[tuple[int, int], str] | Problem:
    try:
        return verify_image(path), hash_file(path)
    except UserError as error:
        return Problem.from_error(path, error)


def _misfit(sample: Sample, image: tuple[tuple[int, int], str] | Problem) -> Problem | None:
    if isinstance(image, Problem):
        return image
    mismatch = size_mismatch(sample, image[0])
    return Problem(sample.path, mismatch) if mismatch else None


def _repeats(entry: Found, dataset: Dataset, seen: _Seen) -> Iterator[Problem]:
    """Frames that are listed twice, or that an earlier set has too, under whatever name."""
    for path, times in Counter(sample.path for sample in dataset.samples).items():
        if times > 1:
            yield Problem(path, f"{dataset.name} lists this frame {times} times.")
        if not isinstance(image := seen.images.get(path), tuple):
            continue
        owner, first = seen.owners.setdefault(image[1], (entry, path))
        if owner is entry:
            continue
        if owner.source.format != dataset.format or (owner.domain, owner.split) == (
            entry.domain,
            entry.split,
        ):
            seen.rivals.add((owner.name, entry.name))
        elif "trainval" not in (owner.split, entry.split) or "test" in (owner.split, entry.split):
            alias = "" if first == path else f", as {first}"
            yield Problem(path, f"this frame of {entry.name} is also in {owner.name}{alias}.")


def _unlisted(seen: _Seen) -> Iterator[str]:
    for folder, listed in Counter(path.parent for path in seen.images).items():
        if (others := sum(map(is_image, names_in(folder))) - listed) > 0:
            yield f"{folder} has {others:,} more image(s) that these sets don't list, and so don't use."


def _summarise(entry: Found, dataset: Dataset, problems: list[Problem]) -> Summary:
    samples = dataset.samples
    labels = np.concatenate([np.zeros(0, np.int64), *(sample.labels for sample in samples)])
    ignored = np.concatenate([np.zeros(0, np.int64), *(sample.ignored.labels for sample in samples)])
    boxes = np.concatenate([np.zeros((0, 4), np.float32), *(sample.boxes for sample in samples)])
    sizes = np.searchsorted(list(_SIZE_LIMITS.values()), box_areas(boxes), "right")

    def by_class(labels: np.ndarray) -> dict[str, int]:
        counts = np.bincount(labels[labels != ANY_CLASS]).tolist()
        return {name: count for name, count in zip(dataset.classes, counts, strict=False) if count}

    counts = by_class(np.concatenate([labels, ignored]))
    return Summary(
        name=dataset.name,
        format=dataset.format,
        path=Path(readable(str(entry.source.path))),
        split=dataset.split,
        images=len(samples),
        boxes=counts,
        ignored=by_class(ignored),
        dont_care=int((ignored == ANY_CLASS).sum()),
        masks=sum(mask is not None for sample in samples for mask in sample.masks or ()),
        sizes={name: int((sizes == index).sum()) for index, name in enumerate(_SIZE_LIMITS)},
        domains=Counter(dataset.weather or sample.weather or entry.domain for sample in samples),
        synthetic=dataset.synthetic,
        dwd_differences=differences_from_dwd(dataset, counts),
        problems=problems,
    )


def _write_sheet(path: Path, usable: dict[Dataset, list[Sample]]) -> None:
    """Frames from all over each set: sixteen of a single set, and a row each of several."""
    wanted = 16 if len(usable) == 1 else 4
    chosen = [
        (dataset, sample)
        for dataset, samples in usable.items()
        for sample in samples[:: max(1, len(samples) // wanted)][:wanted]
    ][:_MOST_TILES]
    if chosen:
        tiles = [draw_sample(read_sample(sample), sample, dataset.classes) for dataset, sample in chosen]
        captions = [f"{dataset.name}: {readable(sample.path.name)}" for dataset, sample in chosen]
        write_image(path, contact_sheet(tiles, captions))
