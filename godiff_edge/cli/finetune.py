"""godiff-edge finetune"""

import json
from pathlib import Path

import click

from godiff_edge.cli.common import PATH, finish, out_option, overwrite_option, set_option
from godiff_edge.errors import require_extra
from godiff_edge.generation.recipe import KIND, GenerateRecipe, check_tunable
from godiff_edge.settings import load_settings


@click.command("finetune")
@click.argument("recipe")
@click.option("--data", type=PATH, required=True, help="The labelled source images.")
@out_option
@set_option
@overwrite_option
def command(recipe: str, data: Path, out: Path, overrides: tuple[str, ...], overwrite: bool) -> None:
    """Adapt the diffusion generator to the source data.

    RECIPE is diffusion, diffusion-edit or a YAML file. After a crash, the same command carries on.
    """
    settings = load_settings(GenerateRecipe, KIND, recipe, overrides)
    check_tunable(settings)
    require_extra("generate", "Fine-tuning")

    from godiff_edge.data.discover import open_dataset

    source = open_dataset(data, "train")

    from godiff_edge.generation.finetune import finetune
    from godiff_edge.generation.job import Team

    finetune(settings, source, out, overwrite=overwrite)
    if Team.join().leads:
        carried = [text for text in overrides if not text.startswith(("model=", "finetune."))]
        model = f"model={json.dumps(str(out), ensure_ascii=False)}"  # Quoted, since --set reads YAML.
        sets = [word for text in (*carried, model) for word in ("--set", text)]
        finish(out, "generate", recipe, "--data", data, *sets, "--out", "pseudo")
