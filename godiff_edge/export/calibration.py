"""What values a graph's tensors take on real frames."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper

from godiff_edge.export.graph import Builder, Graph
from godiff_edge.runtime.onnx_backend import OnnxBackend

Batches = Iterable[NDArray[np.uint8]]
Observed = dict[str, NDArray[np.float32]]  # For each tensor, a row per batch.


def observe(
    graph: Graph, batches: Batches, extremes_of: Iterable[str], means_of: Iterable[str] = ()
) -> tuple[Observed, Observed, Observed]:
    """Minima, maxima and means. They are reduced in the graph, so that memory stays flat.

    A 4-D tensor has each of them per channel, and a 2-D one has a mean per column.
    """
    builder, extremes = Builder(graph, list(graph.nodes)), sorted(extremes_of)

    def reduced(tensor: str, reduction: str) -> str:
        rank = len(graph.shape(tensor) or ())
        axes = [0, 2, 3] if rank == 4 else [0] if (rank, reduction) == (2, "ReduceMean") else None
        return builder.add(reduction, [tensor], f"{tensor}/{reduction}", keepdims=0, axes=axes)

    groups = [
        {tensor: reduced(tensor, reduction) for tensor in tensors}
        for reduction, tensors in (
            ("ReduceMin", extremes),
            ("ReduceMax", extremes),
            ("ReduceMean", sorted(means_of)),
        )
    ]
    outputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        for group in groups
        for name in group.values()
    ]
    backend = OnnxBackend(replace(graph, nodes=builder.nodes, outputs=outputs).pruned().serialised())
    seen = [backend.run(images) for images in batches]
    lows, highs, means = (
        {tensor: np.array([values[name] for values in seen]) for tensor, name in group.items()}
        for group in groups
    )
    return lows, highs, means
