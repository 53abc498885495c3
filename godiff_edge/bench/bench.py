"""The bench stage: models and a root of weather domains in, a report out."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from godiff_edge.bench.comparison import compare
from godiff_edge.bench.frames import PathLike
from godiff_edge.bench.gates import choose_baseline, run_gates
from godiff_edge.bench.measure import Measurement
from godiff_edge.bench.notes import notes_for
from godiff_edge.bench.page import render_page
from godiff_edge.bench.report import REPORT_FILE, ModelResult, Report
from godiff_edge.bench.subjects import Models, Subject, earlier_results, open_subjects
from godiff_edge.bench.suite import Suite
from godiff_edge.bench.text import render_markdown
from godiff_edge.errors import UserError
from godiff_edge.files import write_description, write_text
from godiff_edge.outputs import output_folder

MARKDOWN_FILE, PAGE_FILE = "report.md", "report.html"


def bench(
    models: Models,
    data: PathLike | None,
    out: PathLike,
    *,
    suite: Suite | None = None,
    backends: Sequence[str] = (),
    overwrite: bool = False,
) -> Report:
    """Score and time `models` on every domain in `data`, and write the report to `out`.

    `models` are paths of bundles, runs or earlier reports, or a mapping from names to those or to
    Predictors. Each runs on each of `backends`, by default on its own. `data` may be None where all are
    reports. A missed gate raises nothing: see `Report.passed`.
    """
    suite = suite or Suite()
    subjects = open_subjects(models, backends)
    to_measure = [subject for subject in subjects if isinstance(subject, Subject)]
    # Earlier reports are there to compare with, unless there is nothing else to judge.
    judged = [subject.name for subject in to_measure or subjects]
    baselines = _baselines(suite, judged)
    measurement = None
    if to_measure:
        if data is None:
            raise UserError("Give --data: a folder of weather domains or, for latency alone, of images.")
        measurement = Measurement(to_measure, Path(data), suite)

    with output_folder(
        Path(out),
        [MARKDOWN_FILE, PAGE_FILE, REPORT_FILE],
        overwrite=overwrite,
        inputs=measurement.folders if measurement else (),
        job=measurement.job if measurement else None,
    ) as workspace:
        measured = iter(measurement.run(workspace) if measurement else ())
        results = [next(measured) if isinstance(subject, Subject) else subject for subject in subjects]
        report = _assemble(results, judged, baselines, suite)
        write_text(workspace / MARKDOWN_FILE, render_markdown(report))
        write_text(workspace / PAGE_FILE, render_page(report, measurement.domains if measurement else {}))
        write_description(workspace / REPORT_FILE, report)
    return report


def _baselines(suite: Suite, judged: Sequence[str]) -> dict[str, ModelResult]:
    gates = suite.gates
    if gates.baseline is None:
        if gates.max_slowdown is not None:
            raise UserError("gates.max_slowdown needs an earlier report. Pass --baseline.")
        return {}
    candidates = earlier_results(Path(gates.baseline), "baseline")
    baselines = {name: choose_baseline(name, candidates) for name in judged}
    for baseline in baselines.values():
        if gates.max_slowdown is None and all(result.map50 is None for result in baseline.domains.values()):
            raise UserError(
                f"The baseline {gates.baseline} has no scores. To gate on latency, set gates.max_slowdown."
            )
    return baselines


def _assemble(
    results: list[ModelResult], judged: Sequence[str], baselines: dict[str, ModelResult], suite: Suite
) -> Report:
    gates = [
        gate
        for model in results
        if model.name in judged
        for gate in run_gates(suite.gates, model, baselines.get(model.name))
    ]
    comparisons = [compare(model, baselines[model.name]) for model in results if model.name in baselines]
    comparisons += [compare(model, results[0]) for model in results[1:]]
    models = [*results, *{baseline.name: baseline for baseline in baselines.values()}.values()]
    return Report(
        passed=all(gate.passed for gate in gates) if gates else None,
        gates=gates,
        notes=notes_for(models, comparisons),
        models=models,
        comparisons=comparisons,
        suite=suite.model_dump(),
        versions={"godiff-edge": version("godiff-edge")},
    )
