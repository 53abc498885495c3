"""godiff-edge ablate"""

from pathlib import Path

import click

from godiff_edge.cli.common import PATH, finish, out_option, overwrite_option, set_option
from godiff_edge.errors import require_extra


@click.command("ablate")
@click.argument("name", metavar="ABLATION")
@click.option("--data", type=PATH, required=True, help="Labelled source-domain images.")
@click.option("--val", type=PATH, help="Source-domain images that choose checkpoints and calibrate INT8.")
@click.option("--pseudo", type=PATH, help="What `generate` wrote, for the arms that have a pseudo section.")
@click.option("--test", type=PATH, required=True, help="One data set per weather domain. Only scored.")
@out_option
@set_option
@overwrite_option
def command(
    name: str,
    data: Path,
    val: Path | None,
    pseudo: Path | None,
    test: Path,
    out: Path,
    overrides: tuple[str, ...],
    overwrite: bool,
) -> None:
    """Train, export and bench variants of one recipe at equal steps.

    ABLATION is `paper` or a YAML file. After a crash, the same command carries on.
    """
    from godiff_edge.ablation.plan import KIND, Ablation
    from godiff_edge.settings import load_settings

    ablation = load_settings(Ablation, KIND, name, overrides)
    first = ablation.trials()[0]
    require_extra("train", "An ablation")
    require_extra("cpu", "An ablation")
    from godiff_edge.data.discover import find_datasets, open_dataset

    source, validation = open_dataset(data, "train"), open_dataset(val, "val") if val else None
    generated = find_datasets(pseudo) if pseudo else []

    from godiff_edge.ablation.ablate import ablate
    from godiff_edge.bench.text import terminal_table

    table = ablate(ablation, source, test, out, val=validation, pseudo=generated, overwrite=overwrite)
    click.echo(terminal_table(table))
    finish(
        out,
        "bench",
        out / "bundles" / first.name,
        "--data",
        test,
        "--corruptions",
        "--out",
        out / "corrupted",
    )
