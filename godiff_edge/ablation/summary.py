"""One row for each arm of an ablation, over its seeds."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from godiff_edge.bench.intervals import Resamples, interval, unpack
from godiff_edge.bench.report import ModelResult
from godiff_edge.bench.tables import Table, figure, span


def summary_table(arms: Mapping[str, Sequence[ModelResult]]) -> Table:
    reference = next(iter(arms.values()))
    domains = [name for name, result in reference[0].domains.items() if result.map50 is not None]
    rows = []
    for arm, seeds in arms.items():
        gain = _mpc(seeds) - _mpc(reference)
        paired = interval(gain, _resamples(seeds) - _resamples(reference), least=-100)
        rows.append(
            [
                arm,
                *(figure(fmean(seed.domains[name].map50 or 0 for seed in seeds)) for name in domains),
                figure(_mpc(seeds)),
                figure(fmean(seed.mpc_101 or 0 for seed in seeds)),
                ", ".join(figure(seed.mpc) for seed in seeds),
                *(("", "") if seeds is reference else (f"{gain:+.1f}", span(paired, "+"))),
            ]
        )
    header = ["Arm", *domains, "mPC", "101-point", "By seed", "Gain", "95% interval"]
    footnote = "The intervals cover the choice of frames. Only the seeds show the chance in training."
    return Table("mAP50, averaged over the seeds", header, rows, footnote)


def _mpc(seeds: Sequence[ModelResult]) -> float:
    return fmean(seed.mpc or 0 for seed in seeds)


def _resamples(seeds: Sequence[ModelResult]) -> Resamples:
    return np.mean([unpack(seed.resamples) for seed in seeds], axis=0)
