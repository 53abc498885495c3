"""What to look at before training: a contact sheet, and a page with prompts and retention."""

from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from godiff_edge.data.drawing import contact_sheet, draw_boxes
from godiff_edge.data.images import encode_jpeg, read_image, read_sample, write_image
from godiff_edge.data.letterbox import boxes_to_canvas, fitted_size, resize
from godiff_edge.data.records import Boxes, Dataset, Image
from godiff_edge.files import write_text
from godiff_edge.generation.frames import spread
from godiff_edge.generation.records import DomainSummary, GenerationInfo, Made, Retention
from godiff_edge.generation.sizes import SIZE_NAMES, size_classes

SHEET_FILE = "contact-sheet.jpg"
PAGE_FILE = "report.html"

_FRAMES_SHOWN = 8
_TILE = (480, 360)
_COLOURS = {"kept": (0, 220, 90), "rejected": (255, 50, 50), "unconditioned": (255, 190, 0)}


def summarise(records: Sequence[Made], data: Dataset) -> DomainSummary:
    by_class = {name: Retention() for name in data.classes}
    by_size = {name: Retention() for name in SIZE_NAMES}
    for made in records:
        sample = data.samples[made.frame]
        for label, size, verdict in zip(
            sample.labels, size_classes(sample.boxes), made.verdicts, strict=True
        ):
            for row in (by_class[data.classes[label]], by_size[SIZE_NAMES[size]]):
                row.boxes += 1
                row.kept += verdict == "kept" and not made.discarded
    discarded = sum(made.discarded for made in records)
    return DomainSummary(
        images=len(records) - discarded, discarded=discarded, by_class=by_class, by_size=by_size
    )


def write_report(folder: Path, records: Sequence[Made], data: Dataset, info: GenerationInfo) -> None:
    rows = []
    for frame in spread(sorted({made.frame for made in records}), _FRAMES_SHOWN, seed=0):
        sample = data.samples[frame]
        names = [data.classes[label] for label in sample.labels]
        tile = _tile(read_sample(sample), sample.boxes, ["kept"] * len(names))
        row: list[dict[str, Any]] = [{"title": "source", "tile": tile, "made": None, "names": names}]
        for made in (made for made in records if made.frame == frame):
            tile = _tile(read_image(folder / made.domain / made.file), sample.boxes, made.verdicts)
            title = made.domain + (" (left out)" if made.discarded else "")
            row.append({"title": title, "tile": tile, "made": made, "names": names})
        rows.append(row)

    cells = [cell for row in rows for cell in row]
    sheet = contact_sheet([c["tile"] for c in cells], [c["title"] for c in cells], len(info.domains) + 1)
    write_image(folder / SHEET_FILE, sheet)
    pages = Environment(loader=PackageLoader("godiff_edge.generation"), autoescape=True, trim_blocks=True)
    pages.filters["data_uri"] = _data_uri
    page = pages.get_template(PAGE_FILE).render(info=info, rows=rows, colours=_COLOURS)
    write_text(folder / PAGE_FILE, page)


def _tile(image: Image, boxes: Boxes, verdicts: Sequence[str]) -> Image:
    size = (image.shape[1], image.shape[0])
    small = resize(image, *fitted_size(size, _TILE))
    return draw_boxes(small, boxes_to_canvas(boxes, size, _TILE), colours=[_COLOURS[v] for v in verdicts])


def _data_uri(image: Image) -> str:
    return f"data:image/jpeg;base64,{b64encode(encode_jpeg(image, 85)).decode()}"
