"""A suite: what to score, and what a release has to reach. Imports nothing heavy."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from godiff_edge.settings import Settings

Percent = Annotated[float, Field(ge=0, le=100)]
Metric = Literal["map50", "coco_ap"]


class CorruptionSettings(Settings):
    enabled: bool = False
    metric: Metric = "coco_ap"  # What the tables and the gates use. report.json has both.
    names: Annotated[tuple[str, ...], Field(min_length=1)] | None = None  # By default all 15.
    severities: Annotated[tuple[Literal[1, 2, 3, 4, 5], ...], Field(min_length=1)] = (1, 2, 3, 4, 5)
    seed: NonNegativeInt = 0
    folder: str | None = None  # Holds corruption/severity/..., corrupted beforehand.


class Gates(Settings):
    min_map50: dict[str, Percent] | Percent = {}  # By domain, or one figure for every domain.
    min_ap50: dict[str, dict[str, Percent]] = {}  # By domain, then class.
    min_mpc: Percent | None = None
    min_corruption_mpc: Percent | None = None
    min_rpc: Percent | None = None
    max_p99_ms: PositiveFloat | None = None  # In every domain.
    baseline: str | None = None  # An earlier report.
    max_drop: Percent = 0.5  # Points of any mAP or mPC that may be lost against the baseline.
    max_slowdown: PositiveFloat | None = None  # Median latency over the baseline's.


class Suite(Settings):
    source: str | None = None  # The domain that mPC leaves out and that is corrupted.
    domains: dict[str, PositiveInt | None] = {}  # The only ones to score, with the frames each must have.
    class_map: dict[str, str | None] = {}  # Old name to new, in the data and the model. None leaves it out.
    corruptions: CorruptionSettings = CorruptionSettings()
    gates: Gates = Gates()
