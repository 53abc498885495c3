"""The command line. Each command imports its stage only when it runs, so that `--help` answers at once."""

import gc
import io
import logging
import sys
from importlib import import_module
from typing import Any

import click

from godiff_edge.errors import UserError

_COMMANDS = [
    "demo",
    "recipes",
    "data",
    "finetune",
    "generate",
    "cmmd",
    "train",
    "export",
    "bench",
    "predict",
    "ablate",
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return _COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly when a pager or `head` closes the pipe.
        except OSError as error:  # A full disk, a missing permission.
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(cause) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="godiff-edge")
def main() -> None:
    """Train a detector on daytime images that also works at night, in rain and in fog."""
    gc.set_threshold(100_000)  # Importing torch makes a million objects, and hardly any garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected on Windows, it cannot encode every name.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("godiff_edge")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
