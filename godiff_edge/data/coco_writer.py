"""Writing a data set as COCO JSON."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from godiff_edge.data.images import image_size
from godiff_edge.data.records import ANY_CLASS, Dataset, Sample
from godiff_edge.files import atomic


def write_coco(path: Path, dataset: Dataset) -> None:
    """Write `dataset` so that it reads back the same. Its images stay where they are."""
    ids = dataset.category_ids or tuple(range(1, len(dataset.classes) + 1))
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, sample in enumerate(dataset.samples, 1):
        width, height = sample.size or image_size(sample.path)
        name = os.path.relpath(sample.path, path.parent).replace(os.sep, "/")
        image = {"id": image_id, "file_name": name, "width": int(width), "height": int(height)}
        tags = {"source": sample.source, "weather": sample.weather}
        images.append(image | {name: value for name, value in tags.items() if value})
        for entry in _annotations(sample, ids):
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **entry})
    marks = {"synthetic": dataset.synthetic, "generated_from": dataset.generated_from}
    content = {
        "info": {name: value for name, value in marks.items() if value},
        "categories": [{"id": id, "name": name} for id, name in zip(ids, dataset.classes, strict=True)],
        "images": images,
        "annotations": annotations,
    }
    with atomic(path) as scratch:
        scratch.write_bytes(msgspec.json.encode(content))


def _annotations(sample: Sample, ids: tuple[int | str, ...]) -> Iterator[dict[str, Any]]:
    def entry(box: Any, label: int) -> dict[str, Any]:
        x1, y1, x2, y2 = (float(str(np.float32(value))) for value in box)  # The shortest that reads back.
        width, height = round(x2 - x1, 9), round(y2 - y1, 9)
        return {
            "category_id": ids[label],
            "bbox": [x1, y1, width, height],
            "area": width * height,
            "iscrowd": 0,
        }

    for row, (box, label) in enumerate(zip(sample.boxes, sample.labels, strict=True)):
        area = {} if sample.areas is None else {"area": float(sample.areas[row])}
        mask = {"segmentation": sample.masks[row]} if sample.masks and sample.masks[row] else {}
        yield entry(box, label) | area | mask
    ignored = sample.ignored
    for box, label, crowd in zip(ignored.boxes, ignored.labels, ignored.crowd, strict=True):
        # Other tools know only `iscrowd`, and should at least leave these regions out.
        marks = {"difficult": not crowd, "any_class": bool(label == ANY_CLASS)}
        yield entry(box, max(label, 0)) | {"iscrowd": 1} | {mark: True for mark in marks if marks[mark]}
