"""Running the models over the domains, and gathering each one's results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from statistics import fmean

import numpy as np

from godiff_edge.bench.accuracy import accuracy_figures, worst_frames
from godiff_edge.bench.corruption_runs import CorruptionRun
from godiff_edge.bench.domains import data_hash, labels_hash, open_scored_domains, source_domain
from godiff_edge.bench.gates import check_gate_names
from godiff_edge.bench.intervals import Bootstrap, interval, pack, unpack
from godiff_edge.bench.latency import Seconds, summarise, timed_passes
from godiff_edge.bench.machine import describe_machine
from godiff_edge.bench.report import DomainResult, ModelResult
from godiff_edge.bench.subjects import Subject
from godiff_edge.bench.suite import Suite
from godiff_edge.data.classes import ClassNames
from godiff_edge.data.naming import weather_of
from godiff_edge.data.records import Dataset
from godiff_edge.data.scoring import score
from godiff_edge.errors import UserError
from godiff_edge.files import hash_value


class Measurement:
    """Making one checks the models, the data and the suite against each other. `run` takes the time."""

    def __init__(self, subjects: Sequence[Subject], root: Path, suite: Suite) -> None:
        self.subjects = subjects
        found = open_scored_domains(root, suite)
        models = [subject.predictor for subject in subjects]
        names = ClassNames(found.values(), [model.classes for model in models], suite.class_map)
        self.domains = {domain: names.relabel(dataset) for domain, dataset in found.items()}
        self.predictors = [replace(model, classes=names.rename(model.classes)) for model in models]
        self._notes = [
            names.check(subject.name, subject.predictor.classes, self.domains.values()) + _data_notes(found)
            for subject in subjects
        ]
        check_gate_names(suite.gates, self.domains, names.classes)
        self._sources = [source_domain(model.source_domain, self.domains, suite) for model in models]
        self._corruptions = None
        if suite.corruptions.enabled or suite.corruptions.folder:
            clean = next(iter(self.domains)) if len(self.domains) == 1 else self._sources[0]
            if clean not in self.domains:
                raise UserError(
                    f"Say which domain to corrupt, with --set source=NAME: one of {', '.join(self.domains)}."
                )
            if not weather_of([clean]):  # A lone target weather stays one, and keeps its mPC.
                self._sources = [source or clean for source in self._sources]
            self._corruptions = CorruptionRun(clean, self.domains[clean], suite.corruptions)

    @property
    def folders(self) -> list[Path]:
        """What must not be written into."""
        stored = self._corruptions.settings.folder if self._corruptions else None
        own = [folder for dataset in self.domains.values() for folder in dataset.folders]
        return [*own, Path(stored)] if stored else own

    @property
    def job(self) -> str | None:
        """What decides the corruption cells. The rest is quick, and latency is better measured afresh."""
        if self._corruptions is None:
            return None
        models = [
            (subject.name, model.model_hash, model.backend.name, model.classes, model.input_size)
            for subject, model in zip(self.subjects, self.predictors, strict=True)
        ]
        return hash_value([self._corruptions.hash, models])

    def run(self, workspace: Path) -> list[ModelResult]:
        results: list[dict[str, DomainResult]] = [{} for _ in self.subjects]
        calls: list[list[Seconds]] = [[] for _ in self.subjects]
        machine: dict[str, str] = {}
        for domain, dataset in self.domains.items():
            passes = timed_passes(self.predictors, dataset, warm_up=not machine)
            machine = machine or describe_machine()
            bootstrap = Bootstrap(domain, len(dataset.samples))
            hashes = data_hash(domain, dataset), labels_hash(domain, dataset)
            for index, (predictor, timed) in enumerate(zip(self.predictors, passes, strict=True)):
                scores = score(dataset, timed.detections)
                calls[index] += timed.calls
                results[index][domain] = DomainResult(
                    **accuracy_figures(scores, bootstrap, predictor.threshold),
                    worst_frames=worst_frames(dataset, scores, predictor.threshold),
                    frames=len(dataset.samples),
                    split=dataset.split,
                    synthetic=dataset.synthetic,
                    data_hash=hashes[0],
                    labels_hash=hashes[1],
                    latency_ms=summarise(timed.calls),
                )
        models = [self._result(i, results[i], calls[i], machine) for i in range(len(self.subjects))]
        if self._corruptions:
            clean = [model.domains[self._corruptions.domain] for model in models]
            corrupted = self._corruptions.run(self.predictors, clean, workspace)
            for model, result in zip(models, corrupted, strict=True):
                model.corruptions = result
        for model in models:
            _add_mpc(model)
        return models

    def _result(
        self, index: int, domains: dict[str, DomainResult], calls: list[Seconds], machine: dict[str, str]
    ) -> ModelResult:
        subject = self.subjects[index]
        predictor = subject.predictor
        return ModelResult(
            name=subject.name,
            source_domain=self._sources[index],
            path=subject.path,
            model_hash=predictor.model_hash,
            backend=predictor.backend.name,
            backend_details=dict(predictor.backend.details),
            precision=predictor.precision,
            input_size=predictor.input_size,
            batch=predictor.batch,
            threshold=predictor.threshold,
            measured=datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
            machine=machine,
            load_s=subject.load_s,
            peak_memory_mb=subject.peak_memory_mb,
            throughput_fps=sum(result.frames for result in domains.values()) / float(np.sum(calls)),
            latency_ms=summarise(calls),
            domains=domains,
            notes=self._notes[index],
        )


def _add_mpc(model: ModelResult) -> None:
    targets = {
        name: result
        for name, result in model.domains.items()
        if name != model.source_domain and result.map50 is not None
    }
    if targets:
        # Each domain has resamples of its own, so the mean's interval is narrower than theirs.
        resamples = np.mean([unpack(result.resamples) for result in targets.values()], axis=0)
        model.mpc = fmean(result.map50 or 0 for result in targets.values())
        model.mpc_101 = fmean(result.map50_101 or 0 for result in targets.values())
        model.mpc_interval, model.resamples = interval(model.mpc, resamples), pack(resamples)
        model.mpc_over = list(targets)
    elif model.corruptions:
        cells = model.corruptions.map50
        model.mpc, model.mpc_interval, model.resamples = cells.mpc, cells.mpc_interval, cells.resamples
        model.mpc_over = ["corruptions"]


def _data_notes(domains: Mapping[str, Dataset]) -> list[str]:
    notes = []
    for name, dataset in domains.items():
        if dataset.problems:
            notes.append(
                f"{name} has {len(dataset.problems):,} problem(s), which 'godiff-edge data' lists. "
                f"The first, in {dataset.problems[0].file.name}: {dataset.problems[0].message}"
            )
    return notes
