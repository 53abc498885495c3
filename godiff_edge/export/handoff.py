"""What a bundle tells those who run it without godiff-edge: from C++, with trtexec, or under Triton."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from godiff_edge.files import write_text
from godiff_edge.runtime.bundle import INPUT_NAME, MODEL_FILE, Manifest, probe_file

HANDOFF_ENTRIES = ("HANDOFF.md", "detector.hpp", "config.pbtxt")


def write_handoff(folder: Path, manifest: Manifest) -> None:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["c_string"] = _c_string
    for name in HANDOFF_ENTRIES:
        text = templates.get_template(f"{name}.jinja").render(
            bundle=manifest, input_name=INPUT_NAME, model_file=MODEL_FILE, probe_file=probe_file
        )
        write_text(folder / name, text)


def _c_string(text: str) -> str:
    """A literal of the UTF-8 bytes. Octal escapes end after three digits, which hexadecimal ones don't."""
    characters = (
        chr(byte) if bytes([byte]).isalnum() or byte in b" _-." else f"\\{byte:03o}" for byte in text.encode()
    )
    return f'"{"".join(characters)}"'
