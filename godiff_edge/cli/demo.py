"""godiff-edge demo"""

import shlex
from pathlib import Path

import click

from godiff_edge.cli import bench, export, generate, train
from godiff_edge.cli.common import PATH, finish, overwrite_option
from godiff_edge.errors import require_extra
from godiff_edge.files import Description, write_description
from godiff_edge.outputs import output_folder

_DEMO_FILE = "demo.json"


@click.command("demo")
@click.option("--out", type=PATH, default="demo", show_default=True, help="The folder to write.")
@overwrite_option
@click.pass_context
def command(context: click.Context, out: Path, overwrite: bool) -> None:
    """Generate, train, export and bench on drawn street scenes. Needs no data and no download."""
    require_extra("train", "The demo")
    require_extra("cpu", "The demo")
    from godiff_edge.data.scenes import write_demo_data

    scenes, pseudo, run, bundle, report = (
        out / name for name in ("scenes", "pseudo", "run", "bundle", "report")
    )
    with output_folder(out, [scenes.name, _DEMO_FILE], overwrite=overwrite) as workspace:
        write_demo_data(workspace / scenes.name)
        write_description(workspace / _DEMO_FILE, Description(format="godiff-edge demo", version=1))

    day, val = scenes / "daytime-sunny" / "train", scenes / "daytime-sunny" / "val"
    # The commands that a user would type, run as typed.
    for stage, *arguments in (
        (generate, "render", "--data", day, "--out", pseudo),
        (train, "edge-demo", "--data", day, "--val", val, "--pseudo", pseudo, "--out", run),
        (export, run, "--target", "cpu-int8", "--data", val, "--out", bundle),
        (bench, bundle, "--data", scenes, "--out", report),
    ):
        words = [*map(str, arguments), *(["--overwrite"] if overwrite else [])]
        click.echo(f"\n$ godiff-edge {stage.command.name} {shlex.join(words)}")
        with stage.command.make_context(stage.command.name, words, context) as stage_context:
            stage.command.invoke(stage_context)
    click.echo("\nThat was the whole pipeline. Now on your own daytime images:")
    finish(out, "train", "edge-robust", "--data", "DAY/train", "--val", "DAY/val", "--out", "runs/edge")
