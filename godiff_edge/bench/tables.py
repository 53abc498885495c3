"""The report's tables as plain text cells, for the terminal, report.md and report.html alike."""

from dataclasses import dataclass
from statistics import fmean

from godiff_edge.bench.report import (
    METRIC_NAMES,
    THIN_CLASS,
    Comparison,
    CorruptionResult,
    Difference,
    Interval,
    Latency,
    ModelResult,
    Percentiles,
    Report,
)

NOT_AVAILABLE = "n/a"


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    footnote: str = ""
    text_columns: int = 1  # The first so many are words, and the rest are figures.


def figure(value: float | None, decimals: int = 1) -> str:
    return NOT_AVAILABLE if value is None else f"{value:.{decimals}f}"


def span(interval: Interval | None, sign: str = "") -> str:
    return "" if interval is None else f"{interval[0]:{sign}.1f} to {interval[1]:{sign}.1f}"


def milliseconds(value: float) -> str:
    return figure(value, 2 if value < 10 else 1)


def verdict(report: Report) -> str:
    if report.passed is None:
        return "No gates were set"
    if report.passed:
        return f"PASS: {len(report.gates)} of {len(report.gates)} gates met"
    return f"FAIL: {len(report.misses)} of {len(report.gates)} gates missed"


def setup(model: ModelResult) -> str:
    width, height = model.input_size
    machine = model.machine
    gpu = None if model.backend.endswith("cpu") else model.backend_details.get("gpu") or machine.get("GPU")
    device = machine.get("Board") or gpu or f"{machine.get('CPU')}, {machine.get('Cores')} cores"
    return f"{model.backend}, {model.precision}, {width}x{height}, batch {model.batch}, on {device}"


def domain_label(model: ModelResult, domain: str) -> str:
    return f"{domain} (source)" if domain == model.source_domain else domain


def summary_table(model: ModelResult) -> Table:
    rows = [
        [
            domain_label(model, name),
            f"{result.frames:,}",
            figure(result.map50),
            span(result.map50_interval),
            *_percentiles(result.latency_ms),
        ]
        for name, result in model.domains.items()
    ]
    if model.mpc is not None:
        name = "mPC (corruptions)" if model.mpc_over == ["corruptions"] else "mPC"
        rows.append([name, "", figure(model.mpc), span(model.mpc_interval), "", "", ""])
    return Table("mAP50 and latency", ["Domain", "Frames", "mAP50", "95% interval", *_MS_HEADER], rows)


def class_names(model: ModelResult) -> list[str]:
    """The commonest first."""
    boxes: dict[str, int] = {}
    for result in model.domains.values():
        for name, one in result.classes.items():
            boxes[name] = boxes.get(name, 0) + one.boxes
    return sorted(boxes, key=lambda name: -boxes[name])


def class_table(model: ModelResult) -> Table:
    rows = [
        [
            name,
            *(
                figure(result.ap50[name]) + ("*" if result.classes[name].too_few_boxes else " ")
                if name in result.classes
                else f"{NOT_AVAILABLE} "
                for result in model.domains.values()
            ),
        ]
        for name in class_names(model)
    ]
    is_thin = any(cell.endswith("*") for row in rows for cell in row[1:])
    footnote = f"* Fewer than {THIN_CLASS} boxes: weak evidence." if is_thin else ""
    return Table("AP50 by class", ["Class", *model.domains], rows, footnote)


def threshold_table(model: ModelResult) -> Table:
    rows = [
        [name, figure(result.precision), figure(result.recall), figure(result.false_alarms_per_frame, 2)]
        for name, result in model.domains.items()
        if result.false_alarms_per_frame is not None
    ]
    header = ["Domain", "Precision", "Recall", "False alarms a frame"]
    return Table(f"At the working threshold, {model.threshold:.2f}", header, rows)


def coco_table(model: ModelResult) -> Table:
    rows = [
        [name, *map(figure, [one.coco_ap, one.map50_101, one.coco_ap75, *one.coco_ap_by_size.values()])]
        for name, one in model.domains.items()
        if one.coco_ap is not None
    ]
    footnote = "" if model.mpc_101 is None else f"mPC by this AP50 is {model.mpc_101:.1f}."
    return Table("COCO AP", ["Domain", "AP", "AP50", "AP75", "Small", "Medium", "Large"], rows, footnote)


def stage_table(model: ModelResult) -> Table:
    latencies = {name: result.latency_ms for name, result in model.domains.items()}
    rows = [
        [name, *(" / ".join(_percentiles(stage)) for stage in _stages(latency))]
        for name, latency in latencies.items()
    ]
    header = ["Domain", "Preprocessing", "Model", "Postprocessing"]
    return Table("Latency by stage, p50 / p95 / p99 in ms", header, rows, costs(model))


def costs(model: ModelResult) -> str:
    parts = [f"{model.throughput_fps:.1f} frames a second"]
    if model.load_s is not None:
        parts.append(f"loads in {model.load_s:.2f} s")
    if model.peak_memory_mb is not None:
        parts.append(f"peak memory {model.peak_memory_mb:,.0f} MiB")
    return ", ".join(parts) + "."


def corruption_table(result: CorruptionResult) -> Table:
    score = result.headline
    severities = sorted({severity for cells in score.cells.values() for severity in cells})
    rows = [
        [name, *(figure(cells.get(severity)) for severity in severities), figure(fmean(cells.values()))]
        for name, cells in score.cells.items()
    ]
    groups = ", ".join(f"{group} {value:.1f}" for group, value in score.groups.items())
    footnote = (
        f"Clean {score.clean:.1f}, mPC {score.mpc:.1f} ({span(score.mpc_interval)}), "
        f"rPC {figure(score.rpc)}. Groups: {groups}."
    )
    title = f"{METRIC_NAMES[result.metric]} of {result.domain} under corruption, by severity"
    return Table(title, ["Corruption", *map(str, severities), "Mean"], rows, footnote)


def comparison_tables(report: Report) -> list[Table]:
    tables = []
    for pair in report.comparisons:
        changes = {**pair.domains, "mPC": pair.mpc, "corruption mPC": pair.corruption_mpc}
        rows = [
            [name, f"{change.points:+.1f}", span(change.interval, "+"), judgement(change)]
            for name, change in changes.items()
            if change
        ]
        header = ["Domain", "Difference", "95% interval", "Reading"]
        tables.append(Table(f"{pair.model} against {pair.reference}", header, rows, f"{pace(report, pair)}."))
    return tables


def judgement(change: Difference) -> str:
    if not change.is_clear:
        return "the same" if change.interval == (0, 0) else "within noise"
    return "better" if change.interval[0] > 0 else "worse"


def pace(report: Report, pair: Comparison) -> str:
    if any(
        "emulated" in each.precision for each in report.models if each.name in (pair.model, pair.reference)
    ):
        return "Emulated, so speed is not compared"
    speedup = pair.speedup
    return f"{speedup:.2f}x as fast at p50" if speedup >= 1 else f"{1 / speedup:.2f}x as slow at p50"


def gate_table(report: Report) -> Table:
    rows = [
        ["pass" if gate.passed else "MISS", gate.model, gate.gate, gate.measured, gate.wanted]
        for gate in sorted(report.gates, key=lambda gate: gate.passed)
    ]
    return Table("Gates", ["Result", "Model", "Gate", "Measured", "Wanted"], rows, text_columns=3)


def provenance_table(report: Report) -> Table:
    """A column for each model, so that two boards stand side by side."""
    columns = [
        {
            "Measured": model.measured,
            "Read from": model.from_report or "",
            "Model": model.path or "",
            "Model hash": model.model_hash[:16],
            "Back end": model.backend,
            "Precision": model.precision,
            **model.backend_details,
            **model.machine,
        }
        for model in report.models
    ]
    names = dict.fromkeys(name for column in columns for name, value in column.items() if value)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    header = ["", *(model.name for model in report.models)]
    return Table("Machine and back end", header, rows, text_columns=len(header))


_MS_HEADER = ["p50 ms", "p95 ms", "p99 ms"]


def _stages(latency: Latency) -> list[Percentiles]:
    return [latency.preprocess, latency.model, latency.postprocess]


def _percentiles(latency: Percentiles) -> list[str]:
    return [milliseconds(value) for value in (latency.p50, latency.p95, latency.p99)]
