"""TensorRT's documented rules, so that a workstation without it finds what a board would refuse or get wrong.

They are what holds from 8.6 to 11, from the ONNX parser's operator tables and from NvInfer.h, less whatever
needs a plugin or has an output size that depends on the data.
"""

import math
from collections.abc import Iterator

import numpy as np
from onnx import NodeProto, TensorProto

from godiff_edge.export.graph import Graph, attributes

_FOR_FLOATS = {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Resize", "GridSample", "TopK", "CumSum"),
    *("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "ArgMax", "ArgMin"),
    *("BatchNormalization", "LayerNormalization", "Softmax", "LogSoftmax"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus"),
    *("Tanh", "Erf", "Exp", "Log", "Sqrt", "Pow", "Reciprocal", "Sin", "Cos", "Floor", "Ceil", "Round"),
    *("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2", "IsNaN", "IsInf"),
    "QuantizeLinear",
}
_FOR_INTEGERS_TOO = {
    *(
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Mod",
        "Neg",
        "Abs",
        "Sign",
        "Min",
        "Max",
        "Sum",
        "Cast",
        "Identity",
        "Where",
    ),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "And", "Or", "Xor", "Not"),
    *(
        "Reshape",
        "Flatten",
        "Squeeze",
        "Unsqueeze",
        "Transpose",
        "Expand",
        "Tile",
        "Concat",
        "Split",
        "Slice",
    ),
    *("Pad", "Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND", "Trilu"),
    *("DepthToSpace", "SpaceToDepth", "DequantizeLinear"),
}
_WHY_NOT = {
    "NonMaxSuppression": "its output size depends on the data",
    "NonZero": "its output size depends on the data",
    "RoiAlign": "it needs a plugin",
    "InstanceNormalization": "it needs a plugin on some versions",
}
_OVERFLOW_IN_FP16 = {"LayerNormalization", "Pow", "ReduceMean", "ReduceL2"}
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_TOP_K_LIMIT = 3840
_VOLUME_LIMIT = 2**31
_MOST_AXES = 8


def tensorrt_faults(graph: Graph) -> list[str]:
    """A sentence for each rule that the graph breaks."""
    faults = [
        f"{node.op_type} {node.name}: {fault}" for node in graph.nodes for fault in _faults(graph, node)
    ]
    for value in (*graph.inputs, *graph.outputs):
        if graph.shape(value.name) is None:
            faults.append(f"{value.name}: its shape is not fixed")
        if graph.element_type(value.name) == TensorProto.INT64:
            faults.append(f"{value.name}: int64 is 4 bytes wide in TensorRT 8 and 8 bytes in later versions")
    return faults


def _faults(graph: Graph, node: NodeProto) -> Iterator[str]:
    operator, settings = node.op_type, attributes(node)
    if node.domain or operator not in _FOR_FLOATS | _FOR_INTEGERS_TOO:
        yield _WHY_NOT.get(operator, "it is not known to run on every version without a plugin")
        return
    kinds = [graph.element_type(name) for name in node.input]
    if operator in _FOR_FLOATS and kinds[0] not in _FLOATS:
        yield "it takes only floats"
    if TensorProto.UINT8 in kinds and operator != "Cast":
        yield "uint8 can only be cast"
    elif TensorProto.UINT8 in kinds and settings["to"] not in _FLOATS:
        yield "uint8 can only be cast to floats"
    if operator == "Cast" and settings["to"] == TensorProto.UINT8 and graph.readers.get(node.output[0]):
        yield "only the graph's inputs and outputs can be uint8"
    for shape in filter(None, map(graph.shape, node.output)):
        if math.prod(shape) >= _VOLUME_LIMIT or len(shape) > _MOST_AXES:
            yield f"its output is {shape}, and must have under 2^31 elements on at most {_MOST_AXES} axes"
    if TensorProto.DOUBLE in kinds:
        yield "there is no FP64"
    inputs_are_fixed = all(graph.shape(name) is not None for name in node.input if name)
    if inputs_are_fixed and any(graph.shape(name) is None for name in node.output):
        yield "its output size is not fixed"
    if operator in _OVERFLOW_IN_FP16 and kinds[0] == TensorProto.FLOAT16:
        yield "a norm overflows in FP16"
    if operator == "TopK":
        count = graph.constants.get(node.input[1])
        if count is None or count.max() >= _TOP_K_LIMIT or not settings.get("sorted", 1):
            yield f"K must be a constant under {_TOP_K_LIMIT}, and the output sorted"
        axis, rank = settings.get("axis", -1), len(graph.shape(node.input[0]) or ())
        if (axis if axis < 0 else axis - rank) < -4:
            yield "it must select along one of the last four axes"
    elif operator == "GridSample":
        if len(graph.shape(node.input[0]) or ()) != 4 or kinds[1] != TensorProto.FLOAT:
            yield "it must sample a 4-D map, on an FP32 grid"
    elif operator == "Resize":
        if settings.get("mode") == b"cubic" or settings.get("antialias"):
            yield "there is no cubic or antialiased resizing"
        if settings.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
            yield "it cannot crop"
    elif operator == "Einsum":
        terms = settings["equation"].replace(b" ", b"").split(b"->")[0].split(b",")
        if any(len(set(term)) < len(term) for term in terms):
            yield "there is no ellipsis and no diagonal"
    elif operator == "Gemm":
        # The parser makes FP32 constants of them, which a strongly typed network does not mix with FP16.
        if kinds[0] == TensorProto.FLOAT16 and {settings.get("alpha", 1), settings.get("beta", 1)} != {1}:
            yield "in FP16 its alpha and beta must be 1"
    elif operator in ("ScatterND", "ScatterElements"):
        if settings.get("reduction", b"none") != b"none":
            yield "it cannot reduce"
    elif operator == "MaxPool":
        if len(node.output) > 1:
            yield "it cannot return indices"
        if set(settings.get("dilations", ())) - {1}:
            yield "it cannot be dilated"
    elif operator in ("QuantizeLinear", "DequantizeLinear"):
        yield from _quantisation_faults(graph, node)


def _quantisation_faults(graph: Graph, node: NodeProto) -> Iterator[str]:
    if not graph.constants.keys() >= set(node.input[1:]):
        yield "its scale and zero point must be constants"
        return
    scale, *zero = (graph.constants[name] for name in node.input[1:])
    integers = graph.element_type(node.output[0] if node.op_type == "QuantizeLinear" else node.input[0])
    if integers != TensorProto.INT8:
        yield (
            "a bias must stay in floats"
            if integers == TensorProto.INT32
            else "integers must be signed, of 8 bits"
        )
    if np.any(zero):
        yield "its zero point must be 0"
    if not (np.isfinite(scale) & (scale > 0)).all():
        yield "its scale must be positive"
    if node.op_type == "QuantizeLinear" and scale.size > 1 and node.input[0] not in graph.constants:
        yield "an activation has one scale for all channels"
