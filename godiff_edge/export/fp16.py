"""FP16, written into the graph as casts, so that a strongly typed engine does exactly what the file says."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from godiff_edge.export.calibration import Batches, observe
from godiff_edge.export.graph import LAYER_TYPES, Builder, Graph, is_full_precision

# What follows a layer into FP16. Norms, softmax, reductions and powers are absent, and so stay in FP32.
_FOLLOWERS = {
    *("Add", "Sub", "Mul", "Div", "Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "Erf", "Tanh"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Pad"),
    *("Concat", "Split", "Slice", "Gather", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"),
}
# A quarter of the largest FP16 value, since calibration does not see the largest that a tensor will take.
_SAFE_MAGNITUDE = 65504 / 4


class Fp16:
    def __init__(self, graph: Graph, calibration: Batches) -> None:
        self.graph = graph
        self.layers = [layer.name for layer in graph.layers]
        grids = [node.input[1] for node in graph.nodes if node.op_type == "GridSample"]
        self._grids = graph.upstream(grids, lambda node: node.op_type not in LAYER_TYPES)
        candidates = {name for node in self._lowered_nodes((), set()) for name in self._floats(node)}
        lows, highs, _ = observe(graph, calibration, candidates - set(graph.constants))
        values = {name: np.maximum(highs[name], -lows[name]) for name in lows} | graph.constants
        self._unfit = {name for name in candidates if not _fits(values[name], name in graph.constants)}

    def lower(self, float_layers: Collection[str]) -> Graph:
        """Each FP32 tensor keeps its name, and gains an FP16 twin where a lowered node needs one."""
        builder, twins = Builder(self.graph), dict[str, str]()
        lowered = {node.name for node in self._lowered_nodes(float_layers, self._unfit)}
        for node in self.graph.nodes:
            if node.name not in lowered:
                builder.nodes.append(node)
                continue
            floats = self._floats(node)
            for name in floats:
                if name not in twins:
                    twins[name] = f"{name}/fp16"
                    if name in self.graph.constants:
                        builder.constant(twins[name], self.graph.constants[name].astype(np.float16))
                    elif name in node.input:
                        builder.add("Cast", [name], twins[name], to=TensorProto.FLOAT16)
            inputs, outputs = (
                [twins[n] if n in floats else n for n in side] for side in (node.input, node.output)
            )
            builder.rewire(node, inputs, outputs)
            for name in node.output:
                builder.add("Cast", [twins[name]], name, to=TensorProto.FLOAT)
        return builder.graph()

    def _lowered_nodes(self, float_layers: Collection[str], unfit: set[str]) -> list[NodeProto]:
        lowered, in_fp16 = [], set[str]()
        for node in self.graph.nodes:
            if node.op_type in LAYER_TYPES:
                wanted = node.name not in float_layers
            else:
                outputs = set(node.output)
                between_layers = in_fp16.intersection(node.input) and outputs & self.graph.before_layers
                wanted = node.op_type in _FOLLOWERS and bool(between_layers) and not outputs & self._grids
            if wanted and not is_full_precision(node) and unfit.isdisjoint(self._floats(node)):
                lowered.append(node)
                in_fp16.update(node.output)
        return lowered

    def _floats(self, node: NodeProto) -> list[str]:
        inputs = node.input[:1] if node.op_type == "Resize" else node.input  # Its scales are always FP32.
        return [
            name for name in (*inputs, *node.output) if self.graph.element_type(name) == TensorProto.FLOAT
        ]


def _fits(values: NDArray[Any], is_constant: bool) -> bool:
    largest = np.abs(values).max(initial=0)
    # A lone tiny constant, such as the epsilon under a division, would round to 0.
    underflows = is_constant and values.size == 1 and 0 < largest < np.finfo(np.float16).tiny
    return bool(largest <= _SAFE_MAGNITUDE) and not underflows
