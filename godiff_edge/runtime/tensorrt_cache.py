"""Where engines and timing caches are kept: plain files, each with its hash in a description beside it."""

import hashlib
import logging
import os
import platform
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from godiff_edge.errors import UserError
from godiff_edge.files import Description, atomic, check_hashes, read_description, write_description
from godiff_edge.runtime.cuda_device import Gpu

logger = logging.getLogger(__name__)

ENGINE_FOLDER = "engines"
_LOCK = ".lock"


class CacheEntry(Description):
    format: str = "godiff-edge TensorRT cache entry"
    version: int = 1
    sha256: str
    made_for: dict[str, str]


class EngineCache:
    """An engine goes into its bundle, or into the user's cache where the bundle is read-only.

    The timing cache goes the other way round, since it speeds up the build of any bundle on this GPU.
    """

    def __init__(self, bundle: Path, model_hash: str, gpu: Gpu, tensorrt_version: str) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        self.folders = (bundle / ENGINE_FOLDER, home / "godiff-edge" / ENGINE_FOLDER)
        # Every Orin has the same name and capability. The number of multiprocessors tells them apart.
        board = f"{gpu.name}-sm{gpu.capability}x{gpu.multiprocessors}-{platform.machine()}"
        stem = re.sub(r"[^a-z0-9._]+", "-", f"trt{tensorrt_version}-{board}".lower())
        self.engine_name, self.timings_name = f"{model_hash[:16]}-{stem}.engine", f"{stem}.timings"
        self._board = {"tensorrt": tensorrt_version, "gpu": board}
        self._model_hash = model_hash
        self._tried: set[tuple[Path, int]] = set()

    def untried_engines(self) -> Iterator[tuple[Path, bytes]]:
        """The whole engines in store, less those that an earlier call has looked at."""
        for path in (folder / self.engine_name for folder in self.folders):
            with suppress(OSError):  # Not there, or not for this user to read.
                # The description is written last, so an engine that is being stored is not yet seen.
                stamp = (path, _description_of(path).stat().st_mtime_ns)
                if stamp not in self._tried:
                    self._tried.add(stamp)
                    if engine := _read(path):
                        yield path, engine

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One build at a time: two would repeat the work, and disturb each other's timing of kernels."""
        self._writable = [folder for folder in self.folders if _prepare(folder)]
        if not self._writable:
            raise UserError(
                f"The TensorRT engine can be stored neither in {self.folders[0]} nor in {self.folders[1]}. "
                "Set XDG_CACHE_HOME to a folder that you can write to."
            )
        with ExitStack() as held:
            for folder in self._writable:
                lock = FileLock(folder / _LOCK)
                try:
                    held.enter_context(lock.acquire(timeout=0))
                except Timeout:
                    logger.warning("Waiting for another process that is building an engine in %s.", folder)
                    held.enter_context(lock.acquire())
            yield

    def timings(self) -> bytes:
        path = self._writable[-1] / self.timings_name
        return _read(path) if path.exists() else b""

    def store(self, engine: bytes, timings: bytes) -> Path:
        path = self._writable[0] / self.engine_name
        _write(path, engine, self._board | {"model": self._model_hash})
        _write(self._writable[-1] / self.timings_name, timings, self._board)
        return path


def _description_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.json")


def _prepare(folder: Path) -> bool:
    """Make the folder if need be, and tell whether this user may build in it."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    lock = folder / _LOCK  # A run under sudo leaves one that others cannot take.
    return folder.is_dir() and os.access(folder, os.W_OK) and (not lock.exists() or os.access(lock, os.W_OK))


def _read(path: Path) -> bytes:
    """The file, or nothing where it is damaged: TensorRT trusts these bytes, and may crash on wrong ones."""
    try:
        check_hashes(path.parent, {path.name: read_description(_description_of(path), CacheEntry).sha256})
    except UserError:
        logger.warning("%s is truncated or was altered, so it is not used.", path)
        return b""
    return path.read_bytes()


def _write(path: Path, content: bytes, made_for: dict[str, str]) -> None:
    _description_of(path).unlink(missing_ok=True)
    with atomic(path) as scratch:
        scratch.write_bytes(content)
    entry = CacheEntry(sha256=hashlib.sha256(content).hexdigest(), made_for=made_for)
    write_description(_description_of(path), entry)
