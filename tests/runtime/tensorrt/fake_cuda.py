"""A stand-in for cuda.bindings.driver that is strict where the real one would misbehave.

Queued work happens only at a synchronisation, device memory is apart from the host's, copies must
stay within live allocations, and a thread without a current context is refused.
"""

import ctypes
import itertools
import threading
from collections import Counter
from enum import IntEnum
from types import SimpleNamespace

import numpy as np

CUresult = IntEnum(
    "CUresult",
    {
        "CUDA_SUCCESS": 0,
        "CUDA_ERROR_OUT_OF_MEMORY": 2,
        "CUDA_ERROR_NO_DEVICE": 100,
        "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED": 901,
    },
)
OK = CUresult.CUDA_SUCCESS


class Handle:
    """Like the real handles, not an int: TensorRT 8 and 10 take only ints."""

    def __init__(self, address):
        self.address = address

    def __int__(self):
        return self.address


class Driver:
    CUresult = CUresult
    CUstream_flags = IntEnum("CUstream_flags", {"CU_STREAM_NON_BLOCKING": 1})
    CUstreamCaptureMode = IntEnum("CUstreamCaptureMode", {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": 1})
    CUdevice_attribute = IntEnum(
        "CUdevice_attribute",
        {
            "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
            "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
        },
    )

    def __init__(self):
        self.name, self.multiprocessors = "Orin", 16
        self.failing = {}  # Function name to the status that it returns.
        self.calls = Counter()
        self.live = {}  # Address to whatever has not been released.
        self._addresses = itertools.count(4096, 4096)
        self._thread = threading.local()

    def module(self):
        """What `from cuda.bindings import driver` gives."""

        def entry(name):
            def call(*arguments):
                self.calls[name] += 1
                if not name.startswith(("cuInit", "cuDevice", "cuDriver", "cuCtxPush")):
                    self.require_context()
                if name in self.failing:
                    return self.failing[name], None
                result = getattr(self, name)(*arguments)
                return result if isinstance(result, tuple) else (OK,) if result is None else (OK, result)

            return call

        return SimpleNamespace(
            **{name: entry(name) for name in dir(self) if name.startswith("cu")},
            **{name: getattr(self, name) for name in dir(self) if name.startswith("CU")},
        )

    def require_context(self):
        assert getattr(self._thread, "contexts", 0), "no context is current in this thread"

    def queue(self, stream, work):
        stream = self.live[int(stream)]
        (stream.pending if stream.captured is None else stream.captured).append(work)

    def _new(self, thing):
        handle = Handle(next(self._addresses))
        self.live[int(handle)] = thing
        return handle

    def _release(self, handle):
        del self.live[int(handle)]

    def _copy(self, target, source, size, stream):
        def copy():
            self.live[int(target)][:] = self.live[int(source)]

        assert self.live[int(target)].size == self.live[int(source)].size == size
        self.queue(stream, copy)

    def cuInit(self, flags):
        assert flags == 0

    def cuDriverGetVersion(self):
        return 12060

    def cuDeviceGet(self, ordinal):
        return Handle(ordinal)

    def cuDeviceGetName(self, length, device):
        return (self.name.encode() + b"\0").ljust(length)

    def cuDeviceGetAttribute(self, attribute, device):
        return {16: self.multiprocessors, 75: 8, 76: 7}[attribute]

    def cuDevicePrimaryCtxRetain(self, device):
        return Handle(1)

    def cuCtxPushCurrent(self, context):
        self._thread.contexts = getattr(self._thread, "contexts", 0) + 1

    def cuCtxPopCurrent(self):
        self._thread.contexts -= 1
        return Handle(1)

    def cuMemAlloc(self, size):
        return self._new(np.full(size, 255, np.uint8))

    def cuMemAllocHost(self, size):
        memory = np.frombuffer(ctypes.create_string_buffer(size), np.uint8)
        self.live[memory.ctypes.data] = memory
        return memory.ctypes.data

    cuMemFree = cuMemFreeHost = cuStreamDestroy = cuGraphDestroy = cuGraphExecDestroy = _release
    cuMemcpyHtoDAsync = cuMemcpyDtoHAsync = _copy

    def cuStreamCreate(self, flags):
        return self._new(SimpleNamespace(pending=[], captured=None, spoiled=False))

    def cuStreamSynchronize(self, stream):
        stream = self.live[int(stream)]
        assert stream.captured is None, "the stream is still capturing"
        while stream.pending:
            stream.pending.pop(0)()

    def cuStreamBeginCapture(self, stream, mode):
        assert isinstance(mode, self.CUstreamCaptureMode)
        self.live[int(stream)].captured = []

    def cuStreamEndCapture(self, stream):
        stream = self.live[int(stream)]
        captured, stream.captured = stream.captured, None
        return (
            (CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, None) if stream.spoiled else self._new(captured)
        )

    def cuGraphInstantiate(self, graph, flags):
        return self._new(list(self.live[int(graph)]))

    def cuGraphLaunch(self, graph, stream):
        for work in self.live[int(graph)]:
            self.queue(stream, work)
