"""Paired differences. Both models saw the same resamples, so hard frames cancel and small gains show."""

from godiff_edge.bench.intervals import interval, unpack
from godiff_edge.bench.report import Comparison, Difference, DomainResult, ModelResult


def compare(model: ModelResult, reference: ModelResult) -> Comparison:
    domains = {}
    for name, own in model.domains.items():
        other = reference.domains.get(name)
        if other and _same_data(own, other) and own.map50 is not None and other.map50 is not None:
            domains[name] = _difference(own.map50 - other.map50, own.resamples, other.resamples)

    corruption_mpc = None
    ours, theirs = model.corruptions, reference.corruptions
    if ours and theirs and ours.data_hash == theirs.data_hash:
        score, against = ours.headline, getattr(theirs, ours.metric)
        corruption_mpc = _difference(score.mpc - against.mpc, score.resamples, against.resamples)

    mpc = None
    paired = {*domains, "corruptions"} if corruption_mpc else set(domains)
    same_targets = set(model.mpc_over) == set(reference.mpc_over) <= paired
    if same_targets and model.mpc is not None and reference.mpc is not None:
        mpc = _difference(model.mpc - reference.mpc, model.resamples, reference.resamples)

    return Comparison(
        model=model.name,
        reference=reference.name,
        mpc=mpc,
        corruption_mpc=corruption_mpc,
        domains=domains,
        speedup=(reference.latency_ms.p50 / reference.batch) / (model.latency_ms.p50 / model.batch),
    )


def _same_data(own: DomainResult, other: DomainResult) -> bool:
    return own.data_hash == other.data_hash or own.labels_hash == other.labels_hash is not None


def _difference(points: float, resamples: str, reference: str) -> Difference:
    return Difference(points=points, interval=interval(points, unpack(resamples) - unpack(reference), -100))
