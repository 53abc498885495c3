"""An ONNX graph as plain values, which the passes of export read and rewrite."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

OPSET = 17  # The highest that TensorRT 8 reads.
IR_VERSION = 8  # The one that came with that opset, so that old runtimes load the file.
FULL_PRECISION_SCOPE = "full_precision"  # In the name of every node made inside a FullPrecision module.
LAYER_TYPES = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: list[NodeProto]  # Producers before their readers.
    constants: dict[str, NDArray[Any]]
    inputs: Sequence[ValueInfoProto]
    outputs: Sequence[ValueInfoProto]

    @classmethod
    def of(cls, model: ModelProto) -> "Graph":
        graph = model.graph
        constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        return cls(list(graph.node), constants, list(graph.input), list(graph.output))

    def pruned(self) -> "Graph":
        """Without the nodes and constants that no output depends on."""
        needed, nodes = {output.name for output in self.outputs}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(_reads(node))
                nodes.append(node)
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return replace(self, nodes=nodes[::-1], constants=constants)

    def model(self) -> ModelProto:
        graph = helper.make_graph(self.nodes, "detector", self.inputs, self.outputs)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="godiff-edge"
        )
        model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in self.constants.items())
        return model

    def serialised(self) -> bytes:
        return self.model().SerializeToString()

    @cached_property
    def types(self) -> dict[str, onnx.TypeProto.Tensor]:
        """Each tensor's element type and shape, as far as they can be inferred."""
        # Weights stand in as inputs, so that they are not copied twice; small constants may hold shapes.
        small = {name: value for name, value in self.constants.items() if value.size <= 64}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in self.constants.items()
        ]
        inputs = [*self.inputs, *(value for value in declared if value.name not in small)]
        light = replace(self, constants=small, inputs=inputs).model()
        graph = onnx.shape_inference.infer_shapes(light, data_prop=True).graph
        values = (*declared, *graph.input, *graph.value_info, *graph.output)
        return {value.name: value.type.tensor_type for value in values}

    def element_type(self, tensor: str) -> int:
        return self.types[tensor].elem_type if tensor in self.types else onnx.TensorProto.UNDEFINED

    def shape(self, tensor: str) -> tuple[int, ...] | None:
        """None unless every size is known before the graph runs."""
        if tensor not in self.types or not self.types[tensor].HasField("shape"):
            return None
        sizes = self.types[tensor].shape.dim
        return (
            tuple(size.dim_value for size in sizes) if all(s.HasField("dim_value") for s in sizes) else None
        )

    @cached_property
    def readers(self) -> dict[str, list[NodeProto]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in node.input:
                readers[tensor].append(node)
        return readers

    @cached_property
    def layers(self) -> list[NodeProto]:
        """The convolutions and matrix products that may run at a lower precision."""
        return [node for node in self.nodes if node.op_type in LAYER_TYPES and not is_full_precision(node)]

    def activated(self, node: NodeProto) -> NodeProto:
        """The clamp that alone reads the node, which a runtime fuses with it; or else the node itself."""
        readers = self.readers[node.output[0]]
        fuses = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
        return readers[0] if fuses and not is_full_precision(readers[0]) else node

    def upstream(self, tensors: Iterable[str], through: Callable[[NodeProto], bool]) -> set[str]:
        """`tensors`, and all that they are computed from by way of nodes that pass `through`."""
        found = set(tensors)
        for node in reversed(self.nodes):
            if found.intersection(node.output) and through(node):
                found.update(node.input)
        return found

    @cached_property
    def before_layers(self) -> set[str]:
        """The tensors that lead to a layer without being decoded on the way. The rest are heads' outputs."""
        inputs = (tensor for layer in self.layers for tensor in layer.input)
        return self.upstream(inputs, lambda node: not is_full_precision(node))


@dataclass
class Builder:
    """Collects the nodes of a rewritten graph. What turns out to be unused is dropped at the end."""

    source: Graph
    nodes: list[NodeProto] = field(default_factory=list)
    constants: dict[str, NDArray[Any]] = field(default_factory=dict)

    def constant(self, name: str, value: ArrayLike) -> str:
        self.constants[name] = np.asarray(value)
        return name

    def add(self, op_type: str, inputs: Sequence[str], output: str, name: str = "", **attributes: Any) -> str:
        self.nodes.append(
            helper.make_node(op_type, inputs, [output], name or f"{output}:{op_type}", **attributes)
        )
        return output

    def rewire(self, node: NodeProto, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        copy = helper.make_node(node.op_type, inputs, outputs, node.name)
        copy.attribute.extend(node.attribute)
        self.nodes.append(copy)

    def graph(self) -> Graph:
        return replace(
            self.source, nodes=self.nodes, constants=self.source.constants | self.constants
        ).pruned()


def is_full_precision(node: NodeProto) -> bool:
    return FULL_PRECISION_SCOPE in node.name


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:  # The branches of an If read the outer graph without declaring it.
        for inner in attribute.g.node:
            yield from _reads(inner)
