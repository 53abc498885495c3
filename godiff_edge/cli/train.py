from pathlib import Path

import click

from godiff_edge.cli.common import PATH, finish, out_option, overwrite_option, set_option
from godiff_edge.errors import require_extra
from godiff_edge.generation.recipe import KIND, GenerateRecipe
from godiff_edge.settings import load_settings


@click.command("train")
@click.argument("recipe_name", metavar="RECIPE")
@click.option("--data", type=PATH, required=True, help="Labelled source-domain images.")
@click.option("--val", type=PATH, help="Source-domain images that choose the checkpoint and the threshold.")
@click.option("--pseudo", type=PATH, help="What `generate` wrote. Without it, the recipe makes its own.")
@out_option
@set_option
@overwrite_option
def command(
    recipe_name: str,
    data: Path,
    val: Path | None,
    pseudo: Path | None,
    out: Path,
    overrides: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Train a detector. After a crash, the same command carries on."""
    from godiff_edge.training.recipe import RENDER, load_recipe

    recipe = load_recipe(recipe_name, overrides)
    generator = None
    if recipe.pseudo and recipe.pseudo.generator != RENDER and pseudo is None:
        generator = load_settings(GenerateRecipe, KIND, recipe.pseudo.generator)
    require_extra("train", "Training")

    from godiff_edge.data.discover import find_datasets, open_dataset

    source = open_dataset(data, "train")
    validation = open_dataset(val, "val") if val else None

    from godiff_edge.training.train import RUN_ENTRIES, train

    if generator:
        from godiff_edge.generation.generate import generate_once
        from godiff_edge.outputs import refuse_to_replace

        refuse_to_replace(out, RUN_ENTRIES, overwrite)  # Now, and not after hours of generation.
        pseudo = generate_once(generator, source, out.resolve().parent)
        click.echo(f"Pseudo-target data: {pseudo}", err=True)
    generated = find_datasets(pseudo) if pseudo else []
    train(recipe, source, out, val=validation, pseudo=generated, overwrite=overwrite)
    finish(
        out, "export", out, "--target", "cpu-int8", "--data", val or data, "--out", Path("bundles", out.name)
    )
