"""godiff-edge export"""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from godiff_edge.cli.common import PATH, finish, out_option, overwrite_option, set_option
from godiff_edge.errors import UserError, require_extra
from godiff_edge.files import RUN_FILE

if TYPE_CHECKING:
    from godiff_edge.runtime.bundle import Manifest


@click.command("export")
@click.argument("run", type=PATH)
@click.option(
    "--target",
    required=True,
    metavar="PROFILE",
    help="cpu-fp32, cpu-int8, cuda-fp16, tensorrt-fp16, tensorrt-int8, or a YAML file.",
)
@click.option("--data", type=PATH, help="Labelled source frames, to calibrate on and to score the bundle on.")
@out_option
@set_option
@overwrite_option
def command(
    run: Path, target: str, data: Path | None, out: Path, overrides: tuple[str, ...], overwrite: bool
) -> None:
    """Turn a run into a bundle for the board.

    The graph's detections are always compared with torch's. With --data, the bundle is also scored against
    the run, on that data and on its rendered weathers, and is refused if a domain loses too much.
    """
    from godiff_edge.export.profile import Profile
    from godiff_edge.settings import load_settings

    profile = load_settings(Profile, "target", target, overrides)
    if not (run / RUN_FILE).is_file():
        problem = "is not a finished run: it has no run.json" if run.exists() else "does not exist"
        raise UserError(f"{run} {problem}. Give the folder that train wrote.")
    require_extra("train", "Export")
    require_extra("cpu", "Export")
    from godiff_edge.data.discover import open_dataset

    dataset = None if data is None else open_dataset(data, "export")
    from godiff_edge.export.export import export

    manifest = export(run, profile, out, data=dataset, target=Path(target).stem, overwrite=overwrite)
    _summarise(manifest)
    finish(out, "bench", out, "--data", "WEATHER", "--out", Path("reports", out.resolve().name))
    where = (
        "" if manifest.backend == "onnxruntime-cpu" else " Copy the bundle, and run that where the GPU is."
    )
    click.echo(f"WEATHER is your test data, with a folder for each weather.{where}")


def _summarise(manifest: "Manifest") -> None:
    (width, height), parity, gate = manifest.input_size, manifest.checks["parity"], manifest.checks["gate"]
    click.echo(f"{manifest.target}: {manifest.family}, {width}x{height}, batch {manifest.batch}")
    click.echo(f"Against torch on {parity['frames']} frames: {parity['share']:.1%} of the detections match")
    for layer in manifest.float_layers:
        click.echo(f"Left in FP32: {layer}")
    if not gate:
        click.echo("Accuracy was not measured. Before you ship this bundle, export it with --data.")
        return
    click.echo(f"{'AP50':21}{'mean over classes':>28}{'mean over objects':>28}")
    click.echo(f"{'domain':15}{'frames':>6}" + f"{'run':>10}{'bundle':>9}{'chance':>9}" * 2)
    for domain, result in gate.items():
        means = (result["per_class"], result["per_object"])
        cells = "".join(f"{mean['run']:10.1f}{mean['bundle']:9.1f}{mean['chance']:9.1f}" for mean in means)
        click.echo(f"{domain:15}{result['frames']:6}{cells}")
