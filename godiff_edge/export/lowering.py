"""From the FP32 graph to one at the target's precision that has passed its checks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from itertools import islice

from godiff_edge.errors import UserError, suggestion
from godiff_edge.export.calibration import Batches
from godiff_edge.export.cpu_layout import lay_out_for_cpu
from godiff_edge.export.equalisation import equalise
from godiff_edge.export.fp16 import Fp16
from godiff_edge.export.gate import DomainResult, Gate
from godiff_edge.export.graph import Graph
from godiff_edge.export.int8 import Int8
from godiff_edge.export.parity import Parity
from godiff_edge.export.profile import Profile, cpu_flags
from godiff_edge.export.sensitivity import most_sensitive
from godiff_edge.runtime.agreement import Agreement
from godiff_edge.runtime.onnx_backend import OnnxBackend

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Trial:
    """A graph, and how it did."""

    graph: Graph
    backend: OnnxBackend
    agreement: Agreement
    domains: dict[str, DomainResult]
    float_layers: tuple[str, ...] = ()

    @property
    def fault(self) -> str | None:
        if not self.agreement.holds:
            return f"its detections differ from torch's ({self.agreement})"
        for domain, result in self.domains.items():
            if not result.passed:
                by_class, by_object = result.per_class, result.per_object
                return (
                    f"it loses accuracy in the {domain} domain "
                    f"(mAP {by_class.run:.1f} to {by_class.bundle:.1f}; "
                    f"AP over all objects {by_object.run:.1f} to {by_object.bundle:.1f})"
                )
        return None


def _backend_for(graph: Graph) -> OnnxBackend:
    # Only the form for TensorRT rounds weights within the graph.
    for_tensorrt = any(n.op_type == "QuantizeLinear" and n.input[0] in graph.constants for n in graph.nodes)
    return OnnxBackend(graph.serialised(), integer_kernels=not for_tensorrt)


def try_graph(graph: Graph, precision: str, batch: int, parity: Parity, gate: Gate | None) -> Trial:
    backend = _backend_for(graph)
    agreement = parity.agreement(parity.outputs(backend, batch), precision)
    # The gate is by far the slower check, and is spared where the other has failed.
    domains = gate.judge(replace(gate.run, backend=backend, batch=batch)) if gate and agreement.holds else {}
    return Trial(graph, backend, agreement, domains)


def lower(
    graph: Graph,
    profile: Profile,
    calibration: Batches,
    parity: Parity,
    gate: Gate | None,
) -> Trial:
    """While the checks fail, leave the 1, 2, 4, ... most sensitive layers in FP32."""
    chosen = _matching(profile.float_layers, [layer.name for layer in graph.layers])
    method = _calibrated(graph, profile, calibration, parity)
    layers = [name for name in method.layers if name not in chosen]
    if not layers:
        raise UserError(
            f"float_layers leaves no layer in {profile.precision}. Export to an FP32 target instead."
        )

    def distortion(lowered: Sequence[str]) -> float:
        candidate = method.lower(set(method.layers) - set(lowered))
        return parity.distortion(parity.outputs(_backend_for(candidate), profile.batch))

    ranking = islice(most_sensitive(layers, distortion), int(profile.gate.max_float_share * len(layers)))
    found: list[str] = []
    while True:
        kept = (*chosen, *found)
        trial = try_graph(method.lower(kept), profile.precision, profile.batch, parity, gate)
        if trial.fault is None:
            return replace(trial, float_layers=kept)
        state = (
            f"With {len(kept)} of {len(method.layers)} layers in FP32, the {profile.precision} graph fails"
        )
        logger.info("%s: %s. Looking for sensitive layers.", state, trial.fault)
        more = list(islice(ranking, max(1, len(found))))
        if not more:
            raise UserError(
                f"{state}: {trial.fault}. Nothing was written. Choose a target of higher precision, or "
                "raise gate.max_float_share, calibration.frames or gate.max_loss with --set."
            )
        found += more


def _calibrated(graph: Graph, profile: Profile, calibration: Batches, parity: Parity) -> Fp16 | Int8:
    if profile.precision == "fp16":
        return Fp16(graph, calibration)
    graph = equalise(graph, parity.batches(profile.batch))
    if not profile.for_cpu:
        return Int8(graph, calibration, for_cpu=False)
    amx = "amx_int8" in cpu_flags() if profile.amx == "auto" else profile.amx
    return Int8(lay_out_for_cpu(graph), calibration, for_cpu=True, amx=amx)


def _matching(patterns: Sequence[str], layers: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in layers):
            raise UserError(f"float_layers: no layer matches '{pattern}'. {suggestion(pattern, layers)}")
    return [name for name in layers if any(fnmatchcase(name, pattern) for pattern in patterns)]
