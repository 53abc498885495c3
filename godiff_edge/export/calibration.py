"""The range of values that each tensor takes on real frames."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from godiff_edge.export.graph import Builder, Graph
from godiff_edge.runtime.onnx_backend import OnnxBackend

Ranges = dict[str, tuple[float, float]]


def measure_ranges(graph: Graph, tensors: Iterable[str], batches: Iterable[NDArray[np.uint8]]) -> Ranges:
    """The least and the greatest value, widened to include 0. Reduced in the graph, so memory stays flat."""
    names = sorted(tensors)
    builder = Builder(graph, list(graph.nodes))
    extremes = [
        builder.add(reduction, [name], f"{name}/{reduction}", keepdims=0)
        for name in names
        for reduction in ("ReduceMin", "ReduceMax")
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, []) for name in extremes]
    backend = OnnxBackend(replace(graph, nodes=builder.nodes, outputs=outputs).pruned().serialised())
    seen = np.array([list(backend.run(images).values()) for images in batches])
    lows, highs = seen[:, 0::2].min(0, initial=0), seen[:, 1::2].max(0, initial=0)
    return {name: (float(low), float(high)) for name, low, high in zip(names, lows, highs, strict=True)}
