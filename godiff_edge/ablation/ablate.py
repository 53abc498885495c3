"""Running an ablation, from wherever an earlier attempt stopped."""

import logging
from collections.abc import Sequence
from pathlib import Path

from godiff_edge.ablation.plan import Ablation, Trial
from godiff_edge.ablation.summary import summary_table
from godiff_edge.bench.bench import bench
from godiff_edge.bench.domains import source_domain
from godiff_edge.bench.suite import Suite
from godiff_edge.bench.tables import Table
from godiff_edge.bench.text import markdown_table
from godiff_edge.data.classes import in_model_classes
from godiff_edge.data.discover import open_domains
from godiff_edge.data.records import Dataset
from godiff_edge.errors import UserError
from godiff_edge.export.export import export, export_inputs
from godiff_edge.export.profile import Profile
from godiff_edge.files import read_description, write_text
from godiff_edge.models.run import RUN_FILE, RunInfo
from godiff_edge.outputs import output_folder
from godiff_edge.runtime.bundle import MANIFEST_FILE, read_bundle
from godiff_edge.settings import load_settings
from godiff_edge.training.train import check_inputs, input_hashes, train

logger = logging.getLogger(__name__)

REPORT_FOLDER, TABLE_FILE = "report", "ablation.md"


def ablate(
    ablation: Ablation,
    data: Dataset,
    test: Path,
    out: Path,
    *,
    val: Dataset | None = None,
    pseudo: Sequence[Dataset] = (),
    overwrite: bool = False,
) -> Table:
    """Train and export each arm under `out`, and only then score them all on the domains in `test`.

    A run or bundle that is already there, from the same settings and data, is kept, even with `overwrite`.
    """
    out = Path(out)
    trials, profile = ablation.trials(), load_settings(Profile, "target", ablation.target)
    generated = {trial.name: pseudo if trial.recipe.pseudo else () for trial in trials}
    checked_val = val and in_model_classes(val, data.classes)
    for trial in trials:
        check_inputs(trial.recipe, data, checked_val, generated[trial.name])
    domains = open_domains(test)
    if not domains.keys() - {source_domain(data.domain, domains, Suite())}:
        raise UserError(f"{test} holds no weather but the source's, so there is no mPC to compare.")
    sets = [data, *filter(None, [val]), *pseudo, *domains.values()]
    read_only = [folder for dataset in sets for folder in dataset.folders]

    with output_folder(out, [REPORT_FOLDER, TABLE_FILE], overwrite=overwrite, inputs=read_only) as workspace:
        for number, trial in enumerate(trials, 1):
            logger.info("Training %s (%d of %d)", trial.name, number, len(trials))
            run = out / "runs" / trial.name
            if not _is_trained(run, trial, input_hashes(trial.recipe, data, val, generated[trial.name])):
                train(trial.recipe, data, run, val=val, pseudo=generated[trial.name], overwrite=overwrite)
        bundles = {trial.name: out / "bundles" / trial.name for trial in trials}
        for name, bundle in bundles.items():
            run = out / "runs" / name
            try:
                if not _is_exported(bundle, run, profile, val):
                    export(
                        run, profile, bundle, data=val, target=Path(ablation.target).stem, overwrite=overwrite
                    )
            except UserError as error:
                advice = "The runs are kept. For another target, add --set target=NAME --overwrite."
                raise UserError(f"{name}: {error}\n{advice}") from None
        results = bench(bundles, test, workspace / REPORT_FOLDER).models
        arms = {
            arm: [result for trial, result in zip(trials, results, strict=True) if trial.arm == arm]
            for arm in ablation.arms
        }
        table = summary_table(arms)
        write_text(workspace / TABLE_FILE, markdown_table(table, "#") + "\n")
    return table


def _is_trained(run: Path, trial: Trial, inputs: dict[str, str]) -> bool:
    if not (run / RUN_FILE).is_file():
        return False
    info = read_description(run / RUN_FILE, RunInfo)
    return (info.recipe, info.inputs) == (trial.recipe.model_dump(mode="json"), inputs)


def _is_exported(bundle: Path, run: Path, profile: Profile, val: Dataset | None) -> bool:
    if not (bundle / MANIFEST_FILE).is_file():
        return False
    manifest, info = read_bundle(bundle), read_description(run / RUN_FILE, RunInfo)
    wanted = export_inputs(info, val), info.threshold, profile.model_dump(mode="json")
    return (manifest.inputs, manifest.threshold, manifest.profile) == wanted
