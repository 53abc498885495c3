"""Small graphs written by hand, and what onnxruntime makes of a graph."""

import numpy as np
import onnx
import onnxruntime

from godiff_edge.export.graph import Graph
from godiff_edge.runtime.onnx_backend import OnnxBackend, session_options


def graph_of(signature, body, **constants):
    """From ONNX's text form. Each node is named after its first output."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> test {signature} {{ {body} }}')
    for node in model.graph.node:
        node.name = node.name or node.output[0]
    arrays = {name: np.asarray(value) for name, value in constants.items()}
    floats = {name: value.astype(np.float32) for name, value in arrays.items() if value.dtype == np.float64}
    return Graph(list(model.graph.node), arrays | floats, model.graph.input, model.graph.output)


def result(graph, images):
    return next(iter(OnnxBackend(graph.serialised()).run(images).values()))


def optimised_nodes(model, folder):
    """The nodes that onnxruntime really runs."""
    options = session_options()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    return list(onnx.load(folder / "optimised.onnx").graph.node)
