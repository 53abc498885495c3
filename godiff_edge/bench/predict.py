"""The predict stage: images, folders and videos in, detections and drawn copies out, as a stream."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np
from more_itertools import chunked

from godiff_edge.bench.frames import PathLike, as_paths, files_under, map_ahead
from godiff_edge.bench.video import VIDEO_SUFFIXES, Video, VideoWriter
from godiff_edge.data.drawing import class_colours, draw_boxes
from godiff_edge.data.finder import fold, is_image
from godiff_edge.data.images import read_image, write_image
from godiff_edge.data.records import Detections, Image
from godiff_edge.errors import UserError
from godiff_edge.files import atomic
from godiff_edge.loading import load
from godiff_edge.outputs import output_folder
from godiff_edge.progress import progress
from godiff_edge.runtime.predictor import Predictor

DETECTIONS_FILE, DRAWN_FOLDER = "detections.jsonl", "drawn"
# A phone's HEIC photographs can't be read. That is said, where leaving them out would pass for no objects.
_OTHER_INPUTS = {*VIDEO_SUFFIXES, ".heic", ".heif"}

T = TypeVar("T")
_Line = dict[str, Any]


@dataclass(frozen=True)
class Tally:
    frames: int
    objects: dict[str, int]  # By class, the commonest first.
    min_score: float


@dataclass(frozen=True, slots=True)
class _Input:
    path: Path
    name: str  # What detections.jsonl calls it.

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES

    @property
    def drawn_name(self) -> str:
        kept = (".mp4",) if self.is_video else (".jpg", ".jpeg", ".png")
        return self.name if self.path.suffix.lower() in kept else self.name + kept[0]


def predict(
    model: PathLike | Predictor,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    min_score: float | None = None,
    backend: str | None = None,
    draw: bool = True,
    overwrite: bool = False,
) -> Tally:
    """Write out/detections.jsonl and out/drawn/. `min_score` is by default the working threshold."""
    if min_score is not None and not 0 <= min_score <= 1:
        raise UserError(f"The least score is between 0 and 1, not {min_score}.")
    paths = as_paths(inputs)
    files = _list_inputs(paths)
    predictor = model if isinstance(model, Predictor) else load(model, backend)
    least = predictor.threshold if min_score is None else min_score
    earlier = Path(out, DRAWN_FOLDER).resolve()
    if any(path.resolve().is_relative_to(earlier) for path in paths):
        raise UserError(f"{earlier} is among the inputs, and would be replaced. Choose another --out.")

    frames, objects = 0, Counter[str]()
    with (
        output_folder(
            Path(out), [DRAWN_FOLDER, DETECTIONS_FILE], overwrite=overwrite, inputs=filter(Path.is_dir, paths)
        ) as workspace,
        atomic(workspace / DETECTIONS_FILE) as scratch,
        scratch.open("w", encoding="utf-8") as lines,
    ):
        job = _Job(predictor, least, workspace / DRAWN_FOLDER if draw else None)
        for are_videos, group in groupby(files, lambda file: file.is_video):
            for line in job.videos(group) if are_videos else job.images(list(group)):
                lines.write(json.dumps(line) + "\n")
                frames += 1
                objects.update(line["labels"])
    return Tally(frames, dict(objects.most_common()), least)


def draw_detections(image: Image, found: Detections) -> Image:
    colours = class_colours(found.class_indices)
    if found.masks is not None:
        image = image.copy()
        for box, mask, colour in zip(found.boxes, found.masks, colours, strict=True):
            x1, y1, x2, y2 = box.round().astype(int)
            if (region := image[y1:y2, x1:x2]).size:
                inside = cv2.resize(mask.astype(np.float32), (region.shape[1], region.shape[0])) >= 0.5
                region[inside] = region[inside] // 2 + np.array(colour, np.uint8) // 2
    captions = [f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
    return draw_boxes(image, found.boxes, captions, colours)


@dataclass(frozen=True)
class _Job:
    """Decoding and drawing run on threads, a few frames before and behind the detector."""

    predictor: Predictor
    min_score: float
    drawn: Path | None

    def images(self, files: Sequence[_Input]) -> Iterator[_Line]:
        def finish(result: tuple[Image, _Input, Detections]) -> _Line:
            image, file, found = result
            if self.drawn:
                write_image(_place(self.drawn, file), draw_detections(image, found))
            return {"file": file.name, **self._fields(found)}

        frames = map_ahead(lambda file: (read_image(file.path), file), files)
        yield from progress(map_ahead(finish, self._detect(frames)), "images", total=len(files))

    def videos(self, files: Iterable[_Input]) -> Iterator[_Line]:
        def finish(result: tuple[Image, float, Detections]) -> tuple[Image, float, Detections]:
            image, seconds, found = result
            return draw_detections(image, found) if self.drawn else image, seconds, found

        for file in files:
            video = Video(file.path)
            writer = VideoWriter(_place(self.drawn, file), video.rate) if self.drawn else None
            results = map_ahead(finish, self._detect(video))
            bar = progress(results, file.path.name, "frame", total=video.stated_frames or None)
            for index, (picture, seconds, found) in enumerate(bar):
                if writer:
                    writer.write(picture)
                yield {"file": file.name, "frame": index, "time": round(seconds, 3), **self._fields(found)}
            if writer:
                writer.finish()

    def _detect(self, frames: Iterable[tuple[Image, T]]) -> Iterator[tuple[Image, T, Detections]]:
        for batch in chunked(frames, self.predictor.batch):
            found = self.predictor.stream([image for image, _ in batch], self.min_score)
            yield from ((image, tag, one) for (image, tag), one in zip(batch, found, strict=True))

    def _fields(self, found: Detections) -> _Line:
        fields = {
            "boxes": found.boxes.astype(float).round(2).tolist(),
            # Upwards, so that no score falls below the threshold that it passed.
            "scores": (np.ceil(found.scores.astype(float) * 1e6) / 1e6).tolist(),
            "labels": found.labels,
        }
        if ids := self.predictor.category_ids:
            fields["category_ids"] = [ids[index] for index in found.class_indices]
        return fields


def _place(folder: Path, file: _Input) -> Path:
    path = folder / file.drawn_name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _list_inputs(paths: Sequence[Path]) -> list[_Input]:
    """A file goes by its name, and one in a folder by its path from there. Clashes add the folders above."""
    found: dict[Path, Path] = {}  # Each file, and the folder that its name starts from.
    for given in paths:
        path = Path(os.path.abspath(given))  # noqa: PTH100 - A link keeps its own name.
        if not path.exists():
            raise UserError(f"{given} does not exist.")
        files = [path]
        if path.is_dir():
            files = [f for f in files_under(path) if is_image(f.name) or f.suffix.lower() in _OTHER_INPUTS]
            if not files:
                raise UserError(f"{given} holds no images or videos.")
        for file in files:
            found.setdefault(file, path if path.is_dir() else path.parent)

    inputs = [_Input(file, file.relative_to(root).as_posix()) for file, root in found.items()]
    if len({fold(file.drawn_name) for file in inputs}) < len(inputs):
        shared = os.path.commonpath(list(found.values()))
        inputs = [_Input(file, file.relative_to(shared).as_posix()) for file in found]
    for name, count in Counter(file.drawn_name for file in inputs).items():
        if count > 1:
            raise UserError(f"Two inputs would both be drawn as {name}. Rename one.")
    return inputs
