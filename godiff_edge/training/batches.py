"""Training batches. Each is a function of the seed, the step and the process, so resuming changes none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from godiff_edge.data.letterbox import PAD_VALUE, fitted_size
from godiff_edge.data.records import Boxes, Dataset, Image, Sample
from godiff_edge.errors import UserError
from godiff_edge.models.detector import Target
from godiff_edge.training.colour import distort, jitter
from godiff_edge.training.crops import Crop, Placement, cut, place
from godiff_edge.training.frames import FrameCache
from godiff_edge.training.generated import generated_versions
from godiff_edge.training.imitation import Lessons, Tile
from godiff_edge.training.mosaic import Corner, Layout, Size, assemble
from godiff_edge.training.oamix import oamix
from godiff_edge.training.recipe import TrainRecipe
from godiff_edge.weather.camera import log_uniform
from godiff_edge.weather.render import render

_MOST_FAILURES = 50  # In one canvas.
_TRIES_PER_TILE = 4


@dataclass(frozen=True)
class Batch:
    """With pairs, the source crops come first and their partners after, in the same order."""

    images: Tensor  # uint8 [B, H, W, 3]
    targets: list[Target]
    valid: Tensor | None  # bool [B, H, W], where any image has padding.
    paths: list[Path]
    skipped: list[str]  # Why images were passed over; each message names its file.
    lessons: Tensor | None = None  # With a teacher: float32 [B, H / 16, W / 16, C].


@dataclass
class _Drawing:
    """A batch in the making."""

    rng: np.random.Generator
    frames: FrameCache
    paths: list[Path] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    tiles: list[list[Tile]] = field(default_factory=list)  # Per canvas.

    def read(self, sample: Sample) -> Image:
        image = self.frames.read(sample)
        self.paths.append(sample.path)
        return image


class Batches(torch.utils.data.Dataset["Batch | UserError"]):
    def __init__(
        self,
        recipe: TrainRecipe,
        data: Dataset,
        pseudo: Sequence[Dataset],
        with_masks: bool,
        rank: int = 0,
        lessons: Lessons | None = None,
    ) -> None:
        self.recipe, self.data, self.with_masks, self.rank = recipe, data, with_masks, rank
        self.canvas = recipe.crops.size or recipe.model.input_size
        self.generated = generated_versions(data, pseudo)
        self.frames, self.lessons = FrameCache(), lessons
        counts = [len(sample.labels) for sample in data.samples]
        self.first_object = np.cumsum([0, *counts])  # Per sample, its first row among all objects.
        labels = np.concatenate([sample.labels for sample in data.samples])
        self.cumulative_weights = np.cumsum(
            np.bincount(labels)[labels].astype(float) ** -recipe.crops.balance
        )

    def preload(self, steps: int) -> None:
        """Decode the frames that so many steps will draw most often. Processes forked later share them."""
        weights = np.diff(np.append(0, self.cumulative_weights)[self.first_object])
        on_object = self.recipe.crops.on_object
        chances = on_object * weights / weights.sum() + (1 - on_object) / len(weights)
        worthwhile = np.count_nonzero(chances * steps * self.recipe.train.batch >= 1)
        self.frames.fill(self.data.samples[index] for index in np.argsort(-chances)[:worthwhile])

    def __getitem__(self, step: int) -> "Batch | UserError":
        """An error is returned, since a loader process would wrap a raised one in its traceback."""
        drawing = _Drawing(np.random.default_rng([self.recipe.seed, step, self.rank]), self.frames)
        count = self.recipe.train.batch // (1 + self.recipe.paired)
        # As nearly the same number in every batch as can be.
        mosaics = int(self.recipe.crops.mosaic * count + drawing.rng.random())
        try:
            groups = [self._views(drawing, tiled=index < mosaics) for index in range(count)]
        except UserError as error:
            return error
        crops = [view for half in zip(*groups, strict=True) for view in half]
        batch = _collate(crops, self.canvas, drawing)
        if self.lessons:  # A partner is to show what its source does.
            lessons = [self.lessons.on_canvas(self.canvas, tiles) for tiles in drawing.tiles]
            batch = replace(batch, lessons=torch.from_numpy(np.stack(lessons * (1 + self.recipe.paired))))
        return self._mixed(batch, crops, drawing.rng)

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

    def _views(self, drawing: _Drawing, tiled: bool) -> list[Crop]:
        """One canvas, or a canvas and its partner."""
        domains = self._domains(drawing.rng)
        layout = Layout(self.canvas, self.recipe.crops.tile_margin if tiled else max(self.canvas))
        tiles: list[tuple[Corner, list[Crop]]] = []
        drawing.tiles.append([])
        failures = 0
        while layout.spaces:
            try:
                sample, frame, placement, size = self._place(layout, drawing, may_cut=not tiles)
                crop = cut(frame, sample, placement, self.with_masks, self.canvas)
                views = [self._in_domain(each, sample, crop, placement, drawing) for each in domains]
            except UserError as error:
                drawing.skipped.append(str(error))
                failures += 1
                if failures == _MOST_FAILURES:
                    raise UserError(
                        f"{failures} training images could not be read. The last: {error}"
                    ) from None
            else:
                corner = layout.take(size)
                tiles.append((corner, views))
                drawing.tiles[-1].append((corner, sample, placement))
            # CSN needs a canvas of one style. Otherwise, mixed tiles keep the batch norms' statistics steady.
            if self.recipe.csn is None:
                domains = self._domains(drawing.rng)
        return [assemble([(corner, views[n]) for corner, views in tiles]) for n in range(len(domains))]

    def _domains(self, rng: np.random.Generator) -> list[str | None]:
        """One for each view. None is the source domain."""
        pseudo = self.recipe.pseudo
        if pseudo is None or not (pseudo.paired or rng.random() < pseudo.share):
            return [None]
        names = sorted(self.generated) or pseudo.weathers
        return [*[None] * pseudo.paired, names[rng.integers(len(names))]]

    def _place(
        self, layout: Layout, drawing: _Drawing, may_cut: bool
    ) -> tuple[Sample, Image, Placement, Size]:
        """What the next tile shows, and its size. An object too large for it gives way to another."""
        crops, rng, input_size = self.recipe.crops, drawing.rng, self.recipe.model.input_size
        margin = layout.least_side
        for _ in range(_TRIES_PER_TILE):
            sample, focus = self._pick(rng)
            zoom = log_uniform(rng, *sorted(crops.zoom))
            shape = np.exp(np.array([0.5, -0.5]) * (crops.stretch and rng.uniform(-1, 1) * crops.stretch))
            if focus is None or margin >= max(self.canvas):
                sides = np.full(2, margin, float)
                break
            size = sample.size or self.frames.read(sample).shape[1::-1]
            sides = (focus[2:] - focus[:2]) * zoom * shape * fitted_size(size, input_size)[0] / size[0]
            shrink = max(min(1, *(layout.room / np.maximum(sides, 1))), min(crops.zoom) / zoom)
            zoom, sides = zoom * shrink, sides * shrink
            if may_cut or (sides <= np.add(layout.room, 1)).all():
                break
        else:
            focus = None
        frame, tile = drawing.read(sample), layout.size_for(sides + margin)
        flipped = crops.flip and rng.random() < 0.5
        size = (frame.shape[1], frame.shape[0])
        return sample, frame, place(size, input_size, tile, zoom * shape, focus, flipped, rng), tile

    def _pick(self, rng: np.random.Generator) -> tuple[Sample, Boxes | None]:
        """A frame, and usually one of its objects."""
        if rng.random() >= self.recipe.crops.on_object:
            return self.data.samples[rng.integers(len(self.data.samples))], None
        row = np.searchsorted(self.cumulative_weights, rng.random() * self.cumulative_weights[-1])
        index = int(np.searchsorted(self.first_object, row, side="right")) - 1
        return self.data.samples[index], self.data.samples[index].boxes[row - self.first_object[index]]

    def _in_domain(
        self, domain: str | None, sample: Sample, crop: Crop, placement: Placement, drawing: _Drawing
    ) -> Crop:
        if domain is not None and not self.generated:
            left, top, right, bottom = placement.window
            window = (1 - right, top, 1 - left, bottom) if placement.flipped else placement.window
            return replace(crop, image=render(crop.image, domain, drawing.rng, window))
        # Where the filter discarded the frame's version, the frame stands in, in other colours.
        if domain is not None and (versions := self.generated[domain].get(self.data.key(sample))):
            version = versions[drawing.rng.integers(len(versions))]
            crop = cut(drawing.read(version), version, placement, self.with_masks, self.canvas)
        crops, rng = self.recipe.crops, drawing.rng
        image = jitter(crop.image, crops.colour, rng)
        if crops.distortion and rng.random() < crops.distortion:
            image = distort(image, rng)
        return replace(crop, image=image)


def _collate(views: list[Crop], canvas: Size, drawing: _Drawing) -> Batch:
    images = np.full((len(views), canvas[1], canvas[0], 3), PAD_VALUE, np.uint8)
    valid = np.zeros(images.shape[:3], np.bool_)
    targets = []
    for index, crop in enumerate(views):
        height, width = crop.image.shape[:2]
        images[index, :height, :width] = crop.image
        valid[index, :height, :width] = True
        arrays = [crop.boxes, crop.labels, crop.ignored]
        if crop.masks is not None:
            arrays.append(np.pad(crop.masks, ((0, 0), (0, canvas[1] - height), (0, canvas[0] - width))))
        targets.append(Target(*map(torch.from_numpy, arrays)))
    padded = None if valid.all() else torch.from_numpy(valid)
    return Batch(torch.from_numpy(images), targets, padded, drawing.paths, drawing.skipped)
