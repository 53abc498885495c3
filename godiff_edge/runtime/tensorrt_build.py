"""From ONNX to an engine, on TensorRT 8.6, 10 and 11. Branches ask what the module has, not its version."""

import logging
from collections import deque
from functools import cache
from pathlib import Path
from typing import Any

from godiff_edge.errors import UserError

logger = logging.getLogger(__name__)


def import_tensorrt() -> Any:
    try:
        import tensorrt
    except (ImportError, OSError) as error:
        raise UserError(
            f"The tensorrt back end needs TensorRT 8.6 or newer, and it does not import ({error}). "
            "On a Jetson it comes with JetPack: make the virtual environment with --system-site-packages. "
            "Elsewhere, run: pip install tensorrt. To run on the CPU, pass --backend onnxruntime-cpu."
        ) from None
    if tuple(map(int, tensorrt.__version__.split(".")[:2])) < (8, 6):
        raise UserError(
            f"The tensorrt back end needs TensorRT 8.6 or newer, and this is {tensorrt.__version__}. "
            "The bundle's HANDOFF.md has a trtexec command for older ones."
        )
    return tensorrt


@cache  # TensorRT keeps the first logger that it is given for as long as the process lives.
def tensorrt_log(trt: Any) -> Any:
    """Passes TensorRT's messages to `logging`. Its failures return None, and only the log says why."""

    class Log(trt.ILogger):
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=5)

        def log(self, severity: Any, message: str) -> None:
            kinds = trt.ILogger.Severity
            if severity in (kinds.INTERNAL_ERROR, kinds.ERROR):
                self.errors.append(message)
            serious = severity not in (kinds.INFO, kinds.VERBOSE)
            logger.log(logging.WARNING if serious else logging.DEBUG, "TensorRT: %s", message)

        def failure(self, action: str) -> UserError:
            reasons = "; ".join(self.errors) or "it gave no reason"
            self.errors.clear()
            return UserError(f"TensorRT {trt.__version__} could not {action}: {reasons}")

    return Log()


def build_engine(trt: Any, model: Path, timings: bytes) -> tuple[bytes, bytes]:
    """A plain serialised engine, and the timing cache `timings` with what this build has added."""
    log = tensorrt_log(trt)
    builder = trt.Builder(log)
    kinds = trt.NetworkDefinitionCreationFlag
    # A strongly typed network computes in the graph's own types. The flag's bit differs between versions.
    strongly_typed = hasattr(kinds, "STRONGLY_TYPED")
    network = builder.create_network(
        1 << int(kinds.STRONGLY_TYPED if strongly_typed else kinds.EXPLICIT_BATCH)
    )
    parser = trt.OnnxParser(network, log)  # Owns the weights, so it must outlive the build.
    if not parser.parse_from_file(str(model)):
        log.errors.clear()
        log.errors.extend(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise log.failure(f"read {model}")

    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # On by default, it would round what the graph keeps in FP32.
    if not strongly_typed:
        _follow_graph_types(trt, network, config)
    timing_cache = config.create_timing_cache(timings)
    if timing_cache is None or not config.set_timing_cache(timing_cache, False):
        logger.warning("TensorRT refuses the stored timing cache, so this build starts a new one.")
        timing_cache = config.create_timing_cache(b"")
        config.set_timing_cache(timing_cache, False)

    log.errors.clear()
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise log.failure(f"build an engine from {model}")
    return bytes(engine), bytes(timing_cache.serialize())


def _follow_graph_types(trt: Any, network: Any, config: Any) -> None:
    """TensorRT 8 takes types as hints: it needs leave to use FP16, and then may use it anywhere.

    So allow the precisions that the graph has, and pin the layers that it keeps in FP32.
    """
    kinds = trt.LayerType
    layers = [network.get_layer(index) for index in range(network.num_layers)]
    if any(layer.type == kinds.DEQUANTIZE for layer in layers):
        config.set_flag(trt.BuilderFlag.INT8)
    if not any(layer.get_output(0).dtype == trt.float16 for layer in layers):
        return
    config.set_flag(trt.BuilderFlag.FP16)
    config.set_flag(trt.BuilderFlag.OBEY_PRECISION_CONSTRAINTS)

    # Only a cast is sure to state its type, so low precision is followed from one cast to the next.
    lowered: set[str] = set()
    for layer in layers:
        inputs = [layer.get_input(index) for index in range(layer.num_inputs)]  # An optional one is None.
        output = layer.get_output(0)
        is_cast = layer.type in (kinds.CAST, kinds.IDENTITY)
        inherits = not is_cast and any(tensor is not None and tensor.name in lowered for tensor in inputs)
        if output.dtype not in (trt.float32, trt.float16):
            # A comparison has no float output to pin, and the areas that it compares overflow FP16.
            if layer.type == kinds.ELEMENTWISE and not inherits and inputs[0].dtype == trt.float32:
                layer.precision = trt.float32
            continue
        if inherits or output.dtype == trt.float16 or layer.type in (kinds.QUANTIZE, kinds.DEQUANTIZE):
            lowered.add(output.name)
        elif not is_cast and layer.type != kinds.CONSTANT and not output.is_shape_tensor:
            layer.precision = trt.float32
            layer.set_output_type(0, trt.float32)
