"""Single files: atomic writes, hashes, and the versioned descriptions of what a command stored."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from godiff_edge.errors import UserError

RUN_FILE = "run.json"  # Here, since what reads a run needs torch, and others only look for one.


class Description(BaseModel):
    """Base of run.json, manifest.json and the like. A subclass gives both fields its own default."""

    format: str
    version: int


D = TypeVar("D", bound=Description)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` once the block has ended and the bytes are on disk."""
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno and error.filename is None:  # A full disk names no file.
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def hash_value(value: Any) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def check_hashes(folder: Path, hashes: Mapping[str, str]) -> None:
    """Refuse a stored result whose files are not the ones that its description names."""
    for name, expected in hashes.items():
        path = folder / name
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise UserError(f"The description of {folder} was altered: it names {name}, outside the folder.")
        if not path.is_file():
            raise UserError(f"{path} is missing. Copy the whole folder, or make it again.")
        if hash_file(path) != expected:
            raise UserError(f"{path} is truncated or was altered. Copy it again, or make it again.")


def write_description(path: Path, description: Description) -> None:
    write_text(path, description.model_dump_json(indent=2) + "\n")


def read_description(path: Path, kind: type[D]) -> D:
    wanted, newest = kind.model_fields["format"].default, kind.model_fields["version"].default
    try:
        raw = path.read_bytes()
        header = Description.model_validate_json(raw)
        if header.format != wanted:
            raise UserError(f"{path} has the format '{header.format}', not '{wanted}'.")
        if header.version > newest:
            raise UserError(
                f"{path} has format version {header.version}, and this godiff-edge reads up to {newest}. "
                "Upgrade godiff-edge."
            )
        return kind.model_validate_json(raw)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} does not exist, so {path.parent} is not a finished {wanted}.") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise UserError(f"{path} is damaged or is not a {wanted} ({where}: {first['msg']}).") from None
