"""godiff-edge cmmd"""

import json
from pathlib import Path
from typing import Literal

import click

from godiff_edge.cli.common import PATH
from godiff_edge.errors import require_extra
from godiff_edge.generation.recipe import DEFAULT_CLIP, Encoder

_DEFAULT_MODELS = {"open_clip": DEFAULT_CLIP, "dinov2": "facebook/dinov2-small"}


@click.command("cmmd")
@click.argument("folders", nargs=-1, required=True, type=PATH)
@click.option("--real", type=PATH, required=True, multiple=True, help="Real images. May repeat.")
@click.option("--encoder", type=click.Choice(list(_DEFAULT_MODELS)), default="open_clip", show_default=True)
@click.option("--model", help="The encoder's hub name or folder. By default, the CLIP that defines CMMD.")
@click.option("--images", type=click.IntRange(2), default=2000, show_default=True, help="At most, per set.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    folders: tuple[Path, ...],
    real: tuple[Path, ...],
    encoder: Literal["open_clip", "dinov2"],
    model: str | None,
    images: int,
    as_json: bool,
) -> None:
    """Measure how far sets of images are from real ones. Lower is closer.

    Each of FOLDERS is what `generate` wrote, or any folder of images; no labels are needed. Give the source
    data too, to see what generation gained.
    """
    require_extra("generate", "CMMD")

    from godiff_edge.generation.image_sets import image_sets

    sets, references = image_sets(folders), image_sets(real)

    from godiff_edge.generation.cmmd import compare_images

    spec = Encoder(kind=encoder, model=model or _DEFAULT_MODELS[encoder])
    table, count = compare_images(sets, references, spec, images)
    if as_json:
        click.echo(json.dumps({"encoder": spec.model, "images": count, "cmmd": table}))
        return
    click.echo(f"CMMD with {spec.model}, on {count} images of each set")
    for reference in references:
        click.echo(f"To {reference}:")
        for name, row in table.items():
            click.echo(f"  {row[reference]:8.3f}  {name}")
