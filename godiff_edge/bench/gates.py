"""Holding results against a suite's gates. A figure that could not be measured is a miss, never a pass."""

from collections.abc import Collection, Iterator, Sequence

from godiff_edge.bench.comparison import compare
from godiff_edge.bench.domains import require_domain
from godiff_edge.bench.machine import IDENTITY
from godiff_edge.bench.report import Difference, GateResult, ModelResult
from godiff_edge.bench.suite import Gates
from godiff_edge.errors import UserError, suggestion

_Check = tuple[str, bool, str, str]  # The gate, whether it passed, what was wanted, what was measured.


def check_gate_names(gates: Gates, domains: Collection[str], classes: Collection[str]) -> None:
    """Refuse a slip in the suite before the detectors run."""
    for domain in [*(gates.min_map50 if isinstance(gates.min_map50, dict) else ()), *gates.min_ap50]:
        require_domain(domain, domains, "is not scored")
    for name in (name for floors in gates.min_ap50.values() for name in floors):
        if name not in classes:
            raise UserError(f"gates.min_ap50 names the class '{name}'. {suggestion(name, classes)}")


def choose_baseline(name: str, candidates: Sequence[ModelResult]) -> ModelResult:
    """The earlier report's only model, or else the one that had this name."""
    chosen = [model for model in candidates if len(candidates) == 1 or model.name == f"{name} (baseline)"]
    if not chosen:
        raise UserError(
            f"The baseline {candidates[0].from_report} has several models, and none is called {name}. "
            "Give a report of one model."
        )
    return chosen[0]


def run_gates(gates: Gates, model: ModelResult, baseline: ModelResult | None) -> list[GateResult]:
    checks = [*_limits(gates, model), *(_regressions(gates, model, baseline) if baseline else ())]
    return [
        GateResult(model=model.name, gate=gate, passed=passed, wanted=wanted, measured=measured)
        for gate, passed, wanted, measured in checks
    ]


def _limits(gates: Gates, model: ModelResult) -> Iterator[_Check]:
    floors = gates.min_map50
    for name, floor in (floors if isinstance(floors, dict) else dict.fromkeys(model.domains, floors)).items():
        yield _at_least(f"{name} mAP50", model.domains[name].map50 if name in model.domains else None, floor)
    for name, by_class in gates.min_ap50.items():
        ap50 = model.domains[name].ap50 if name in model.domains else {}
        for label, floor in by_class.items():
            yield _at_least(f"{name} {label} AP50", ap50.get(label), floor)
    corrupted = model.corruptions.headline if model.corruptions else None
    for gate, value, least in [
        ("mPC", model.mpc, gates.min_mpc),
        ("corruption mPC", corrupted.mpc if corrupted else None, gates.min_corruption_mpc),
        ("rPC", corrupted.rpc if corrupted else None, gates.min_rpc),
    ]:
        if least is not None:
            yield _at_least(gate, value, least)
    if (most := gates.max_p99_ms) is not None:
        for name, result in model.domains.items():
            p99 = result.latency_ms.p99
            yield f"{name} p99", p99 <= most, f"at most {most:g} ms", f"{_shown(p99, most)} ms"


def _regressions(gates: Gates, model: ModelResult, baseline: ModelResult) -> Iterator[_Check]:
    comparison = compare(model, baseline)
    labelled = [name for name, result in baseline.domains.items() if result.map50 is not None]
    changes: dict[str, Difference | None] = {
        f"{name} mAP50": comparison.domains.get(name) for name in labelled
    }
    if baseline.mpc is not None:
        changes["mPC"] = comparison.mpc
    if baseline.corruptions:
        changes["corruption mPC"] = comparison.corruption_mpc
    floor = -gates.max_drop or 0.0
    for name, change in changes.items():
        measured = _shown(change.points, floor, "+") if change else "not measured on the baseline's data"
        passed = change is not None and change.points >= floor
        yield f"{name} against the baseline", passed, f"{floor:g} or better", measured
    if (most := gates.max_slowdown) is not None:
        ratio = 1 / comparison.speedup
        differs = [key for key in IDENTITY if model.machine.get(key) != baseline.machine.get(key)]
        measured = f"not comparable (another {differs[0]})" if differs else f"{_shown(ratio, most)}x"
        yield "p50 against the baseline", not differs and ratio <= most, f"at most {most:g}x", measured


def _at_least(gate: str, value: float | None, floor: float) -> _Check:
    measured = "not measured" if value is None else _shown(value, floor)
    return gate, value is not None and value >= floor, f"at least {floor:g}", measured


def _shown(value: float, limit: float, sign: str = "") -> str:
    """With as many decimals as it takes to tell a near miss from its limit."""
    decimals = next((n for n in range(2, 7) if round(value, n) != round(limit, n)), 2)
    return f"{value:{sign}.{decimals}f}"
