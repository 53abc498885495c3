"""Rewrites that keep an INT8 CPU graph in integers, channels last, from the frame to the heads.

Each computes in FP32 what the graph computed before; `int8` then lowers the result like any other graph.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto

from godiff_edge.export.graph import Builder, Graph, attributes, is_full_precision
from godiff_edge.runtime.bundle import INPUT_NAME

_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]
_PACK = 4  # Pixels. Their 12 bytes are the fewest that fill the 4-byte lanes of an integer dot product.

Array = NDArray[Any]


def lay_out_for_cpu(graph: Graph) -> Graph:
    builder, stem = Builder(graph), _find_stem(graph)
    heads = {layer.name for layer in graph.layers if layer.output[0] not in graph.before_layers}
    for node in graph.nodes:
        if stem and node.name == stem[0].name:
            _write_stem(builder, *stem)
        elif node.name in heads and _is_pointwise(graph, node):
            _write_head(builder, node)
        elif _is_doubling(graph, node):
            _write_doubling(builder, node)
        elif not (stem and node is graph.activated(stem[0])):
            builder.nodes.append(node)
    return builder.graph()


def _find_stem(graph: Graph) -> tuple[NodeProto, Array, Array] | None:
    """The first convolution, with gain and offset [3], if it reads nothing but pixels * gain + offset."""
    tensor, gain, offset, transposed = INPUT_NAME, np.ones(3), np.zeros(3), False
    while len(graph.readers[tensor]) == 1:
        node = graph.readers[tensor][0]
        settings = attributes(node)
        operand = graph.constants.get(node.input[-1]) if node.input[0] == tensor else None
        per_channel = (3, 1, 1) if transposed else (3,)
        if node.op_type == "Conv":
            return (node, gain, offset) if transposed and _can_pack(graph, node) else None
        if node.op_type == "Transpose" and settings["perm"] == _TO_NCHW and not transposed:
            transposed = True
        elif operand is not None and (operand.size == 1 or operand.shape in (per_channel, (1, *per_channel))):
            value = operand.ravel().astype(np.float64)
            if node.op_type in ("Add", "Sub"):
                offset = offset + (value if node.op_type == "Add" else -value)
            elif node.op_type in ("Mul", "Div"):
                factor = value if node.op_type == "Mul" else 1 / value
                gain, offset = gain * factor, offset * factor
            else:
                return None
        elif node.op_type != "Cast":
            return None
        tensor = node.output[0]
    return None


def _can_pack(graph: Graph, stem: NodeProto) -> bool:
    settings, before, after = attributes(stem), graph.shape(stem.input[0]), graph.shape(stem.output[0])
    if not (before and after and "pads" in settings and graph.constants.keys() >= set(stem.input[1:])):
        return False
    stride = settings["strides"][1]
    is_plain = {*settings.get("dilations", ()), settings.get("group", 1)} == {1}
    return is_plain and _PACK % stride == 0 and after[3] * stride == before[3]


def _write_stem(builder: Builder, stem: NodeProto, gain: Array, offset: Array) -> None:
    """Convolve the frame's own bytes, with the normalisation folded into the weights.

    Integer kernels pay for each tap, and three channels waste most of one. So four neighbouring pixels are
    read as one of twelve channels, and their outputs are written as one. Channels last, neither moves a byte.
    """
    graph, name, settings = builder.source, stem.name, attributes(stem)
    weight = graph.constants[stem.input[1]] * gain[:, None, None]
    channels, _, kernel_height, kernel_width = weight.shape
    (top, left, bottom, _), (stride_down, stride) = settings["pads"], settings["strides"]
    batch, height, width, _ = graph.shape(INPUT_NAME) or ()
    _, _, rows, columns = graph.shape(stem.output[0]) or ()
    together = _PACK // stride  # Outputs for each packed pixel.
    taps = math.ceil(max(kernel_width + _PACK - stride, left + _PACK) / _PACK)
    spread = np.zeros((together, channels, 3, kernel_height, taps * _PACK))
    for index in range(together):
        spread[index, ..., index * stride : index * stride + kernel_width] = weight
    packed = spread.reshape(-1, 3, kernel_height, taps, _PACK).transpose(0, 4, 1, 2, 3)

    # The stem padded with zeros after normalising, which here is the mean colour.
    mean = -offset / gain
    colour, zero = np.rint(mean).clip(0, 255).astype(np.uint8), np.uint8(np.rint(mean.mean()).clip(0, 255))
    bias = weight.sum((2, 3)) @ (zero - mean) + (graph.constants[stem.input[2]] if stem.input[2:] else 0)
    extra = (taps - 1) * _PACK
    frame = _pad(builder, INPUT_NAME, (batch, height, width, 3), 2, (left, extra - left), colour)
    frame = _pad(builder, frame, (batch, height, width + extra, 3), 1, (top, bottom), colour)
    frame = _reshape(builder, frame, f"{name}/packed", (batch, height + top + bottom, -1, 3 * _PACK))
    inputs = [
        builder.add("Transpose", [frame], f"{name}/bytes", perm=_TO_NCHW),
        builder.constant(f"{name}/bytes/scale", np.float32(1)),
        builder.constant(f"{name}/bytes/zero", zero),
    ]
    inputs = [
        builder.add("DequantizeLinear", inputs, f"{name}/pixels"),
        builder.constant(
            f"{name}/packed_weight", np.float32(packed.reshape(-1, 3 * _PACK, kernel_height, taps))
        ),
        builder.constant(f"{name}/packed_bias", np.float32(np.tile(bias, together))),
    ]
    result = builder.add("Conv", inputs, f"{name}/convolved", name, strides=[stride_down, 1])
    last = graph.activated(stem)
    if last is not stem:  # Ahead of the unpacking, where it fuses with the convolution.
        builder.rewire(last, [result, *last.input[1:]], [f"{name}/activated"])
        result = f"{name}/activated"
    result = builder.add("Transpose", [result], f"{name}/nhwc", perm=_TO_NHWC)
    result = _reshape(builder, result, f"{name}/unpacked", (batch, rows, columns, channels))
    builder.add("Transpose", [result], last.output[0], perm=_TO_NCHW)


def _pad(
    builder: Builder, tensor: str, shape: tuple[int, ...], axis: int, sizes: tuple[int, int], colour: Array
) -> str:
    """By Concat, since Pad has one value for all channels."""
    before, after = (
        builder.constant(f"{tensor}/border{side}", np.full((*shape[:axis], size, *shape[axis + 1 :]), colour))
        for side, size in enumerate(sizes)
    )
    return builder.add("Concat", [before, tensor, after], f"{tensor}/padded", axis=axis)


def _reshape(builder: Builder, tensor: str, result: str, shape: tuple[int, ...]) -> str:
    return builder.add(
        "Reshape", [tensor, builder.constant(f"{result}/shape", np.array(shape, np.int64))], result
    )


def _is_pointwise(graph: Graph, node: NodeProto) -> bool:
    settings = attributes(node)
    return (
        node.op_type == "Conv"
        and graph.shape(node.output[0]) is not None
        and all(name in graph.constants for name in node.input[1:])
        and graph.constants[node.input[1]].shape[2:] == (1, 1)
        and {*settings.get("strides", ()), settings.get("group", 1)} == {1}
        and not any(settings.get("pads", ()))
    )


def _write_head(builder: Builder, head: NodeProto) -> None:
    """A 1x1 head as a matrix product, which unlike a convolution can take integers and give floats."""
    graph, name = builder.source, head.name
    weight = builder.constant(f"{name}/matrix", graph.constants[head.input[1]][:, :, 0, 0])
    batch, channels, rows, columns = graph.shape(head.output[0]) or ()
    result = builder.add("Transpose", head.input[:1], f"{name}/nhwc", perm=_TO_NHWC)
    result = _reshape(builder, result, f"{name}/cells", (batch * rows * columns, -1))
    result = builder.add("Gemm", [result, weight, *head.input[2:]], f"{name}/product", name, transB=1)
    result = _reshape(builder, result, f"{name}/map", (batch, rows, columns, channels))
    builder.add("Transpose", [result], head.output[0], perm=_TO_NCHW)


def _is_doubling(graph: Graph, node: NodeProto) -> bool:
    """Whether it is torch's nearest-neighbour upsampling by two."""
    if node.op_type != "Resize" or is_full_precision(node):
        return False
    settings, before = attributes(node), graph.shape(node.input[0]) or ()
    rule = [settings.get(key) for key in ("mode", "coordinate_transformation_mode", "nearest_mode")]
    doubled = (*before[:2], *(2 * side for side in before[2:]))
    return (
        rule == [b"nearest", b"asymmetric", b"floor"]
        and len(before) == 4
        and graph.shape(node.output[0]) == doubled
    )


def _write_doubling(builder: Builder, resize: NodeProto) -> None:
    """Gather copies a whole cell at once, where Resize, channels last, copies a byte."""
    name = resize.name
    batch, channels, rows, columns = builder.source.shape(resize.input[0]) or ()
    cells = np.arange(rows * columns).reshape(rows, columns).repeat(2, 0).repeat(2, 1)
    result = builder.add("Transpose", resize.input[:1], f"{name}/nhwc", perm=_TO_NHWC)
    result = _reshape(builder, result, f"{name}/cells", (batch, rows * columns, channels))
    result = builder.add(
        "Gather", [result, builder.constant(f"{name}/sources", cells)], f"{name}/doubled", axis=1
    )
    builder.add("Transpose", [result], resize.output[0], perm=_TO_NCHW)
