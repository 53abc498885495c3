"""A stand-in for the tensorrt module that computes through onnxruntime.

It has only names that the real module of its version has. It shows that our calls are the right ones
in the right order, and nothing about what TensorRT's parser accepts or how its kernels round.
"""

import weakref
from dataclasses import dataclass, field
from enum import Enum, IntEnum
from types import ModuleType

import numpy as np
import onnx
import onnxruntime

from godiff_edge.runtime.onnx_backend import session_options

NETWORK_FLAGS = {
    8: {"EXPLICIT_BATCH": 0},
    10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
    11: {"STRONGLY_TYPED": 0},
}
MAGIC = b"ftrt"


@dataclass
class State:
    """What a test can make go wrong, and what it can see."""

    parser_error: str | None = None
    build_error: str | None = None
    box_error: float = 0  # In pixels, of the engines built from now on.
    refuses_timings: bool = False
    refuses_to_run: bool = False
    breaks_capture: bool = False
    build_number: int = 0  # Engines of another build of the library do not load.
    builds: list = field(default_factory=list)  # Of (network, config).


def make_tensorrt(version, driver, state):
    major = int(version.split(".")[0])
    precision_flags = ["FP16", "INT8", "OBEY_PRECISION_CONSTRAINTS"] if major < 11 else []
    BuilderFlag = Enum("BuilderFlag", ["TF32", *precision_flags])
    NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", NETWORK_FLAGS[major])
    DataType = Enum("DataType", {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "UINT8": "uint8"})
    LayerType = Enum("LayerType", "CAST CONSTANT DEQUANTIZE ELEMENTWISE IDENTITY QUANTIZE")

    def header():
        return MAGIC + f" {version} {state.build_number} {driver.name} ".encode()

    class ILogger:
        Severity = Enum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE")

        def __init__(self):
            self._initialised = True

    def fail(logger, message):
        assert logger._initialised
        logger.log(ILogger.Severity.ERROR, message)

    class ITensor:
        def __init__(self, name, dtype):
            self.name, self.dtype, self.is_shape_tensor = name, dtype, False

    class ILayer:
        def __init__(self, node, tensors):
            kinds = {"Cast": "CAST", "QuantizeLinear": "QUANTIZE", "DequantizeLinear": "DEQUANTIZE"}
            self.type, self.num_inputs = LayerType[kinds.get(node.op_type, "ELEMENTWISE")], len(node.input)
            self._node, self._tensors, self._output_types = node, tensors, {}

        def get_input(self, index):
            return self._tensors.get(self._node.input[index])

        def get_output(self, index):
            return self._tensors[self._node.output[index]]

        def set_output_type(self, index, dtype):
            assert major == 8, "a strongly typed network refuses this"
            self._output_types[index] = dtype

    class INetworkDefinition:
        num_layers = property(lambda self: len(self._layers))

        def get_layer(self, index):
            return self._layers[index]

    class ParserError:
        def desc(self):
            return state.parser_error

    class OnnxParser:
        num_errors = property(lambda self: int(bool(state.parser_error)))

        def __init__(self, network, logger):
            self._network = network
            network._parser = weakref.ref(self)

        def get_error(self, index):
            return ParserError()

        def parse_from_file(self, model):
            assert type(model) is str
            self._model = onnx.load(model)
            graph = onnx.shape_inference.infer_shapes(self._model).graph
            types = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(kind.value)): kind for kind in DataType}
            tensors = {
                value.name: ITensor(value.name, types.get(value.type.tensor_type.elem_type, DataType.INT32))
                for value in (*graph.input, *graph.value_info, *graph.output)
            }
            self._network._layers = [ILayer(node, tensors) for node in graph.node]
            return not state.parser_error

    class ITimingCache:
        def __init__(self, content):
            self._content = bytes(content)

        def serialize(self):
            return memoryview(self._content)

    class IBuilderConfig:
        def __init__(self):
            self._flags = {BuilderFlag.TF32}

        def set_flag(self, flag):
            self._flags.add(flag)

        def clear_flag(self, flag):
            self._flags.discard(flag)

        def create_timing_cache(self, serialized_timing_cache):
            return ITimingCache(serialized_timing_cache)

        def set_timing_cache(self, cache, ignore_mismatch):
            if state.refuses_timings and cache._content:
                return False
            self._timings = cache
            return True

    class Builder:
        def __init__(self, logger):
            driver.require_context()
            self._logger = logger

        def create_network(self, flags=0):
            network = INetworkDefinition()
            network._flags = {name for name, bit in NETWORK_FLAGS[major].items() if flags >> bit & 1}
            return network

        def create_builder_config(self):
            return IBuilderConfig()

        def build_serialized_network(self, network, config):
            if state.build_error:
                return fail(self._logger, state.build_error)
            state.builds.append((network, config))
            config._timings._content += b"timed;"
            model = network._parser()._model.SerializeToString()  # The weights die with the parser.
            return memoryview(header() + np.float32(state.box_error).tobytes() + model)

    class Runtime:
        def __init__(self, logger):
            driver.require_context()
            self._logger = logger

        def deserialize_cuda_engine(self, serialized_engine):
            content = bytes(serialized_engine)
            if not content.startswith(header()):
                return fail(self._logger, "The engine plan file is not compatible with this version")
            return ICudaEngine(content.removeprefix(header()), self._logger)

    class ICudaEngine:
        num_io_tensors = property(lambda self: len(self._tensors))

        def __init__(self, content, logger):
            self._logger, self._box_error = logger, np.frombuffer(content[:4], np.float32)
            self._session = onnxruntime.InferenceSession(
                content[4:], session_options(), providers=["CPUExecutionProvider"]
            )
            self._tensors = {t.name: t for t in (*self._session.get_inputs(), *self._session.get_outputs())}

        def get_tensor_name(self, index):
            return list(self._tensors)[index]

        def get_tensor_shape(self, name):
            return self._tensors[name].shape

        def get_tensor_dtype(self, name):
            return DataType[self._tensors[name].type[len("tensor(") : -1].upper()]

        def create_execution_context(self):
            return IExecutionContext(self)

    class IExecutionContext:
        def __init__(self, engine):
            self._engine, self._addresses, self._has_run = engine, {}, False

        def set_tensor_address(self, name, memory):
            assert type(memory) is int
            self._addresses[name] = memory
            return name in self._engine._tensors

        def execute_async_v3(self, stream_handle):
            driver.require_context()
            assert type(stream_handle) is int and self._addresses.keys() == self._engine._tensors.keys()
            stream = driver.live[stream_handle]
            if stream.captured is not None and (state.breaks_capture or not self._has_run):
                stream.spoiled = True
                return bool(fail(self._engine._logger, "operation not permitted when stream is capturing"))
            if state.refuses_to_run:
                return bool(fail(self._engine._logger, "an illegal memory access was encountered"))
            self._has_run = True
            driver.queue(stream_handle, self._compute)
            return True

        def _compute(self):
            source, *results = self._engine._tensors
            images = driver.live[self._addresses[source]].reshape(self._engine.get_tensor_shape(source))
            outputs = dict(zip(results, self._engine._session.run(results, {source: images}), strict=True))
            outputs["boxes"] += self._engine._box_error
            for name, values in outputs.items():
                driver.live[self._addresses[name]][:] = values.reshape(-1).view(np.uint8)

    module = ModuleType("tensorrt")
    vars(module).update({name: kind for name, kind in locals().items() if isinstance(kind, type)})
    vars(module).update(
        __version__=version, float32=DataType.FLOAT, float16=DataType.HALF, nptype=lambda kind: kind.value
    )
    return module
