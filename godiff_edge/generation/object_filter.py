"""The object filter: is the object that a label promises really in the generated image?

The paper's Eq. 6 is a similarity, and its Eq. 7 keeps the low values, which are the worst objects. Here the
similar ones are kept. On unit vectors the RBF kernel rises with the cosine, so thresholds are cosines.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor
from torch.nn.functional import cosine_similarity

from godiff_edge.data.letterbox import resize
from godiff_edge.data.records import Boxes, Image, Labels
from godiff_edge.generation.encoders import ImageEncoder
from godiff_edge.generation.recipe import Filter
from godiff_edge.generation.sizes import SIZE_NAMES, size_classes

_FEWEST_PER_SIZE = 40  # With fewer mismatches, a size class takes the threshold of all sizes together.


@dataclass(frozen=True)
class Pair:
    """A source frame, an image made from it at the same size, and one or more objects to judge."""

    source: Image
    generated: Image
    boxes: Boxes
    labels: Labels


class Calibration(BaseModel):
    """Of one domain. Features are [patches, channels]."""

    source_centre: list[list[float]]
    generated_centre: list[list[float]]
    class_means: dict[int, list[list[float]]]
    thresholds: list[float]  # Per size class.


@dataclass(frozen=True)
class ObjectFilter:
    settings: Filter
    encoder: ImageEncoder

    def __post_init__(self) -> None:
        self._features([np.zeros((1, 1, 3), np.uint8)])  # An unfit encoder fails now, not after the sampling.

    def judge(self, pair: Pair, calibration: Calibration) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
        """Each box's score, and the least score with which it is kept."""
        sources, generated = (self._features(_crops(i, pair.boxes)) for i in (pair.source, pair.generated))
        scores = _scores(calibration, sources, generated, pair.labels)
        return scores, np.array(calibration.thresholds)[size_classes(pair.boxes)]

    def calibrate(self, pairs: Iterable[Pair]) -> Calibration:
        """Set each size's threshold so that it rejects crops that are known not to show the object.

        The generated objects' own scores play no part: a generator that fails everywhere must lose its boxes.
        """
        rng = np.random.default_rng(0)
        rows, labelled = [], []
        for pair in pairs:
            elsewhere = _elsewhere(pair.boxes, pair.source.shape[1::-1], rng)
            crops = [
                _crops(image, boxes)
                for image in (pair.source, pair.generated)
                for boxes in (pair.boxes, elsewhere)
            ]
            crops.append([_painted_out(pair.generated, box) for box in pair.boxes])
            rows.append([self._features(kind).half() for kind in crops])
            labelled.append((pair.labels, size_classes(pair.boxes)))
        sources, source_backgrounds, generated, backgrounds, erased = (
            torch.cat(c).float() for c in zip(*rows, strict=True)
        )
        labels, sizes = map(np.concatenate, zip(*labelled, strict=True))

        # A style moves all crops the same way. The paper's plain comparison leaves that in.
        centred, by_class = self.settings.compare != "embedding", self.settings.compare == "class"
        calibration = Calibration(
            source_centre=(centred * (sources + source_backgrounds).mean(0) / 2).tolist(),
            generated_centre=(centred * (generated + backgrounds).mean(0) / 2).tolist(),
            class_means={
                int(c): sources[labels == c].mean(0).tolist() for c in np.unique(labels) if by_class
            },
            thresholds=[],
        )
        if self.settings.cosine is not None:
            calibration.thresholds = [self.settings.cosine] * len(SIZE_NAMES)
            return calibration
        mismatches = [backgrounds, erased]
        if len(np.unique(labels)) > 1:
            mismatches.append(generated[_of_another_class(labels, sizes, rng)])
        scores = np.stack([_scores(calibration, sources, crops, labels) for crops in mismatches])
        for size in range(len(SIZE_NAMES)):
            alike = scores[:, sizes == size] if (sizes == size).sum() >= _FEWEST_PER_SIZE else scores
            calibration.thresholds.append(float(np.quantile(alike, self.settings.catch, axis=1).max()))
        return calibration

    def _features(self, crops: list[Image]) -> Tensor:
        """[n, patches, channels]. An embedding is one patch."""
        squares = [resize(crop, self.encoder.side, self.encoder.side) for crop in crops]
        if self.settings.compare != "patches":
            return self.encoder.embed(squares)[:, None]
        patches = self.encoder.embed_patches(squares)
        return patches - patches.mean(
            1, keepdim=True
        )  # What all patches share is light and colour, not shape.


def _scores(
    calibration: Calibration, sources: Tensor, generated: Tensor, labels: Labels
) -> NDArray[np.float32]:
    means = calibration.class_means
    wanted = torch.stack(
        [
            torch.tensor(means[c]) if c in means else own
            for c, own in zip(labels.tolist(), sources, strict=True)
        ]
    )
    wanted = wanted - torch.tensor(calibration.source_centre)
    return (
        cosine_similarity(wanted, generated - torch.tensor(calibration.generated_centre), -1).mean(1).numpy()
    )


def _pixels(box: Boxes, image: Image) -> tuple[slice, slice]:
    """The rows and columns of a box: at least one of each, within the image."""
    limits = np.array(image.shape[1::-1])
    start = np.clip(box[:2].round().astype(int), 0, limits - 1)
    stop = np.clip(box[2:].round().astype(int), start + 1, limits)
    return slice(start[1], stop[1]), slice(start[0], stop[0])


def _crops(image: Image, boxes: Boxes) -> list[Image]:
    return [image[_pixels(box, image)] for box in boxes]


def _elsewhere(boxes: Boxes, frame: tuple[int, ...], rng: np.random.Generator) -> Boxes:
    """Per box, one of its size that overlaps the objects as little as a few tries can manage."""
    extents = (boxes[:, 2:] - boxes[:, :2])[:, None]
    corners = rng.random((len(boxes), 8, 2)) * (np.array(frame) - extents)
    tries = np.concatenate([corners, corners + extents], -1)[:, :, None]  # [n, 8, 1, 4]
    shared = (np.minimum(tries[..., 2:], boxes[:, 2:]) - np.maximum(tries[..., :2], boxes[:, :2])).clip(0)
    return tries[np.arange(len(boxes)), shared.prod(-1).sum(-1).argmin(1), 0].astype(np.float32)


def _painted_out(image: Image, box: Boxes) -> Image:
    """The box with its edges smeared inwards, as where an object has faded into its surroundings."""
    hole = np.pad(np.ones((14, 14), np.uint8), 1)
    return cv2.inpaint(resize(image[_pixels(box, image)], 16, 16), hole, 2, cv2.INPAINT_NS)


def _of_another_class(labels: Labels, sizes: NDArray[np.intp], rng: np.random.Generator) -> list[int]:
    """Per object, one of another class, and of its own size class where there is any."""
    chosen = []
    for label, size in zip(labels, sizes, strict=True):
        others = labels != label
        alike = others & (sizes == size)
        chosen.append(int(rng.choice(np.flatnonzero(alike if alike.any() else others))))
    return chosen
