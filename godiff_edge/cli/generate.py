"""godiff-edge generate"""

from pathlib import Path

import click

from godiff_edge.cli.common import PATH, finish, out_option, overwrite_option, set_option
from godiff_edge.generation.recipe import KIND, GenerateRecipe
from godiff_edge.settings import load_settings


@click.command("generate")
@click.argument("recipe")
@click.option("--data", type=PATH, required=True, help="The labelled source images.")
@out_option
@set_option
@overwrite_option
def command(recipe: str, data: Path, out: Path, overrides: tuple[str, ...], overwrite: bool) -> None:
    """Make night, rain and fog data sets from daytime data.

    RECIPE is render, diffusion, diffusion-edit or a YAML file. After a crash, the same command carries on.
    """
    settings = load_settings(GenerateRecipe, KIND, recipe, overrides)

    from godiff_edge.data.discover import open_dataset
    from godiff_edge.generation.generate import generate
    from godiff_edge.generation.job import Team
    from godiff_edge.generation.report import PAGE_FILE

    info = generate(settings, open_dataset(data, "train"), out, overwrite=overwrite)
    if not Team.join().leads:
        return
    for name, domain in info.domains.items():
        left_out = f" ({domain.discarded} left out)" if domain.discarded else ""
        boxes = domain.overall
        click.echo(f"{name}: {domain.images} images{left_out}, {boxes.kept} of {boxes.boxes} boxes kept")
    if info.unreadable:
        click.echo(f"Source frames skipped as unreadable: {len(info.unreadable)}")
    click.echo(f"Look at {out / PAGE_FILE}")
    finish(out, "train", "edge-godiff", "--data", data, "--pseudo", out, "--out", "runs/edge")
