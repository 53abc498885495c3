"""`godiff-edge bench`."""

from pathlib import Path

import click

from godiff_edge.cli.common import PATH, finish, out_option, overwrite_option, set_option
from godiff_edge.errors import UserError

GATE_MISSED = 3  # 1 is an error and 2 a wrong option, and a CI job may want to tell them from a miss.


@click.command("bench")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=PATH)
@click.option("--data", type=PATH, help="One data set per weather domain. Bare images give latency alone.")
@out_option
@click.option("--backend", "backends", multiple=True, help="By default the bundle's own. May repeat.")
@click.option("--corruptions", is_flag=True, help="Also run 15 corruptions at 5 severities on the source.")
@click.option("--corrupted", type=PATH, help="Read those from corruption/severity/ folders here instead.")
@click.option("--map", "renames", multiple=True, metavar="OLD=NEW", help="Rename a class. OLD= drops it.")
@click.option("--suite", default="default", help="Domains and gates: dwd, cityscapes-c or a YAML file.")
@click.option("--baseline", type=PATH, help="Fail on a regression against this earlier report.")
@set_option
@overwrite_option
def command(
    models: tuple[Path, ...],
    data: Path | None,
    out: Path,
    backends: tuple[str, ...],
    corruptions: bool,
    corrupted: Path | None,
    renames: tuple[str, ...],
    suite: str,
    baseline: Path | None,
    overrides: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Score and time models in each weather, and write a report.

    MODEL is a bundle, a run, or an earlier report to set beside them. The others are compared with the
    first. The exit status is 3 where a gate is missed.
    """
    from godiff_edge.bench.suite import Suite
    from godiff_edge.settings import load_settings

    values = load_settings(Suite, "suite", suite, overrides).model_dump()
    for rename in renames:
        old, equals, new = rename.partition("=")
        if not equals or not old.strip():
            raise UserError(f"--map takes OLD=NEW, such as pedestrian=person, not '{rename}'.")
        values["class_map"][old.strip()] = new.strip() or None
    values["corruptions"]["enabled"] |= corruptions
    if corrupted:
        values["corruptions"]["folder"] = str(corrupted)
    if baseline:
        values["gates"]["baseline"] = str(baseline)

    from godiff_edge.bench.bench import PAGE_FILE, bench
    from godiff_edge.bench.text import render_terminal

    report = bench(models, data, out, suite=Suite(**values), backends=backends, overwrite=overwrite)
    click.echo(render_terminal(report))
    ran = next((model for model in report.models if model.from_report is None), None)
    if ran and not report.misses:
        backend = ["--backend", ran.backend] if backends else []
        images = data if data and data.is_dir() and len(ran.domains) == 1 else "IMAGES"
        finish(out / PAGE_FILE, "predict", ran.path, images, *backend, "--out", f"{out.resolve()}-detections")
    else:
        finish(out / PAGE_FILE)
    for miss in report.misses:
        click.echo(f"Missed: {miss}.", err=True)
    if report.misses:
        raise SystemExit(GATE_MISSED)
