"""From a detector in torch to an FP32 graph of fixed shapes."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from godiff_edge.errors import UserError
from godiff_edge.export.graph import FULL_PRECISION_SCOPE, OPSET, Graph
from godiff_edge.models.detector import Detector, FullPrecision
from godiff_edge.runtime.bundle import INPUT_NAME, OUTPUT_NAMES
from godiff_edge.runtime.onnx_backend import session_options


def trace(detector: Detector, example: Tensor, native_operators: bool) -> Graph:
    """`example` is a batch of real frames, on which the detector takes its ordinary paths."""
    module = _Root(detector.fixed_shape(native_operators)).eval()
    names = OUTPUT_NAMES if detector.predicts_masks else OUTPUT_NAMES[:-1]
    traced = io.BytesIO()
    # The TorchScript exporter writes opset 17 itself, where the default one writes 18 and converts, and is
    # several times as quick. It warns of each size that becomes a constant, which is what is wanted here.
    with _full_precision_named(module), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                module,
                (example,),
                traced,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                input_names=[INPUT_NAME],
                output_names=names,
            )
        except torch.onnx.OnnxExporterError as error:
            raise UserError(
                f"This detector cannot be written as ONNX opset {OPSET}: {str(error).splitlines()[0]}\n"
                "Train with another backbone."
            ) from None
    graph = Graph.of(_folded(traced.getvalue(), native_operators))
    # After a native operator, inference no longer knows that the outputs are padded to a fixed size.
    outputs = [
        onnx.helper.make_tensor_value_info(output.name, output.type.tensor_type.elem_type, shape)
        for output, shape in zip(graph.outputs, module.shapes, strict=True)
    ]
    return replace(graph, outputs=outputs).pruned()


class _Root(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.shapes: list[list[int]] = []

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        outputs = self.model(images)
        self.shapes = [[int(size) for size in output.shape] for output in outputs]
        return outputs


class _Scope(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **options)


@contextmanager
def _full_precision_named(root: nn.Module) -> Iterator[None]:
    """The exporter names a node after the modules that it ran in, so run the marked ones in one more."""
    marked = [module for module in root.modules() if isinstance(module, FullPrecision)]
    for index, module in enumerate(marked):
        scope = _Scope(module.forward)
        root.add_module(f"{FULL_PRECISION_SCOPE}{index}", scope)
        vars(module)["forward"] = scope
    try:
        yield
    finally:
        for module in marked:
            del vars(module)["forward"]


def _folded(model: bytes, for_cpu: bool) -> onnx.ModelProto:
    """Fold shapes, constants and batch norms. At this level onnxruntime writes only standard operators."""
    options = session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.disable_prepacking", "1")
    # One may move a Transpose onto uint8, which TensorRT refuses. The other suits only a CPU's integer Gemm.
    unwanted = ["TransposeOptimizer"] if for_cpu else ["TransposeOptimizer", "MatMulAddFusion"]
    if not for_cpu:
        unwanted.append("LayerNormFusionL1")  # TensorRT 8.5 has no LayerNormalization.
    with TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "folded.onnx"))
        onnxruntime.InferenceSession(
            model, options, providers=["CPUExecutionProvider"], disabled_optimizers=unwanted
        )
        return onnx.load(options.optimized_model_filepath)
