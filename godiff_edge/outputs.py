"""Output folders: one writer at a time, nothing half-written in sight, earlier results kept."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from godiff_edge.errors import UserError
from godiff_edge.files import write_text

_JOB = ".job"
# The list of entries, under its first name once the result is whole, and its second once the old one is gone.
_WHOLE, _CLEARED = ".whole", ".cleared"


def workspace_of(out: Path) -> Path:
    """Where a command works until its result is whole. Hidden, so that no reader takes it for data."""
    return out / ".unfinished"


@contextmanager
def output_folder(
    out: Path,
    entries: Sequence[str],
    *,
    overwrite: bool = False,
    inputs: Iterable[Path] = (),
    job: str | None = None,
) -> Iterator[Path]:
    """Lock `out` and yield a workspace; when the block ends, move `entries` from there into `out`.

    `entries` are the top-level files and folders that the command may write, its description last.
    Nothing else in `out` is touched. `inputs` are folders that must not be written into.
    `job` is a hash of everything that decides the result: with one, the workspace outlives a failure,
    and the same job finds it as it was left.
    """
    for folder in inputs:
        if out.resolve().is_relative_to(folder.resolve()):
            raise UserError(f"{out} is inside {folder}, which this command only reads. Choose another --out.")
        if any(folder.resolve().is_relative_to(out.resolve() / name) for name in entries):
            raise UserError(f"Writing to {out} would replace {folder}, which is read. Choose another --out.")
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. --out takes a folder.")
    with _locked(out):
        _publish(out)  # What a killed command left half moved.
        refuse_to_replace(out, entries, overwrite)
        workspace = _prepare_workspace(out, job, overwrite)
        try:
            yield workspace
            write_text(workspace / _WHOLE, json.dumps(list(entries)))
            _publish(out)
        except BaseException:
            if _half_moved(out):
                _publish(out)
            elif workspace.exists() and (
                job is None or [path.name for path in workspace.iterdir()] == [_JOB]
            ):
                shutil.rmtree(workspace)
            raise


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    lock_path = out / ".lock"
    lock = FileLock(lock_path, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another command is writing to {out}. Wait for it, or choose another --out."
        ) from None
    try:
        yield
    finally:
        lock_path.unlink(missing_ok=True)
        lock.release()
        if created:
            with suppress(OSError):  # Only an empty folder goes.
                out.rmdir()


def refuse_to_replace(out: Path, entries: Sequence[str], overwrite: bool) -> None:
    if _half_moved(out):
        with _locked(out):
            _publish(out)
    if not (out / entries[-1]).exists():
        refuse_to_displace(out, entries)
    elif not overwrite:
        raise UserError(f"{out} already holds a result. Choose another --out, or pass --overwrite.")


def refuse_to_displace(out: Path, names: Iterable[str]) -> None:
    """No earlier result owns `names`, so whatever has one of them is the user's."""
    for name in names:
        if (out / name).exists():
            raise UserError(
                f"{out / name} is in the way, and is no part of an earlier result. "
                "Move it, or choose another --out."
            )


def _prepare_workspace(out: Path, job: str | None, overwrite: bool) -> Path:
    workspace = workspace_of(out)
    if (workspace / _JOB).exists():
        if (workspace / _JOB).read_text() == job:
            return workspace
        if not overwrite:
            raise UserError(
                f"{out} holds unfinished work with other settings or data. Repeat that command to carry on, "
                "choose another --out, or pass --overwrite to discard it."
            )
    if workspace.exists():
        shutil.rmtree(workspace)
    workspace.mkdir()
    if job is not None:
        write_text(workspace / _JOB, job)
    return workspace


def _half_moved(out: Path) -> bool:
    return any((workspace_of(out) / mark).exists() for mark in (_WHOLE, _CLEARED))


def _publish(out: Path) -> None:
    """Move a whole result into place. Cut short at any point, it carries on from there when called again."""
    # Only renames, the old description first and the new one last: no mix of the two passes for whole.
    workspace = workspace_of(out)
    if (workspace / _WHOLE).exists():
        (workspace / ".replaced").mkdir(exist_ok=True)
        for name in reversed(json.loads((workspace / _WHOLE).read_bytes())):
            if (out / name).exists():
                (out / name).rename(workspace / ".replaced" / name)
        (workspace / _WHOLE).rename(workspace / _CLEARED)
    if (workspace / _CLEARED).exists():
        for name in json.loads((workspace / _CLEARED).read_bytes()):
            if (workspace / name).exists():
                (workspace / name).rename(out / name)
        (workspace / _JOB).unlink(missing_ok=True)
        shutil.rmtree(workspace)
