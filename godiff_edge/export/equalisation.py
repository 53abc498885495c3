"""Evening out the channels of each feature map, at no cost when the graph runs.

A map has one INT8 range, and in a pretrained backbone one channel can be twenty times the typical one,
which is then left with a dozen levels. But a channel can be divided by any positive number in the
convolutions that write it, and multiplied by it in those that read it: ReLUs, pooling and residual sums let
the factor through.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from onnx import NodeProto

from godiff_edge.export.calibration import Batches, observe
from godiff_edge.export.graph import Graph, is_full_precision
from godiff_edge.export.rounding import Floats, per_weight

_LET_FACTORS_THROUGH = {"Relu", "LeakyRelu", "MaxPool", "AveragePool", "Resize", "Add"}
_MAPS_SHARE = 0.7  # At 1 the maps come out even, and at 0 the weights that read them.


@dataclass(eq=False)
class _Stream:
    """Tensors that must share their factors, such as all the sums of one stage of a ResNet."""

    tensors: list[str] = field(default_factory=list)
    writers: list[NodeProto] = field(default_factory=list)
    readers: list[NodeProto] = field(default_factory=list)
    is_closed: bool = True  # Nothing else reads it, so that its factors can be undone.


def equalise(graph: Graph, batches: Batches) -> Graph:
    """The same function, in weights and maps that round better."""
    streams = _streams(graph)
    if not streams:
        return graph
    lows, highs, _ = observe(graph, batches, (name for stream in streams for name in stream.tensors))
    constants = dict(graph.constants)
    for stream in streams:
        peaks: Floats = np.max([np.maximum(highs[name], -lows[name]).max(0) for name in stream.tensors], 0)
        pulls = [_pull(constants[reader.input[1]], len(peaks)) for reader in stream.readers]
        pull: Floats = np.max(pulls, 0)
        factors = (_floored(peaks) ** _MAPS_SHARE / _floored(pull) ** (1 - _MAPS_SHARE)).astype(np.float32)
        factors /= np.median(factors)
        for writer in stream.writers:
            for name in writer.input[1:]:
                constants[name] = (constants[name].T / factors).T
        for reader in stream.readers:
            weight = constants[reader.input[1]]
            constants[reader.input[1]] = weight * per_weight(factors, weight)[..., None, None]
    return replace(graph, constants=constants)


def _pull(weight: Floats, channels: int) -> Floats:
    """Per input channel: how much of their 8-bit range the weights that read it take up."""
    peaks = np.abs(weight).max((2, 3))
    shares = peaks / peaks.max(1, keepdims=True).clip(1e-12)
    return np.sqrt((shares.reshape(channels // weight.shape[1], -1, weight.shape[1]) ** 2).mean(1)).ravel()


def _floored(values: Floats) -> Floats:
    """A channel that was silent on these frames must not be blown up for the ones on which it isn't."""
    return np.maximum(values, max(float(np.median(values)) / 2, float(values.max()) / 1000, 1e-6))


def _streams(graph: Graph) -> list[_Stream]:
    stream_of: dict[str, _Stream] = {}
    for node in graph.nodes:
        read = list(dict.fromkeys(stream_of[name] for name in node.input if name in stream_of))
        output = node.output[0]
        if _is_rescalable(graph, node):
            for stream in read:
                stream.readers.append(node)
            stream_of[output] = _Stream([output], [node])
        elif _lets_factors_through(graph, node, stream_of):
            joined = read[0]
            for other in read[1:]:
                joined.tensors += other.tensors
                joined.writers += other.writers
                joined.readers += other.readers
                joined.is_closed &= other.is_closed
            joined.tensors.append(output)
            stream_of.update(dict.fromkeys(joined.tensors, joined))
        else:
            for stream in read:
                stream.is_closed = False
    return [stream for stream in dict.fromkeys(stream_of.values()) if stream.is_closed and stream.readers]


def _is_rescalable(graph: Graph, node: NodeProto) -> bool:
    """A convolution whose weights no other node shares."""
    own = all(name in graph.constants and len(graph.readers[name]) == 1 for name in node.input[1:])
    return (
        node.op_type == "Conv"
        and own
        and not is_full_precision(node)
        and len(graph.shape(node.output[0]) or ()) == 4
    )


def _lets_factors_through(graph: Graph, node: NodeProto, stream_of: dict[str, _Stream]) -> bool:
    maps = node.input if node.op_type == "Add" else node.input[:1]
    if node.op_type not in _LET_FACTORS_THROUGH or not all(name in stream_of for name in maps):
        return False
    return len({(graph.shape(name) or ())[1:2] for name in (*maps, node.output[0])}) == 1  # No broadcast.
