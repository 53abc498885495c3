"""The Cityscapes-C protocol on any labelled set: a cell for each corruption and severity."""

import logging
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import lcm
from pathlib import Path
from statistics import fmean
from typing import get_args

import numpy as np
from more_itertools import chunked
from pydantic import BaseModel

from godiff_edge.bench.domains import data_hash
from godiff_edge.bench.frames import files_under, map_ahead
from godiff_edge.bench.intervals import Bootstrap, interval, mean_over_classes, pack, unpack
from godiff_edge.bench.latency import without_masks
from godiff_edge.bench.report import CorruptionResult, CorruptionScore, DomainResult
from godiff_edge.bench.suite import CorruptionSettings, Metric
from godiff_edge.data.finder import fold, is_image, names_in
from godiff_edge.data.images import read_sample
from godiff_edge.data.matching import COCO_IOUS
from godiff_edge.data.records import Dataset, Detections, Image, Sample
from godiff_edge.data.scoring import COCO_RECALLS, VOC_RECALLS, Scores, score
from godiff_edge.errors import UserError, suggestion
from godiff_edge.files import Description, hash_value, read_description, write_description
from godiff_edge.progress import progress
from godiff_edge.runtime.predictor import Predictor
from godiff_edge.weather.corruptions import CORRUPTIONS, GROUPS, SEVERITIES, corrupt

logger = logging.getLogger(__name__)

Cell = tuple[str, int]


class _Figure(BaseModel):
    value: float
    resamples: str


class _FinishedCell(Description):
    format: str = "godiff-edge corruption cell"
    version: int = 1
    models: list[dict[Metric, _Figure]]


class CorruptionRun:
    """Making one checks the settings and any stored images, before a detector has spent time on them."""

    def __init__(self, domain: str, dataset: Dataset, settings: CorruptionSettings) -> None:
        if not any(len(sample.labels) for sample in dataset.samples):
            raise UserError(f"Corruptions need labelled objects, and {domain} has none.")
        for name in settings.names or ():
            if name not in CORRUPTIONS:
                raise UserError(f"There is no corruption '{name}'. {suggestion(name, CORRUPTIONS)}")
        self.domain, self.dataset, self.settings = domain, dataset, settings
        names = [name for name in CORRUPTIONS if name in (settings.names or CORRUPTIONS)]
        cells: list[Cell] = list(product(names, sorted(set(settings.severities))))
        self._stored = _stored_cells(Path(settings.folder), cells, dataset) if settings.folder else {}
        self.cells = list(self._stored) or cells
        # Stored images are taken to be the protocol's own, wherever they lie, unless their lengths differ.
        made_by = [[s.path.stat().st_size for s in samples] for samples in self._stored.values()]
        self.hash = hash_value([data_hash(domain, dataset), self.cells, made_by or settings.seed])

    def run(
        self, predictors: Sequence[Predictor], clean: Sequence[DomainResult], workspace: Path
    ) -> list[CorruptionResult]:
        """Each cell is stored in `workspace` as it finishes, and those found there are not run again."""
        files = {cell: workspace / f"{cell[0]}-{cell[1]}.json" for cell in self.cells}
        pending = [cell for cell in self.cells if not files[cell].exists()]
        if len(pending) < len(files):
            logger.info("Carrying on: %d of %d cells are finished.", len(files) - len(pending), len(files))
        bootstrap = Bootstrap(self.domain, len(self.dataset.samples))
        for cell in progress(pending, "corruptions", "cell"):
            found = self._detect(predictors, cell)
            figures = [_figures(score(self.dataset, detections), bootstrap) for detections in found]
            write_description(files[cell], _FinishedCell(models=figures))
        finished = {cell: read_description(file, _FinishedCell).models for cell, file in files.items()}
        return [
            CorruptionResult(
                domain=self.domain,
                metric=self.settings.metric,
                complete=len(self.cells) == len(CORRUPTIONS) * len(SEVERITIES),
                folder=self.settings.folder,
                data_hash=self.hash,
                **{
                    metric: _summarise(
                        {cell: models[index][metric] for cell, models in finished.items()},
                        getattr(result, metric),
                    )
                    for metric in get_args(Metric)
                },
            )
            for index, result in enumerate(clean)
        ]

    def _detect(self, predictors: Sequence[Predictor], cell: Cell) -> list[list[Detections]]:
        """Nothing is timed here, so the next frames are made while the detectors work. All see the same."""
        if self._stored:
            frames = map_ahead(read_sample, self._stored[cell])
        else:
            frames = map_ahead(partial(self._corrupted, cell), self.dataset.samples)
        found: list[list[Detections]] = [[] for _ in predictors]
        for batch in chunked(frames, lcm(*(predictor.batch for predictor in predictors))):
            for predictor, detections in zip(predictors, found, strict=True):
                detections += map(without_masks, predictor.stream(batch))
        return found

    def _corrupted(self, cell: Cell, sample: Sample) -> Image:
        """At full size, before any resize. The seed follows the frame's name, not its place in the list."""
        seed = zlib.crc32(ascii((self.settings.seed, *cell, self.dataset.key(sample))).encode())
        return corrupt(read_sample(sample), *cell, seed)


def _figures(scores: Scores, bootstrap: Bootstrap) -> dict[Metric, _Figure]:
    voc = [bootstrap.ap(ranking, VOC_RECALLS) for ranking in scores.voc_rankings.values()]
    coco = [
        bootstrap.ap(ranking, COCO_RECALLS)
        for index in range(len(COCO_IOUS))
        for ranking in scores.coco_rankings(index).values()
    ]
    return {
        "map50": _Figure(value=scores.map50 or 0, resamples=pack(mean_over_classes(voc))),
        "coco_ap": _Figure(value=scores.coco_map() or 0, resamples=pack(mean_over_classes(coco))),
    }


def _summarise(figures: Mapping[Cell, _Figure], clean: float) -> CorruptionScore:
    cells: dict[str, dict[int, float]] = {}
    for (name, severity), figure in figures.items():
        cells.setdefault(name, {})[severity] = figure.value
    members = {
        group: [v for n in names for v in cells.get(n, {}).values()] for group, names in GROUPS.items()
    }
    mpc = fmean(figure.value for figure in figures.values())
    # Every cell holds the same frames, so they were resampled together.
    resamples = np.mean([unpack(figure.resamples) for figure in figures.values()], axis=0)
    return CorruptionScore(
        clean=clean,
        mpc=mpc,
        mpc_interval=interval(mpc, resamples),
        rpc=100 * mpc / clean if clean else None,
        groups={group: fmean(values) for group, values in members.items() if values},
        cells=cells,
        resamples=pack(resamples),
    )


def _stored_cells(root: Path, cells: Sequence[Cell], dataset: Dataset) -> dict[Cell, list[Sample]]:
    """The cells that `root` has, each with the set's samples pointing at its corrupted images."""
    spelled = {fold(name).replace("-", "_").replace(" ", "_"): name for name in names_in(root)}
    folders = {cell: root / spelled.get(cell[0], cell[0]) / str(cell[1]) for cell in cells}
    stored = {cell: _twins(folder, dataset) for cell, folder in folders.items() if folder.is_dir()}
    if not stored:
        raise UserError(f"{root} has no corruption/severity folders, such as {folders[cells[0]]}.")
    return stored


def _twins(folder: Path, dataset: Dataset) -> list[Sample]:
    """Images are matched by name without the suffix and, where names repeat, by their folders too."""
    by_stem: dict[str, list[Path]] = {}
    for file in files_under(folder):
        if is_image(file.name):
            by_stem.setdefault(file.stem, []).append(file)
    twins = []
    owners: dict[Path, Path] = {}  # One copy must not stand in for two frames of the same name.
    for sample in dataset.samples:
        files = by_stem.get(sample.path.stem, [])
        for depth in range(len(sample.path.parents)):
            if len(files) > 1:
                files = [
                    f for f in files if f.parent.parts[-depth - 1 :] == sample.path.parent.parts[-depth - 1 :]
                ]
        if len(files) != 1 or owners.setdefault(files[0], sample.path) != sample.path:
            raise UserError(
                f"{folder} needs exactly one corrupted copy of each frame named {sample.path.name}."
            )
        twins.append(replace(sample, path=files[0]))
    return twins
