"""The little of CUDA that running an engine takes: a context, a stream, pinned buffers and a graph.

Only the driver API is used. It needs no CUDA toolkit, and these calls are the same in cuda-bindings
12 and 13.
"""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from godiff_edge.errors import UserError


class CudaError(UserError):
    """The driver refused a call."""


class Gpu:
    """The first GPU that CUDA_VISIBLE_DEVICES shows."""

    def __init__(self) -> None:
        try:
            from cuda.bindings import driver
        except ImportError:
            raise UserError(
                "The tensorrt back end needs the 'tensorrt' extra (cuda-bindings is not installed). "
                'In the godiff-edge checkout, run: pip install ".[tensorrt]"'
            ) from None
        self.driver = driver
        try:
            self.call("cuInit", 0)
            device = self.call("cuDeviceGet", 0)
        except (CudaError, RuntimeError) as error:  # The latter where there is no driver library.
            raise UserError(
                f"The tensorrt back end finds no usable NVIDIA GPU: {error} "
                "To run on the CPU, pass --backend onnxruntime-cpu."
            ) from None
        self.name = self.call("cuDeviceGetName", 256, device).split(b"\0")[0].decode()
        major, minor, self.multiprocessors = (
            self.call(
                "cuDeviceGetAttribute",
                getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"),
                device,
            )
            for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        self.capability = f"{major}.{minor}"
        version = self.call("cuDriverGetVersion")
        self.cuda_version = f"{version // 1000}.{version % 1000 // 10}"
        # The context that TensorRT and torch share. Like them, we keep it until the process ends.
        self._context = self.call("cuDevicePrimaryCtxRetain", device)

    def call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self.driver, function)(*arguments)
        if status != self.driver.CUresult.CUDA_SUCCESS:
            raise CudaError(f"CUDA's {function} failed with {status.name}.")
        return results[0] if results else None

    @contextmanager
    def current(self) -> Iterator[None]:
        """A context belongs to a thread, and a detector may be called from any."""
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.driver.cuCtxPopCurrent()


@dataclass(frozen=True)
class Buffer:
    host: NDArray[Any]  # Pinned, so that copies need no staging and can be part of a graph.
    device: int


class Stream:
    """A queue of work and what it uses. Call its methods under `Gpu.current`."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._releases = ExitStack()
        flags = int(gpu.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.handle = self._own("cuStreamDestroy", gpu.call("cuStreamCreate", flags))

    def allocate(self, shape: tuple[int, ...], dtype: str) -> Buffer:
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        pinned = self._own("cuMemFreeHost", self.gpu.call("cuMemAllocHost", size))
        host = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(int(pinned)))
        host.fill(0)
        device = self._own("cuMemFree", self.gpu.call("cuMemAlloc", size))
        return Buffer(host.view(dtype).reshape(shape), int(device))

    def upload(self, buffer: Buffer) -> None:
        host = buffer.host
        self.gpu.call("cuMemcpyHtoDAsync", buffer.device, host.ctypes.data, host.nbytes, self.handle)

    def download(self, buffer: Buffer) -> None:
        host = buffer.host
        self.gpu.call("cuMemcpyDtoHAsync", host.ctypes.data, buffer.device, host.nbytes, self.handle)

    def wait(self) -> None:
        self.gpu.call("cuStreamSynchronize", self.handle)

    def record(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Capture what `enqueue` queues as a CUDA graph. The result queues all of it in one call."""
        # Thread-local, so that what the application's other threads do with CUDA cannot spoil it.
        mode = self.gpu.driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        self.gpu.call("cuStreamBeginCapture", self.handle, mode)
        try:
            enqueue()
        finally:  # A stream that is left capturing is of no more use.
            graph = self._own("cuGraphDestroy", self.gpu.call("cuStreamEndCapture", self.handle))
        runnable = self._own("cuGraphExecDestroy", self.gpu.call("cuGraphInstantiate", graph, 0))
        return lambda: self.gpu.call("cuGraphLaunch", runnable, self.handle)

    def close(self) -> None:
        # After a fault on the GPU every call fails, and the first failure has been reported.
        with suppress(CudaError), self.gpu.current(), self._releases:
            self.wait()

    def _own(self, release: str, handle: Any) -> Any:
        self._releases.callback(self.gpu.call, release, handle)
        return handle
