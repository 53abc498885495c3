"""YOLO: a text file per image with boxes or polygons in shares of the frame, and class names kept apart."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from godiff_edge.data.annotation_files import BrokenFile, read_lines
from godiff_edge.data.collector import Collector, Frame, bounds
from godiff_edge.data.finder import ImageFinder, descend, fold, is_image, names_in, stem, walk
from godiff_edge.data.naming import split_of
from godiff_edge.data.records import Dataset, Problem
from godiff_edge.data.source import Source, first_like, head, image_folders, with_suffix
from godiff_edge.settings import read_yaml

_LOOKS_LIKE_A_ROW = rb"(?m)^[ \t]*\d+(?:\.0*(?:e\+0+)?)?(?:[ \t,;]+[-+.\d][-+.\deE]*){4,}\s*$"
_LOOKS_LIKE_A_LIST = rb"(?i)\A[^\n]*\.(jpe?g|png|bmp|webp|tiff?)[ \t\r]*(\n|\Z)"
_HAS_NAMES = rb"""(?m)(^|[{,]\s*)["']?names["']?\s*:"""
_LARGEST_SHARE = 1.5  # Boxes may overhang the frame, but beyond this the row is in pixels.


@dataclass(frozen=True)
class _Classes:
    names: dict[int, str]
    file: Path | None = None
    keypoints: bool = False  # Each row goes on after its box.


def is_class_list(name: str) -> bool:
    return fold(name) in ("classes.txt", "_darknet.labels") or fold(name).endswith(".names")


def sources(folder: Path, names: list[str]) -> Iterator[Source]:
    for path in _yaml_files(folder, names):
        yield from _splits_of_yaml(path)
    texts = [name for name in with_suffix(names, ".txt") if not is_class_list(name)]
    example = first_like(folder, texts, _LOOKS_LIKE_A_ROW)
    named_labels = "labels" in map(fold, folder.parts[-2:])
    if example and (named_labels or ImageFinder(image_folders(folder)).find(example.stem)):
        yield Source("yolo", folder, partial(_read_folder, folder), example=example)
    elif named_labels and texts and not any(head(folder / name) for name in texts):  # Only backgrounds.
        yield Source("yolo", folder, partial(_read_folder, folder), example=folder / texts[0])
    elif len(texts) <= 8:
        for path in (folder / name for name in texts if split_of(stem(name))):
            if re.match(_LOOKS_LIKE_A_LIST, head(path)) and _class_file(folder):
                yield from _listed(path, [path], None, _class_file(folder))


def _yaml_files(folder: Path, names: list[str]) -> list[Path]:
    paths = [folder / name for name in with_suffix(names, ".yaml", ".yml")]
    return [path for path in paths if re.search(_HAS_NAMES, head(path))]


def _splits_of_yaml(path: Path) -> Iterator[Source]:
    values = read_yaml(path)
    for key, entries in values.items() if isinstance(values, dict) else ():
        if key in ("train", "val", "valid", "test") and entries and isinstance(entries, str | list):
            listed = entries if isinstance(entries, list) else [entries]
            places = [_locate(path.parent, values.get("path"), str(entry)) for entry in listed]
            # Roboflow names a test folder whether or not the project has one.
            if not all(places) and (key != "test" or any(places)):
                message = f"'{key}: {entries}' was not found, beside this file or under its 'path'."
                yield Source("yolo", path, partial(_fail, path, message), split_of(key))
            elif found := [place for place in places if place]:
                labelled = list(_listed(found[0] if len(found) == 1 else path, found, split_of(key), path))
                yield from labelled
                if not labelled and key != "test":  # Or else another split would quietly take its place.
                    message = f"'{key}: {entries}' has no label files."
                    yield Source("yolo", path, partial(_fail, path, message), split_of(key))


def _fail(path: Path, message: str) -> Dataset:
    raise BrokenFile(path, message)


def _locate(folder: Path, root: Any, entry: str) -> Path | None:
    """Both paths are often another machine's, and Roboflow's `../train` means `train`."""
    entry = entry.strip().replace("\\", "/")
    root = str(root or ".").strip().replace("\\", "/")
    steps = [step for step in entry.split("/") if step not in ("", ".", "..")]
    tails = [steps[start:] for start in range(len(steps))]
    places = [folder / root / entry, *(descend(folder, *tail) for tail in tails[:1]), folder / entry]
    places += [folder / "datasets" / root / entry]  # Where Ultralytics looks for a relative `path`.
    places += [descend(folder, *tail) for tail in tails[1:] if tail != ["images"]]
    return next((descend(Path(place.anchor), *place.parts[1:]) for place in places if place.exists()), None)


def _listed(path: Path, places: list[Path], split: str | None, class_file: Path | None) -> Iterator[Source]:
    """The set whose images are in the folders, or named in the lists, of `places`. Nothing if unlabelled."""
    groups: list[tuple[Path, list[str] | None]] = []
    for place in places:
        if place.is_dir():
            groups += [
                (folder, None)
                for folder, _ in walk(place)
                if "labels" not in map(fold, folder.relative_to(place.parent).parts)
            ]
            continue
        finder, by_folder = ImageFinder([place.parent]), {}  # type: ignore[var-annotated]
        for _, name in read_lines(place):
            image = finder.find(name) or finder.expected(name)
            by_folder.setdefault(image.parent, []).append(image.name)
        groups += by_folder.items()
    labels = tuple(_labels_of(folder) for folder, _ in groups)
    files = (folder / name for folder in labels for name in with_suffix(names_in(folder), ".txt"))
    if example := next(files, None):
        read = partial(
            _read, [(*group, folder) for group, folder in zip(groups, labels, strict=True)], class_file
        )
        yield Source(
            "yolo",
            path,
            read,
            split,
            example=example,
            named_by=class_file if split else None,
            claims=(*labels, *places),
        )


def _labels_of(images: Path) -> Path:
    for folder in (images, *images.parents):
        if fold(folder.name) in ("images", "jpegimages"):
            labels = descend(folder.parent, "labels", *images.relative_to(folder).parts)
            return labels if labels.is_dir() else images
    return images


def _read_folder(labels: Path) -> Dataset:
    images = next(
        (folder for folder in image_folders(labels) if any(map(is_image, names_in(folder)))), labels
    )
    return _read([(images, None, labels)], _class_file(labels))


def _class_file(labels: Path) -> Path | None:
    for folder in (labels, *labels.parents[:3]):
        names = names_in(folder)
        files = [*_yaml_files(folder, names), *(folder / name for name in names if is_class_list(name))]
        if len({tuple(_classes(file).names.items()) for file in files}) > 1:
            raise BrokenFile(
                folder, f"{' and '.join(file.name for file in files)} list different classes. Keep one."
            )
        files = files or [
            folder / name for name in names if name == "data.yaml"
        ]  # Reading it says what it lacks.
        if files:
            return files[0]
    return None


def _classes(file: Path) -> _Classes:
    if is_class_list(file.name):
        return _Classes(dict(enumerate(name for _, name in read_lines(file))), file)
    values = read_yaml(file)
    names = values.get("names") if isinstance(values, dict) else None
    with suppress(ValueError, TypeError, OverflowError):
        if isinstance(names, list | dict):
            pairs = enumerate(names) if isinstance(names, list) else names.items()
            by_id = {int(id): name for id, name in pairs}
            if all(isinstance(name, str | int | float) for name in by_id.values()):
                return _Classes(
                    {id: str(by_id[id]).strip() for id in sorted(by_id)}, file, "kpt_shape" in values
                )
    raise BrokenFile(file, "'names' must be a list of classes, or map numbers to classes.")


def _read(groups: list[tuple[Path, list[str] | None, Path]], class_file: Path | None) -> Dataset:
    """Each group is an image folder, the names to take from it (None for all), and its label folder."""
    collector = Collector()
    classes = _classes(class_file) if class_file else _Classes({})
    for images, names, labels in groups:
        finder = ImageFinder([images])
        texts = [name for name in with_suffix(names_in(labels), ".txt") if not is_class_list(name)]
        file_of = {spell(stem(name)): labels / name for spell in (fold, str) for name in texts}
        if names is None:  # A label file lists its image as well, which may be missing.
            names = [name for name in names_in(images) if is_image(name)]
            orphans = [name for name in texts if not finder.find(stem(name))]
            names += [stem(name) for name in orphans if re.search(_LOOKS_LIKE_A_ROW, head(labels / name))]
        for name in names:
            bare = stem(name) if is_image(name) else name
            file = file_of.get(bare) or file_of.get(fold(bare))
            frame = collector.add_frame(finder, name, file or labels)
            if collector.measure(frame) and file:  # An image without a file has no objects.
                _read_rows(collector, frame, classes)
    if class_file is None:
        message = "no data.yaml or classes.txt names the classes, so their numbers stand in for names."
        collector.problems.append(Problem(groups[0][2], message))
    ids = {name: id for id, name in sorted(classes.names.items())}
    folders = [folder.parent if fold(folder.name) == "labels" else folder for _, _, folder in groups]
    folders += [class_file.parent] if class_file and class_file.parent in folders[0].parents[:2] else []
    return collector.finish("yolo", folders, ids, category_ids=tuple(ids.values()) if class_file else None)


def _read_rows(collector: Collector, frame: Frame, classes: _Classes) -> None:
    assert frame.size
    try:
        lines = read_lines(frame.file)
    except BrokenFile as error:
        return collector.reject(frame, error.problem)
    for line, text in lines:
        try:
            name, shares = _row(text, classes)
        except ValueError as error:
            collector.reject(frame, Problem(frame.file, f"{error}: {text!r:.80}", line))
            continue
        values = [share * side for share, side in zip(shares, frame.size * (len(shares) // 2), strict=True)]
        if len(values) == 4:
            x, y, width, height = values
            collector.add_object(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2), line)
        else:
            collector.add_object(name, bounds(values), line, mask=[values])


def _row(text: str, classes: _Classes) -> tuple[str, list[float]]:
    try:
        id, *shares = map(float, text.split()[: 5 if classes.keypoints else None])
    except ValueError:
        raise ValueError("a row must be numbers with decimal points, separated by spaces") from None
    if len(shares) < 4 or len(shares) % 2:
        raise ValueError("a row must be a class and then x, y, width and height, or a polygon's points")
    if not all(abs(share) <= _LARGEST_SHARE for share in shares):
        raise ValueError("coordinates must be shares of the image, from 0 to 1")
    if not id.is_integer() or id < 0 or (classes.file and id not in classes.names):
        raise ValueError(f"{classes.file.name if classes.file else 'YOLO'} has no class {id:g}")
    return classes.names.get(int(id), str(int(id))), shares
