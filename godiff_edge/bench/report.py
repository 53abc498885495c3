"""What report.json holds. Scores are percentages, and intervals are 95% bootstrap intervals over frames."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from godiff_edge.bench.suite import Metric
from godiff_edge.files import RUN_FILE, Description, read_description
from godiff_edge.runtime.bundle import MANIFEST_FILE

REPORT_FILE = "report.json"
_MODEL_FILES = (MANIFEST_FILE, RUN_FILE)
THIN_CLASS = 50  # With fewer boxes, one more hit can move a class's 11-point AP by several points.
METRIC_NAMES = {"map50": "mAP50", "coco_ap": "COCO AP"}
RULES = {
    "mAP50": "VOC07 11-point AP at IoU 0.5 over boxes of every size, averaged over the classes that the "
    "domain has. Difficult objects, crowds and ignored regions count neither way.",
    "mPC": "The mean mAP50 of the target domains. The source domain is left out.",
    "COCO AP": "101-point AP averaged over IoU 0.5 to 0.95. Small is under 32x32 pixels of the frame, and "
    "large is over 96x96.",
    "Intervals": "95%, from 1,000 resamples of the frames. Differences resample both models alike. They "
    "cover the choice of frames, not the chance in training.",
    "Latency": "From a decoded frame to boxes in its pixels, one batch at a time, after a warm-up, with "
    "nothing else running in the process. The model's part includes copies to and from a GPU.",
}

Interval = tuple[float, float]
Box = tuple[float, float, float, float]


class Percentiles(BaseModel):
    p50: float
    p95: float
    p99: float
    mean: float
    max: float


class Latency(Percentiles):
    """Milliseconds per call. A frame waits for its whole batch, so nothing is divided by the batch size."""

    preprocess: Percentiles
    model: Percentiles
    postprocess: Percentiles
    calls: int
    quantiles: list[float]  # At 0, 1, ... 100%.


class Mark(BaseModel):
    box: Box
    label: str
    score: float | None = None  # None for a miss.


class WorstFrame(BaseModel):
    file: str
    size: tuple[int, int]
    hits: list[Mark]
    misses: list[Mark]
    false_alarms: list[Mark]
    ignored: list[Box]


class ClassResult(BaseModel):
    boxes: int
    too_few_boxes: bool
    ap50_interval: Interval
    precision: float | None  # At the working threshold. None where the model reported nothing.
    recall: float
    curve: list[float]  # Precision at recall 0, 2, ... 100%.


class DomainResult(BaseModel):
    map50: float | None = None
    map50_interval: Interval | None = None
    ap50: dict[str, float] = {}
    map50_101: float | None = None
    coco_ap: float | None = None
    coco_ap75: float | None = None
    coco_ap_by_size: dict[str, float | None] = {}
    precision: float | None = None  # These three are at the working threshold, over all classes.
    recall: float | None = None
    false_alarms_per_frame: float | None = None
    frames: int
    boxes: int = 0
    split: str | None = None
    synthetic: bool = False
    data_hash: str  # Two results are paired only where this is the same,
    labels_hash: str | None = None  # or this, which leaves out the classes that only other domains have.
    latency_ms: Latency
    classes: dict[str, ClassResult] = {}
    worst_frames: list[WorstFrame] = []
    resamples: str = Field(
        default="", repr=False
    )  # Of map50, packed, so that a later report can pair with this one.


class CorruptionScore(BaseModel):
    """The corruption protocol in one metric."""

    clean: float
    mpc: float  # The mean over all cells, so not the mean of the groups.
    mpc_interval: Interval
    rpc: float | None  # mPC as a percentage of the clean score.
    groups: dict[str, float]
    cells: dict[str, dict[int, float]]  # By corruption, then severity.
    resamples: str = Field(repr=False)


class CorruptionResult(BaseModel):
    domain: str
    metric: Metric
    complete: bool  # All 15 corruptions at all 5 severities.
    folder: str | None  # Where the corrupted images came from, unless they were made on the fly.
    data_hash: str
    map50: CorruptionScore
    coco_ap: CorruptionScore

    @property
    def headline(self) -> CorruptionScore:
        return getattr(self, self.metric)


class ModelResult(BaseModel):
    name: str
    mpc: float | None = None
    mpc_interval: Interval | None = None
    mpc_101: float | None = None
    mpc_over: list[str] = []  # The target domains; ["corruptions"] where there are only those.
    source_domain: str | None
    path: str | None
    model_hash: str
    backend: str
    backend_details: dict[str, str]
    precision: str
    input_size: tuple[int, int]
    batch: int
    threshold: float
    measured: str  # When, in UTC.
    machine: dict[str, str]
    load_s: float | None
    peak_memory_mb: float | None
    throughput_fps: float
    latency_ms: Latency  # Over all domains.
    domains: dict[str, DomainResult]
    corruptions: CorruptionResult | None = None
    from_report: str | None = None  # Set where the figures were read from an earlier report.
    notes: list[str] = []
    resamples: str = Field(default="", repr=False)  # Of mpc.


class Difference(BaseModel):
    points: float
    interval: Interval

    @property
    def is_clear(self) -> bool:
        return self.interval[0] > 0 or self.interval[1] < 0


class Comparison(BaseModel):
    """`model` less `reference`, wherever both were scored on the same frames and labels."""

    model: str
    reference: str
    mpc: Difference | None
    corruption_mpc: Difference | None
    domains: dict[str, Difference]
    speedup: float  # The reference's median latency per frame over the model's.


class GateResult(BaseModel):
    model: str
    gate: str
    passed: bool
    wanted: str
    measured: str

    def __str__(self) -> str:
        return f"{self.model}: {self.gate} is {self.measured}, and must be {self.wanted}"


class Report(Description):
    format: str = "godiff-edge report"
    version: int = 1
    passed: bool | None  # None where the suite has no gates.
    gates: list[GateResult]
    notes: list[str]
    models: list[ModelResult] = Field(min_length=1)
    comparisons: list[Comparison]
    rules: dict[str, str] = RULES
    suite: dict[str, Any]
    versions: dict[str, str]

    @property
    def misses(self) -> list[GateResult]:
        return [gate for gate in self.gates if not gate.passed]

    @property
    def domains(self) -> list[str]:
        return list(dict.fromkeys(domain for model in self.models for domain in model.domains))


def is_report(path: Path) -> bool:
    """A model's folder means the model, even where an earlier bench wrote its report there."""
    if path.name in _MODEL_FILES or any((path / name).exists() for name in _MODEL_FILES):
        return False
    return (path / REPORT_FILE).is_file() or path.suffix == ".json"


def read_report(path: Path) -> Report:
    """`path` is a report.json, under any name, or the folder that holds one."""
    return read_description(path if path.is_file() or path.suffix == ".json" else path / REPORT_FILE, Report)
