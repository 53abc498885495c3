"""`godiff-edge data`: what is in a data set, and what is wrong with it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from godiff_edge.cli.common import PATH, finish, overwrite_option
from godiff_edge.errors import UserError, printable

if TYPE_CHECKING:
    from godiff_edge.data.checkup import Summary

_PROBLEMS_SHOWN = 30  # Per set.


@click.command("data")
@click.argument("path", type=PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the counts and every problem as JSON.")
@click.option("--out", type=PATH, help="A folder, outside the data, for a contact sheet and the JSON.")
@overwrite_option
def command(path: Path, as_json: bool, out: Path | None, overwrite: bool) -> None:
    """Show what is in a data set, and what is wrong with it.

    PATH is a folder or an annotation file: COCO, Pascal VOC, YOLO, BDD100K, Cityscapes, KITTI or CVAT.
    """
    from godiff_edge.data.checkup import check_data

    checkup = check_data(path, out, overwrite=overwrite)
    if as_json:
        click.echo(checkup.model_dump_json(indent=2))
    else:
        for summary in checkup.datasets:
            click.echo("\n".join(map(printable, _describe(summary))) + "\n")
        for note in checkup.notes:
            click.echo("\n".join(map(printable, f"Note: {note}\n".split("\n"))))
    if checkup.unreadable:
        raise UserError("\n".join(map(str, checkup.unreadable)))
    if as_json:
        return
    if out:
        splits = {summary.name for summary in checkup.datasets if summary.split == "val"}
        has_val = any(
            f"{summary.name.rpartition('/')[0]}/val" in splits
            for summary in checkup.datasets
            if summary.split == "train"
        )
        finish(out, "train", "edge-robust", "--data", path, *["--val", path] * has_val, "--out", "runs/edge")
    else:
        click.echo("To see the boxes on a contact sheet, add --out DIR.")


def _describe(summary: "Summary") -> Iterator[str]:
    total = sum(summary.boxes.values())
    kind = f"{summary.format}, synthetic" if summary.synthetic else summary.format
    yield f"{summary.name}  ({kind})  {summary.images:,} images, {total:,} boxes"
    rows = {
        "classes": summary.boxes,
        "sizes": summary.sizes,
        "ignored": summary.ignored | ({"any class": summary.dont_care} if summary.dont_care else {}),
        "masks": {"boxes with one": summary.masks} if summary.masks else {},
        "weather": summary.domains if len(summary.domains) > 1 else {},
    }
    for title, counts in rows.items():
        if counts:
            yield f"  {title:<9}" + ", ".join(f"{name} {count:,}" for name, count in counts.items())
    if summary.dwd_differences:
        differences = "; ".join(summary.dwd_differences)
        yield f"  DWD      if this is the Diverse Weather Dataset, it differs: {differences}"
    elif summary.dwd_differences is not None:
        yield "  DWD      the counts are those of the Diverse Weather Dataset"
    yield f"  problems {len(summary.problems) or 'none'}"
    yield from (f"    {problem}" for problem in summary.problems[:_PROBLEMS_SHOWN])
    if len(summary.problems) > _PROBLEMS_SHOWN:
        yield f"    and {len(summary.problems) - _PROBLEMS_SHOWN:,} more; --json lists them all."
