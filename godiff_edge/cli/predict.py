"""`godiff-edge predict`."""

from pathlib import Path

import click

from godiff_edge.cli.common import PATH, finish, out_option, overwrite_option


@click.command("predict")
@click.argument("model", type=PATH)
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@out_option
@click.option("--min-score", type=click.FloatRange(0, 1), help="By default the model's working threshold.")
@click.option("--backend", help="By default the bundle's own.")
@click.option("--draw/--no-draw", default=True, help="Also write copies with the detections drawn.")
@overwrite_option
def command(
    model: Path,
    inputs: tuple[Path, ...],
    out: Path,
    min_score: float | None,
    backend: str | None,
    draw: bool,
    overwrite: bool,
) -> None:
    """Find objects in images, folders and videos.

    MODEL is a bundle or a run. Writes detections.jsonl, a line for each image or frame, and drawn copies.
    """
    from godiff_edge.bench.predict import DETECTIONS_FILE, DRAWN_FOLDER, predict

    tally = predict(model, inputs, out, min_score=min_score, backend=backend, draw=draw, overwrite=overwrite)
    found = ", ".join(f"{count:,} {name}" for name, count in tally.objects.items()) or "nothing"
    click.echo(f"Found in {tally.frames:,} frame(s), scoring at least {tally.min_score:.2f}: {found}.")
    if draw:
        finish(out / DRAWN_FOLDER)
    finish(out / DETECTIONS_FILE)
