"""report.html: one file with no scripts, which loads nothing from anywhere."""

import base64
from collections.abc import Mapping
from pathlib import Path

import jinja2

from godiff_edge.bench import charts, tables
from godiff_edge.bench.frames import map_ahead
from godiff_edge.bench.report import METRIC_NAMES, THIN_CLASS, DomainResult, ModelResult, Report
from godiff_edge.data.images import encode_jpeg, read_sample
from godiff_edge.data.letterbox import fitted_size, resize
from godiff_edge.data.records import Dataset, Sample, readable

PICTURE_SIZE = (960, 720)  # At most.

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    optimized=False,  # Each template is rendered once, so compiling it is most of the work.
)
_TEMPLATES.filters.update(figure=tables.figure, span=tables.span, ms=tables.milliseconds)
_TEMPLATES.globals.update(charts=charts, tables=tables, METRIC_NAMES=METRIC_NAMES, THIN_CLASS=THIN_CLASS)


def render_page(report: Report, domains: Mapping[str, Dataset]) -> str:
    """`domains` has the pixels of the worst frames. report.json holds none, so earlier reports show none."""
    scored = [model for model in report.models if _scored(model)]
    results = [result for model in scored for result in _scored(model).values()]
    tops = [result.map50_interval[1] for result in results if result.map50_interval]
    floors = report.suite["gates"]["min_map50"]
    floors = floors if isinstance(floors, dict) else dict.fromkeys(report.domains, floors)
    floors = floors | {"mPC": report.suite["gates"]["min_mpc"]}
    changes = [
        end
        for pair in report.comparisons
        for change in filter(None, [*pair.domains.values(), pair.mpc, pair.corruption_mpc])
        for end in change.interval
    ]
    latencies = [result.latency_ms for model in scored for result in model.domains.values()]
    return _TEMPLATES.get_template("report.html").render(
        report=report,
        scored=scored,
        scored_domains=_scored,
        weakest=_weakest,
        floors=floors,
        p99_limit=report.suite["gates"]["max_p99_ms"],
        score_axis=charts.linear_axis(
            [*tops, *(result.map50 or 0 for result in results), *filter(None, floors.values())]
        ),
        change_axis=charts.linear_axis([*changes, -1, 1]),
        speed_axis=charts.latency_axis([end for one in latencies for end in (one.p50, one.p99)] or [1]),
        pictures=_pictures(report, domains),
    )


def _scored(model: ModelResult) -> dict[str, DomainResult]:
    return {name: result for name, result in model.domains.items() if result.map50 is not None}


def _weakest(model: ModelResult) -> str | None:
    return min(_scored(model), key=lambda name: model.domains[name].map50 or 0, default=None)


def _pictures(report: Report, domains: Mapping[str, Dataset]) -> dict[tuple[str, str], tuple[int, str]]:
    """By domain and file, a number and the JPEG in base64. Models that fail on one frame share it."""
    wanted = {
        (domain, frame.file)
        for model in report.models
        if model.from_report is None
        for domain, result in model.domains.items()
        for frame in result.worst_frames
    }
    samples = {
        key: sample
        for domain, dataset in domains.items()
        for sample in dataset.samples
        if (key := (domain, readable(dataset.key(sample)))) in wanted
    }
    return dict(zip(samples, enumerate(map_ahead(_jpeg, samples.values())), strict=True))


def _jpeg(sample: Sample) -> str:
    image = read_sample(sample)
    if image.shape[1] > PICTURE_SIZE[0] or image.shape[0] > PICTURE_SIZE[1]:
        image = resize(image, *fitted_size((image.shape[1], image.shape[0]), PICTURE_SIZE))
    return base64.b64encode(encode_jpeg(image, 80)).decode()
