"""Options and closing lines that the commands share."""

import os
import shlex
from pathlib import Path

import click

PATH = click.Path(path_type=Path)

out_option = click.option("--out", type=PATH, required=True, help="The folder to write.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an earlier result in --out.")
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override one setting. May repeat."
)


def finish(wrote: Path, *next_arguments: object) -> None:
    """Say what was written, and the godiff-edge command that usually comes next."""
    if os.environ.get("RANK", "0") != "0":  # Under a launcher, only the first process speaks.
        return
    click.echo(f"Wrote {wrote}")
    if next_arguments:
        click.echo(f"Next: godiff-edge {shlex.join(map(str, next_arguments))}")
