"""Annotation files as text, JSON or XML: their limits, and the line that an entry stands on."""

import codecs
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.parsers import expat

import msgspec

from godiff_edge.data.records import Problem
from godiff_edge.errors import UserError

MAX_BYTES = 4 << 30  # BDD100K's largest file has 1.4 GiB.
MAX_XML_BYTES = 1 << 30
MAX_BYTES_PER_IMAGE = 64 << 20


class BrokenFile(UserError):
    """An annotation file that can't be read at all."""

    def __init__(self, file: Path, message: str, line: int | None = None) -> None:
        self.problem = Problem(file, message, line)
        super().__init__(str(self.problem))


def read_bytes(path: Path, limit: int) -> bytes:
    if not path.is_file():
        raise BrokenFile(path, "the label file is missing.")
    if path.stat().st_size > limit:
        raise BrokenFile(path, f"the file is larger than {limit >> 20:,} MiB, the limit for its kind.")
    return path.read_bytes()


def as_utf8(raw: bytes) -> bytes:
    """Without the byte-order mark that Notepad and PowerShell write."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", "replace").encode()
    return raw.removeprefix(codecs.BOM_UTF8)


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The number and the text of each line that is neither blank nor a comment."""
    try:
        lines = as_utf8(read_bytes(path, MAX_BYTES_PER_IMAGE)).decode().splitlines()
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error) from None
    return [(n, text) for n, line in enumerate(lines, 1) if (text := line.strip()) and text[0] != "#"]


def read_json(path: Path, schema: Any, limit: int = MAX_BYTES) -> Any:
    """Decode straight into `schema`, so that fields which we don't use take neither time nor memory."""
    raw = as_utf8(read_bytes(path, limit))
    try:
        return msgspec.json.decode(raw, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise BrokenFile(path, f"{error}.") from None
    except msgspec.DecodeError as error:
        offset = re.search(r"\(byte (\d+)\)", str(error))
        line = raw.count(b"\n", 0, int(offset[1]) if offset else len(raw)) + 1
        raise BrokenFile(path, f"not valid JSON ({error}).", line) from None
    except UnicodeDecodeError:
        raise _not_utf8(path) from None
    except RecursionError:
        raise BrokenFile(path, "the JSON is nested too deeply.") from None


def json_lines(path: Path, entries: Iterable[msgspec.Raw]) -> list[int]:
    """The line on which each of `entries` starts, given in the order of the file."""
    raw = as_utf8(path.read_bytes())
    lines, line, counted, end = [], 1, 0, 0
    for entry in entries:
        start = raw.index(entry, end)
        line += raw.count(b"\n", counted, start)
        lines.append(line)
        counted, end = start, start + len(entry)
    return lines


def lines_with(path: Path, texts: Iterable[str]) -> Iterator[int | None]:
    """The line of each of `texts`, given in the order of the file. None where it is spelled otherwise."""
    raw = as_utf8(path.read_bytes()) if path.is_file() and path.stat().st_size <= MAX_BYTES else b""
    line, position, misses = 1, 0, 0
    for text in texts:  # Each miss searches the whole rest of the file, so only a few are allowed.
        start = raw.find(text.encode(errors="replace"), position) if misses < 10 else -1
        if start >= 0:
            line, position = line + raw.count(b"\n", position, start), start
        misses += start < 0
        yield line if start >= 0 else None


def read_xml(path: Path, limit: int = MAX_BYTES_PER_IMAGE) -> ElementTree.Element:
    raw = read_bytes(path, limit)
    if b"<!ENTITY" in raw.replace(b"\0", b""):  # Without the zeros, UTF-16 is covered too.
        raise BrokenFile(path, "the XML declares entities, which could read other files. Remove them.")
    try:
        return ElementTree.fromstring(raw)
    except ElementTree.ParseError as error:
        raise BrokenFile(path, f"not valid XML ({error}).", error.position[0]) from None
    except (ValueError, LookupError) as error:
        raise BrokenFile(path, f"{error}. Save the file as UTF-8.") from None


def xml_lines(path: Path, *tags: str) -> list[int]:
    """The line of each element with one of `tags`, in a file that `read_xml` has accepted."""
    lines = []
    parser = expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: (
        lines.append(parser.CurrentLineNumber) if tag in tags else None
    )
    parser.Parse(path.read_bytes(), True)
    return lines


def is_true(text: str | None) -> bool:
    return text is not None and text.strip().lower() in ("1", "1.0", "true", "yes")


def _not_utf8(path: Path, error: UnicodeDecodeError | None = None) -> BrokenFile:
    line = error.object.count(b"\n", 0, error.start) + 1 if error else None
    return BrokenFile(path, "the text is not UTF-8. Save the file as UTF-8.", line)
