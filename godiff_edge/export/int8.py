"""INT8, written into the graph as QuantizeLinear and DequantizeLinear, in the form that each target fuses.

A CPU wants unsigned activations with a zero point, an integer bias, and every tensor between two convolutions
in integers. TensorRT wants symmetric values, a float bias, and only the inputs of layers marked. In both,
what a head hands to decoding is never rounded: boxes and scores would have to share a range.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from godiff_edge.export.calibration import Batches, Observed, observe
from godiff_edge.export.graph import Builder, Graph, attributes, is_full_precision
from godiff_edge.export.rounding import Rounded, round_weights

# They have integer kernels, and a range of their own.
_ARITHMETIC = {"Add", "Mul", "Sigmoid", "Concat", "AveragePool"}
# They work on the integers as they are.
_MOVERS = {"MaxPool", "Resize", "Transpose", "Reshape", "Flatten", "Gather"}


@dataclass(frozen=True)
class _Integers:
    """A tensor as (integers - zero) * scale."""

    name: str
    scale: float
    parameters: tuple[str, str]  # The names of the scale and the zero point.


class Int8:
    def __init__(self, graph: Graph, calibration: Batches, for_cpu: bool, amx: bool = False) -> None:
        self.graph, self.for_cpu, self.amx = graph, for_cpu, amx
        layers = [layer for layer in graph.layers if self._can_quantise(layer)]
        self.layers = [layer.name for layer in layers]
        # Enough for any choice of float layers.
        tensors = {name for layer in layers for name in layer.input} - set(graph.constants)
        tensors |= (self._integer_tensors if for_cpu else self._shortcuts)(set(self.layers))
        biased = {layer.input[0] for layer in layers if layer.input[2:]}
        lows, highs, means = observe(graph, calibration, tensors, biased)
        self.ranges = {name: (-_reach(-lows[name]), _reach(highs[name])) for name in tensors}
        self.weights = {
            layer.name: self._rounded_weights(layer, means) for layer in layers if not self._pools(layer)
        }

    def lower(self, float_layers: Collection[str]) -> Graph:
        layers = set(self.layers) - set(float_layers)
        produced = self._integer_tensors(layers) if self.for_cpu else set()
        shortcuts = set() if self.for_cpu else self._shortcuts(layers)
        writer = _Writer(self)
        for node in self.graph.nodes:
            inputs, output = list(node.input), node.output[0]
            if node.op_type == "DequantizeLinear":  # The frame itself: see cpu_layout.
                writer.adopt(node)
                continue
            if output in produced and node.op_type in _MOVERS:
                writer.move(node)
                continue
            if node.name in layers:
                inputs = writer.layer_inputs(node)
            elif node.name in float_layers and inputs[0] in writer.integers and self.for_cpu:
                # Found between two roundings, onnxruntime would quantise the layer after all. This hides one.
                inputs[0] = writer.add("Sum", inputs[:1], f"{node.name}/input")
            elif node.op_type == "Add":
                inputs = [writer.rounded(name) if name in shortcuts else name for name in inputs]
            if output in produced:
                writer.rewire(node, inputs, [f"{output}/float"])
                writer.quantise(output, source=f"{output}/float", result=output)
            else:
                writer.rewire(node, inputs, node.output)
        return writer.graph()

    def _rounded_weights(self, layer: NodeProto, means: Observed) -> Rounded:
        weight, *biases = (self.graph.constants[name] for name in layer.input[1:])
        low, high = self.ranges[layer.input[0]]
        bias, input_means = (biases[0], means[layer.input[0]].mean(0)) if biases else (None, None)
        step = (high - low) / 255 or 1.0
        return round_weights(weight.swapaxes(0, _output_axis(layer)), bias, input_means, step, self.for_cpu)

    def _can_quantise(self, layer: NodeProto) -> bool:
        constants = self.graph.constants
        if self._pools(layer):
            return self.for_cpu
        if layer.op_type == "ConvTranspose" or not all(name in constants for name in layer.input[1:]):
            return False
        if layer.op_type == "Conv":  # On a CPU it is only fast if its output is rounded too.
            return not self.for_cpu or layer.output[0] in self.graph.before_layers
        return constants[layer.input[1]].ndim == 2

    def _pools(self, node: NodeProto) -> bool:
        """Whether it is a weighted sum of gathered features, which as bytes are a quarter of the traffic."""
        gathered = (other.output[0] for other in self.graph.nodes if other.op_type == "Gather")
        return (
            node.op_type == "MatMul"
            and node.input[0] not in self.graph.constants
            and node.input[1] in gathered
        )

    def _integer_tensors(self, layers: set[str]) -> set[str]:
        """What a CPU computes straight into integers: convolutions' outputs, and what joins them."""
        graph = self.graph
        kept_float = set(self.layers) - layers
        integers = {node.output[0] for node in graph.nodes if node.op_type == "DequantizeLinear"}
        for node in graph.nodes:
            output = graph.activated(node).output[0]
            if is_full_precision(node) or output not in graph.before_layers:
                continue
            if node.name in layers:  # Any other matrix product gives floats as fast as integers.
                if node.op_type == "Conv" or output != node.output[0] or self._pools(node):
                    integers.add(output)
            elif _moves(node) and node.input[0] in integers:
                integers.add(node.output[0])
            elif node.op_type in _ARITHMETIC and integers.issuperset(node.input):
                feeds_float = any(reader.name in kept_float for reader in graph.readers[output])
                integers.update(() if feeds_float else [output])
        return integers

    def _shortcuts(self, layers: set[str]) -> set[str]:
        """TensorRT fuses a sum into the convolution before it, if the other addend arrives in INT8."""
        convolved = {n.output[0] for n in self.graph.layers if n.name in layers and n.op_type == "Conv"}
        shortcuts = set()
        for node in self.graph.nodes:
            if node.op_type == "Add" and node.output[0] in self.graph.before_layers:
                first, second = node.input
                if convolved.intersection(node.input) and not is_full_precision(node):
                    shortcuts.add(second if first in convolved else first)
        return shortcuts - set(self.graph.constants)


def _reach(peaks: NDArray[np.float32]) -> float:
    """Where a range ends. Giving up the rarest peaks of single channels buys finer steps for all the rest."""
    return max(0.0, float(np.percentile(peaks, 99.5) if peaks.ndim > 1 else peaks.max()))


def _output_axis(layer: NodeProto) -> int:
    """Of the weight. Each output channel has a scale of its own."""
    return 0 if layer.op_type == "Conv" or attributes(layer).get("transB") else 1


def _moves(node: NodeProto) -> bool:
    return node.op_type in _MOVERS and attributes(node).get("mode", b"nearest") == b"nearest"


class _Writer(Builder):
    def __init__(self, plan: Int8) -> None:
        super().__init__(plan.graph)
        self.plan = plan
        self.integers: dict[str, _Integers] = {}
        self.restored: dict[str, str] = {}  # A tensor, and the name of its value after rounding.

    def adopt(self, dequantise: NodeProto) -> None:
        name, scale, zero = dequantise.input
        self._restore(
            dequantise.output[0], _Integers(name, float(self.source.constants[scale]), (scale, zero))
        )

    def move(self, node: NodeProto) -> None:
        before, tensor = self.integers[node.input[0]], node.output[0]
        self.rewire(node, [before.name, *node.input[1:]], [f"{tensor}/int8"])
        self._restore(tensor, _Integers(f"{tensor}/int8", before.scale, before.parameters))

    def quantise(self, tensor: str, source: str, result: str) -> None:
        low, high = self.plan.ranges[tensor]
        scale = ((high - low) / 255 if self.plan.for_cpu else max(high, -low) / 127) or 1.0
        zero = np.uint8(round(-low / scale)) if self.plan.for_cpu else np.int8(0)
        parameters = (
            self.constant(f"{tensor}/scale", np.float32(scale)),
            self.constant(f"{tensor}/zero", zero),
        )
        name = self.add("QuantizeLinear", [source, *parameters], f"{tensor}/int8")
        self._restore(tensor, _Integers(name, float(np.float32(scale)), parameters), result)

    def rounded(self, tensor: str) -> str:
        if tensor not in self.restored:
            self.quantise(tensor, source=tensor, result=f"{tensor}/rounded")
        return self.restored[tensor]

    def layer_inputs(self, layer: NodeProto) -> list[str]:
        activations = self.rounded(layer.input[0])
        if layer.name not in self.plan.weights:
            return [activations, self.rounded(layer.input[1])]
        rounded, axis = self.plan.weights[layer.name], _output_axis(layer)
        levels, scales = rounded.levels.swapaxes(0, axis), rounded.scales
        weight, bias = f"{layer.name}/weight", f"{layer.name}/bias"
        if not self.plan.for_cpu:  # TensorRT 8 wants float weights behind both operators.
            parameters = self._channel_parameters(weight, scales, np.int8(0))
            self.constant(weight, (rounded.levels.T * scales).T.swapaxes(0, axis))
            stored = self.add("QuantizeLinear", [weight, *parameters], f"{weight}/int8", axis=axis)
            restored = self.add("DequantizeLinear", [stored, *parameters], f"{weight}/rounded", axis=axis)
            return [
                activations,
                restored,
                *([] if rounded.bias is None else [self.constant(bias, rounded.bias)]),
            ]
        # onnxruntime gives a convolution to AMX only if its weights have a zero point, and AMX pays only for
        # deep ones. The shift changes no result.
        is_deep = layer.op_type == "Conv" and levels.shape[1] >= 128 and levels[0].size >= 512
        zero = np.int8(-1 if self.plan.amx and is_deep else 0)
        inputs = [activations, self._stored(weight, levels + zero, scales, zero, axis)]
        if rounded.bias is not None:
            scales = scales * np.float32(self.integers[layer.input[0]].scale)
            inputs.append(self._stored(bias, np.rint(rounded.bias / scales), scales, np.int32(0), 0))
        return inputs

    def _stored(
        self, name: str, levels: NDArray[Any], scales: NDArray[Any], zero: np.integer, axis: int
    ) -> str:
        inputs = [
            self.constant(name, levels.astype(zero.dtype)),
            *self._channel_parameters(name, scales, zero),
        ]
        return self.add("DequantizeLinear", inputs, f"{name}/rounded", axis=axis)

    def _channel_parameters(self, name: str, scales: NDArray[Any], zero: np.integer) -> list[str]:
        return [
            self.constant(f"{name}/scale", scales),
            self.constant(f"{name}/zero", np.full(len(scales), zero)),
        ]

    def _restore(self, tensor: str, integers: _Integers, result: str = "") -> None:
        self.integers[tensor] = integers
        self.restored[tensor] = self.add(
            "DequantizeLinear", [integers.name, *integers.parameters], result or tensor
        )
