"""TensorRT, without torch. An engine is built once on the board, and must pass the bundle's probe."""

import logging
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from godiff_edge.errors import UserError
from godiff_edge.runtime.bundle import INPUT_NAME, MODEL_FILE, Manifest, check_probe
from godiff_edge.runtime.cuda_device import CudaError, Gpu, Stream
from godiff_edge.runtime.predictor import Outputs
from godiff_edge.runtime.tensorrt_build import build_engine, import_tensorrt, tensorrt_log
from godiff_edge.runtime.tensorrt_cache import EngineCache

logger = logging.getLogger(__name__)


class TensorRTBackend:
    name = "tensorrt"

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._trt = import_tensorrt()
        self._gpu = gpu = Gpu()  # Before any TensorRT object: without a GPU, those fail without a reason.
        self._one_caller = threading.Lock()
        cache = EngineCache(folder, manifest.files[MODEL_FILE], gpu, self._trt.__version__)
        with gpu.current():
            self.engine_path = self._start_stored(cache) or self._start_new(cache)
        self.details: Mapping[str, str] = {
            "tensorrt": self._trt.__version__,
            "gpu": gpu.name,
            "compute_capability": gpu.capability,
            "cuda_driver": gpu.cuda_version,
            "cuda_graph": "yes" if self._engine.replay else "no",
            "engine": self.engine_path.name,
        }

    def run(self, images: NDArray[np.uint8]) -> Outputs:
        shape = self._manifest.tensors[INPUT_NAME].shape
        if images.shape != shape or images.dtype != np.uint8:
            raise UserError(f"The engine takes uint8 {shape}, not {images.dtype} {images.shape}.")
        with self._one_caller, self._gpu.current():
            return self._engine.run(images)

    def _start(self, serialised: bytes) -> None:
        self._engine = _Engine(self._trt, self._gpu, serialised, self._manifest)
        try:
            check_probe(self, self._folder, self._manifest)
        except UserError:
            del self._engine  # A build may follow, and needs the memory.
            raise

    def _start_stored(self, cache: EngineCache) -> Path | None:
        for path, serialised in cache.untried_engines():
            try:
                self._start(serialised)
            except CudaError:  # Such as a lack of memory, which another engine would not cure.
                raise
            except UserError as error:
                logger.warning("%s is not used. %s", path, str(error))
            else:
                return path
        return None

    def _start_new(self, cache: EngineCache) -> Path:
        with cache.locked():
            if built_meanwhile := self._start_stored(cache):
                return built_meanwhile
            logger.info("Building a TensorRT engine for %s. This takes minutes, once.", self._gpu.name)
            serialised, timings = build_engine(self._trt, self._folder / MODEL_FILE, cache.timings())
            self._start(serialised)  # Neither a wrong engine nor the choices that led to it are kept.
            path = cache.store(serialised, timings)
        logger.info("The engine passed the bundle's probe, and is stored as %s", path)
        return path


class _Engine:
    """A loaded engine with its buffers. Use it under `Gpu.current`."""

    def __init__(self, trt: Any, gpu: Gpu, serialised: bytes, manifest: Manifest) -> None:
        self._log = tensorrt_log(trt)
        # The context keeps its engine alive, and the engine its runtime.
        engine = trt.Runtime(self._log).deserialize_cuda_engine(serialised)
        if engine is None:
            raise self._log.failure("load the engine")
        _check_tensors(trt, engine, manifest)
        self._context = engine.create_execution_context()
        if self._context is None:
            raise self._log.failure("find the memory to run the engine")
        self._stream = Stream(gpu)
        weakref.finalize(self, self._stream.close)
        self._outputs = {
            name: self._stream.allocate(spec.shape, spec.dtype) for name, spec in manifest.tensors.items()
        }
        for name, buffer in self._outputs.items():
            if not self._context.set_tensor_address(name, buffer.device):
                raise self._log.failure(f"bind '{name}'")
        self._input = self._outputs.pop(INPUT_NAME)

        self._enqueue()  # TensorRT finishes setting up in its first run, which a capture does not allow.
        self._stream.wait()
        self.replay: Callable[[], None] | None = None
        try:
            self.replay = self._stream.record(self._enqueue)
        except UserError as error:
            logger.warning("The engine runs without a CUDA graph, and so a little slower. %s", str(error))

    def run(self, images: NDArray[np.uint8]) -> Outputs:
        np.copyto(self._input.host, images)
        (self.replay or self._enqueue)()
        self._stream.wait()
        return {name: buffer.host.copy() for name, buffer in self._outputs.items()}

    def _enqueue(self) -> None:
        self._stream.upload(self._input)
        # Unchecked, a refusal would leave the last frame's detections in the buffers.
        if not self._context.execute_async_v3(int(self._stream.handle)):
            raise self._log.failure("run the engine")
        for buffer in self._outputs.values():
            self._stream.download(buffer)


def _check_tensors(trt: Any, engine: Any, manifest: Manifest) -> None:
    """The buffers are sized from the manifest, and an engine that disagreed would write past them."""
    found = {
        name: (tuple(engine.get_tensor_shape(name)), np.dtype(trt.nptype(engine.get_tensor_dtype(name))).name)
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors))
    }
    wanted = {name: (spec.shape, spec.dtype) for name, spec in manifest.tensors.items()}
    for name in sorted(found | wanted):
        if found.get(name) != wanted.get(name):
            raise UserError(
                f"The engine's '{name}' is {found.get(name, 'missing')}, "
                f"and the manifest's is {wanted.get(name, 'missing')}. Export again."
            )
