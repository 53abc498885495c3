"""From frames to detections, the same way on every back end."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from more_itertools import chunked
from numpy.typing import NDArray

from godiff_edge.data.images import check_image, read_image
from godiff_edge.data.letterbox import PAD_VALUE, boxes_to_frame, letterbox
from godiff_edge.data.records import Detections, Image
from godiff_edge.errors import UserError

# boxes [B, D, 4] in input pixels, scores [B, D] falling, labels int32 [B, D], count int32 [B],
# and from some detectors masks [B, D, side, side]. Rows from `count` on are zero.
Outputs = Mapping[str, NDArray[Any]]


class Backend(Protocol):
    """Runs one fixed-shape graph."""

    name: str  # What `--backend` calls it.

    @property
    def details(self) -> Mapping[str, str]:
        """Versions, device and the like, for the report."""

    def run(self, images: NDArray[np.uint8]) -> Outputs:
        """`images` is [B, H, W, 3]. The result is the caller's to keep."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """A detector. Call it on an RGB `uint8` array or an image path."""

    backend: Backend
    classes: tuple[str, ...]
    input_size: tuple[int, int]  # Width, height.
    batch: int = 1
    threshold: float = 0.3  # The working threshold: the least score at which a detection is acted on.
    precision: str = "fp32"
    source_domain: str | None = None  # The name of the data that it was trained on.
    category_ids: tuple[int | str, ...] | None = None  # Per class, the ids in that data.
    model_hash: str = ""

    def __call__(self, image: Image | str | os.PathLike[str], min_score: float | None = None) -> Detections:
        """Detections that score at least `min_score`, by default the working threshold."""
        frame = read_image(Path(image)) if isinstance(image, str | os.PathLike) else image
        return next(self.stream([frame], self.threshold if min_score is None else min_score))

    def stream(self, frames: Iterable[Image], min_score: float = 0.0) -> Iterator[Detections]:
        """Detections for each frame in turn, holding one batch at a time."""
        if not 0 <= min_score <= 1:
            raise UserError(f"min_score must be from 0 to 1, not {min_score}.")
        for batch in chunked(map(check_image, frames), self.batch):
            yield from self.postprocess(self.backend.run(self.preprocess(batch)), batch, min_score)

    def preprocess(self, frames: Sequence[Image]) -> NDArray[np.uint8]:
        """Letterbox up to `batch` frames into the graph's input. Blank frames fill a short batch."""
        width, height = self.input_size
        images = np.empty((self.batch, height, width, 3), np.uint8)
        for frame, canvas in zip(frames, images, strict=False):
            letterbox(frame, canvas)
        images[len(frames) :] = PAD_VALUE
        return images

    def postprocess(
        self, outputs: Outputs, frames: Sequence[Image], min_score: float = 0.0
    ) -> list[Detections]:
        """Map each frame's rows back to its own pixels."""
        found = []
        for index, frame in enumerate(frames):
            count = int(outputs["count"][index])
            size = (frame.shape[1], frame.shape[0])
            boxes = boxes_to_frame(outputs["boxes"][index, :count], size, self.input_size)
            scores = outputs["scores"][index, :count]
            # A box that lay wholly in the padding has no area left.
            keep = (scores >= min_score) & (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
            labels = outputs["labels"][index, :count][keep].astype(np.int64)
            masks = outputs["masks"][index, :count][keep] if "masks" in outputs else None
            found.append(Detections(boxes[keep], scores[keep], labels, self.classes, masks))
        return found
