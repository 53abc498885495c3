"""Training batches. Each is a pure function of the seed, the step and the process, so a resumed run sees the same."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from godiff_edge.data.images import read_sample
from godiff_edge.data.letterbox import PAD_VALUE
from godiff_edge.data.records import Dataset, Sample
from godiff_edge.errors import UserError
from godiff_edge.models.detector import Target
from godiff_edge.training.colour import jitter
from godiff_edge.training.crops import Crop, Placement, cut, place
from godiff_edge.training.oamix import oamix
from godiff_edge.training.recipe import TrainRecipe
from godiff_edge.weather.camera import log_uniform
from godiff_edge.weather.render import render

_MOST_FAILURES_IN_A_ROW = 50


@dataclass(frozen=True)
class Batch:
    """With pairs, the source crops come first and their partners after, in the same order."""

    images: Tensor  # uint8 [B, H, W, 3]
    targets: list[Target]
    valid: Tensor | None  # bool [B, H, W], where any image has padding.
    paths: list[Path]
    skipped: list[str]  # Why images were passed over; each message names its file.


class Batches(torch.utils.data.Dataset["Batch | UserError"]):
    def __init__(
        self, recipe: TrainRecipe, data: Dataset, pseudo: Sequence[Dataset], with_masks: bool, rank: int = 0
    ) -> None:
        self.recipe, self.data, self.with_masks, self.rank = recipe, data, with_masks, rank
        self.canvas = recipe.crops.size or recipe.model.input_size
        self.generated = _generated_versions(data, pseudo)
        counts = [len(sample.labels) for sample in data.samples]
        self.first_object = np.cumsum([0, *counts])  # Per sample, its first row among all objects.
        labels = np.concatenate([sample.labels for sample in data.samples])
        self.cumulative_weights = np.cumsum(
            np.bincount(labels)[labels].astype(float) ** -recipe.crops.balance
        )

    def __getitem__(self, step: int) -> "Batch | UserError":
        """An error is returned, since a loader process would wrap a raised one in its traceback."""
        rng = np.random.default_rng([self.recipe.seed, step, self.rank])
        groups: list[list[tuple[Path, Crop]]] = []
        skipped: list[str] = []
        failures = 0
        while len(groups) < self.recipe.train.batch // (2 if self.recipe.paired else 1):
            try:
                groups.append(self._draw(rng))
                failures = 0
            except UserError as error:
                skipped.append(str(error))
                failures += 1
                if failures == _MOST_FAILURES_IN_A_ROW:
                    return UserError(
                        f"{failures} training images in a row could not be read. The last: {error}"
                    )
        views = [view for half in zip(*groups, strict=True) for view in half]
        return self._mixed(_collate(views, self.canvas, skipped), [crop for _, crop in views], rng)

    def _mixed(self, batch: Batch, crops: Sequence[Crop], rng: np.random.Generator) -> Batch:
        if self.recipe.oamix is None:
            return batch
        images, targets = batch.images.clone(), []
        for canvas, crop, target in zip(images, crops, batch.targets, strict=True):
            # An ignored object must not be warped out of its region either.
            image, regions = oamix(
                crop.image, np.concatenate([crop.boxes, crop.ignored]), self.recipe.oamix, rng
            )
            canvas[: image.shape[0], : image.shape[1]] = torch.from_numpy(image)
            targets.append(replace(target, mixed=canvas, mixed_regions=torch.from_numpy(regions)))
        return replace(batch, targets=targets) if self.recipe.has_oa_loss else replace(batch, images=images)

    def _draw(self, rng: np.random.Generator) -> list[tuple[Path, Crop]]:
        """One crop, or a crop and its partner."""
        crops, pseudo = self.recipe.crops, self.recipe.pseudo
        if rng.random() < crops.on_object:
            row = np.searchsorted(self.cumulative_weights, rng.random() * self.cumulative_weights[-1])
            index = int(np.searchsorted(self.first_object, row, side="right")) - 1
            focus = self.data.samples[index].boxes[row - self.first_object[index]]
        else:
            index, focus = int(rng.integers(len(self.data.samples))), None
        sample = self.data.samples[index]
        frame = read_sample(sample)
        zoom, flipped = log_uniform(rng, *sorted(crops.zoom)), crops.flip and rng.random() < 0.5
        size = (frame.shape[1], frame.shape[0])
        placement = place(size, self.recipe.model.input_size, self.canvas, zoom, focus, flipped, rng)
        crop = cut(frame, sample, placement, self.with_masks)
        source = sample.path, replace(crop, image=jitter(crop.image, crops.colour, rng))
        if pseudo is not None and pseudo.paired:
            return [source, self._partner(sample, crop, placement, rng)]
        if pseudo is not None and rng.random() < pseudo.share:
            return [self._partner(sample, crop, placement, rng)]
        return [source]

    def _partner(
        self, sample: Sample, crop: Crop, placement: Placement, rng: np.random.Generator
    ) -> tuple[Path, Crop]:
        assert self.recipe.pseudo is not None
        if not self.generated:
            weathers = self.recipe.pseudo.weathers
            left, top, right, bottom = placement.window
            window = (1 - right, top, 1 - left, bottom) if placement.flipped else placement.window
            image = render(crop.image, weathers[rng.integers(len(weathers))], rng, window)
            return sample.path, replace(crop, image=image)
        # Where the filter discarded every version of a frame, the frame stands in, in other colours.
        if versions := self.generated.get(self.data.key(sample)):
            sample = versions[rng.integers(len(versions))]
            crop = cut(read_sample(sample), sample, placement, self.with_masks)
        return sample.path, replace(crop, image=jitter(crop.image, self.recipe.crops.colour, rng))


def _generated_versions(data: Dataset, pseudo: Sequence[Dataset]) -> dict[str, list[Sample]]:
    keys = {data.key(sample) for sample in data.samples} if pseudo else set()
    versions = defaultdict(list)
    for domain in pseudo:
        if domain.classes != data.classes:
            raise UserError(
                f"The pseudo-target set {domain.name} has the classes {', '.join(domain.classes)}, "
                f"but the training data has {', '.join(data.classes)}. Generate it from the same data."
            )
        for sample in domain.samples:
            # This also keeps real target images, and frames made from another split, out of training.
            if sample.source not in keys:
                raise UserError(
                    f"{sample.path} was not generated from a frame of {data.name}. "
                    "--pseudo takes what `godiff-edge generate` made from the same --data."
                )
            versions[sample.source].append(sample)
    if pseudo and not versions:
        raise UserError("The pseudo-target data holds no image.")
    return dict(versions)


def _collate(views: list[tuple[Path, Crop]], canvas: tuple[int, int], skipped: list[str]) -> Batch:
    images = np.full((len(views), canvas[1], canvas[0], 3), PAD_VALUE, np.uint8)
    valid = np.zeros(images.shape[:3], np.bool_)
    targets = []
    for index, (_, crop) in enumerate(views):
        height, width = crop.image.shape[:2]
        images[index, :height, :width] = crop.image
        valid[index, :height, :width] = True
        arrays = [crop.boxes, crop.labels, crop.ignored]
        if crop.masks is not None:
            arrays.append(np.pad(crop.masks, ((0, 0), (0, canvas[1] - height), (0, canvas[0] - width))))
        targets.append(Target(*map(torch.from_numpy, arrays)))
    padded = None if valid.all() else torch.from_numpy(valid)
    return Batch(torch.from_numpy(images), targets, padded, [path for path, _ in views], skipped)
