"""INT8, written into the graph as QuantizeLinear and DequantizeLinear, in the form that each target fuses.

A CPU wants unsigned activations with a zero point, an integer bias, and every tensor between two convolutions
in integers. TensorRT wants symmetric values, a float bias, and only the inputs of layers marked. In both, what
a head hands to decoding is never rounded: boxes and scores would have to share a range.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from godiff_edge.export.calibration import Ranges
from godiff_edge.export.graph import Builder, Graph, attributes, is_full_precision

_ARITHMETIC = {"Add", "Concat", "AveragePool"}  # They have integer kernels, and a range of their own.
_MOVERS = {"MaxPool", "Resize", "Transpose", "Reshape"}  # They work on the integers as they are.


@dataclass(frozen=True)
class _Integers:
    """A tensor as (integers - zero) * scale."""

    name: str
    scale: float
    parameters: tuple[str, str]  # The names of the scale and the zero point.


class Int8:
    def __init__(self, graph: Graph, for_cpu: bool, amx: bool = False) -> None:
        self.graph, self.for_cpu, self.amx = graph, for_cpu, amx
        self.layers = [layer.name for layer in graph.layers if self._can_quantise(layer)]

    def tensors_to_measure(self) -> set[str]:
        """Enough for any choice of float layers."""
        names = set(self.layers)
        inputs = {layer.input[0] for layer in self.graph.layers if layer.name in names}
        return inputs | (self._integer_tensors(names) if self.for_cpu else self._shortcuts(names))

    def lower(self, ranges: Ranges, float_layers: Collection[str]) -> Graph:
        layers = set(self.layers) - set(float_layers)
        produced = self._integer_tensors(layers) if self.for_cpu else set()
        shortcuts = set() if self.for_cpu else self._shortcuts(layers)
        writer = _Writer(self, ranges)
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
            elif node.op_type == "Add":
                inputs = [writer.rounded(name) if name in shortcuts else name for name in inputs]
            if output in produced:
                writer.rewire(node, inputs, [f"{output}/float"])
                writer.quantise(output, source=f"{output}/float", result=output)
            else:
                writer.rewire(node, inputs, node.output)
        return writer.graph()

    def _can_quantise(self, layer: NodeProto) -> bool:
        constants = self.graph.constants
        if layer.op_type == "ConvTranspose" or not all(name in constants for name in layer.input[1:]):
            return False
        if layer.op_type == "Conv":  # On a CPU it is only fast if its output is rounded too.
            return not self.for_cpu or layer.output[0] in self.graph.before_layers
        return constants[layer.input[1]].ndim == 2

    def _integer_tensors(self, layers: set[str]) -> set[str]:
        """What a CPU computes straight into integers: convolutions' outputs, and what joins them."""
        graph = self.graph
        kept_float = set(self.layers) - layers
        integers = {node.output[0] for node in graph.nodes if node.op_type == "DequantizeLinear"}
        for node in graph.nodes:
            output = graph.activated(node).output[0]
            if node.op_type == "Conv" and node.name in layers:
                integers.add(output)
            elif is_full_precision(node) or output not in graph.before_layers:
                continue
            elif _moves(node) and node.input[0] in integers:
                integers.add(node.output[0])
            elif node.op_type in _ARITHMETIC and integers.issuperset(node.input):
                if not any(reader.name in kept_float for reader in graph.readers[output]):
                    integers.add(output)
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


def _moves(node: NodeProto) -> bool:
    return node.op_type in _MOVERS and attributes(node).get("mode", b"nearest") == b"nearest"


class _Writer(Builder):
    def __init__(self, plan: Int8, ranges: Ranges) -> None:
        super().__init__(plan.graph)
        self.for_cpu, self.amx, self.ranges = plan.for_cpu, plan.amx, ranges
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
        low, high = self.ranges[tensor]
        scale = ((high - low) / 255 if self.for_cpu else max(high, -low) / 127) or 1.0
        zero = np.uint8(round(-low / scale)) if self.for_cpu else np.int8(0)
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
        weight, *biases = (self.source.constants[name] for name in layer.input[1:])
        # The axis of the output channels, each of which has its own scale.
        axis = 0 if layer.op_type == "Conv" or attributes(layer).get("transB") else 1
        others = tuple(other for other in range(weight.ndim) if other != axis)
        input_scale = self.integers[layer.input[0]].scale
        scales = np.maximum(np.abs(weight).max(others) / 127, 1e-12)
        for bias in biases:  # A channel whose weights have all but died must not overflow its int32 bias.
            scales = np.maximum(scales, np.abs(bias) / input_scale / 2**30)
        steps = np.expand_dims(scales, others)
        levels = np.rint(weight / steps)
        name = f"{layer.name}/weight"
        if not self.for_cpu:  # TensorRT 8 wants float weights behind both operators.
            parameters = self._channel_parameters(name, scales, np.int8(0))
            stored = self.add(
                "QuantizeLinear",
                [self.constant(name, levels * steps), *parameters],
                f"{name}/int8",
                axis=axis,
            )
            restored = self.add("DequantizeLinear", [stored, *parameters], f"{name}/rounded", axis=axis)
            return [activations, restored, *layer.input[2:]]
        # onnxruntime gives a convolution to AMX only if its weights have a zero point, and AMX pays only for
        # deep ones. The shift changes no result.
        is_deep = layer.op_type == "Conv" and weight.shape[1] >= 128 and weight[0].size >= 512
        zero = np.int8(-1 if self.amx and is_deep else 0)
        inputs = [activations, self._stored(name, levels + zero, scales, zero, axis)]
        for bias in biases:
            bias_scales = scales * np.float32(input_scale)
            inputs.append(
                self._stored(f"{layer.name}/bias", np.rint(bias / bias_scales), bias_scales, np.int32(0), 0)
            )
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
