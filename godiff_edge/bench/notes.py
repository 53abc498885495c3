"""What a reader has to know before trusting a report's figures."""

from collections.abc import Iterator, Sequence

from godiff_edge.bench.machine import IDENTITY
from godiff_edge.bench.report import Comparison, ModelResult

FEW_CALLS = 100  # Below this, p99 is little more than the slowest call.
FEW_FRAMES = 30  # Below this, resamples are too much alike.


def notes_for(models: Sequence[ModelResult], comparisons: Sequence[Comparison]) -> list[str]:
    notes = [note for model in models for note in _about_model(model)]
    by_name = {model.name: model for model in models}
    for pair in comparisons:
        model, reference = by_name[pair.model], by_name[pair.reference]
        labelled = [name for name, result in model.domains.items() if result.map50 is not None]
        if unpaired := [name for name in labelled if name in reference.domains and name not in pair.domains]:
            notes.append(
                f"{model.name} and {reference.name} were scored on different frames or labels in "
                f"{', '.join(unpaired)}, so those scores do not compare."
            )
        elif pair.mpc is None and model.mpc is not None and reference.mpc is not None:
            notes.append(f"The mPC of {model.name} and of {reference.name} are over different data.")
        if any(model.machine.get(key) != reference.machine.get(key) for key in IDENTITY):
            notes.append(
                f"{model.name} and {reference.name} were timed on different machines or power modes."
            )
    return list(dict.fromkeys(notes))


def _about_model(model: ModelResult) -> Iterator[str]:
    domains = model.domains
    if any(result.synthetic for result in domains.values()):
        yield "The scenes are synthetic. These scores show only that the pipeline works."
    if unlabelled := [name for name, result in domains.items() if result.map50 is None]:
        yield f"No labelled objects in {', '.join(unlabelled)}: latency is measured there, and mAP is n/a."
    if model.source_domain is None and len(model.mpc_over) > 1:
        yield f"No domain is known to be the source of {model.name}, so its mPC is over all of them."
    source = domains.get(model.source_domain or "")
    if source and source.split in ("train", "trainval"):
        yield f"{model.source_domain} has only a training split, so the model may have seen those frames."
    if "emulated" in model.precision:
        yield f"{model.name} is emulated on {model.backend}: its latency says nothing about its target."
    if model.batch > 1:
        yield f"The latency of {model.name} is that of a whole batch of {model.batch} frames."
    if few := [name for name, result in domains.items() if result.latency_ms.calls < FEW_CALLS]:
        yield f"p99 rests on fewer than {FEW_CALLS} timed calls in {', '.join(few)}."
    if few := [name for name, result in domains.items() if result.boxes and result.frames < FEW_FRAMES]:
        yield f"With fewer than {FEW_FRAMES} frames, the intervals are too narrow in {', '.join(few)}."
    if corruptions := model.corruptions:
        if not corruptions.complete:
            cells = sum(map(len, corruptions.map50.cells.values()))
            yield f"Only {cells} of the protocol's 75 corruption cells were run, so this is not its mPC."
        if corruptions.folder is None and "frost" in corruptions.map50.cells:
            yield "The frost is our own drawing, not the protocol's photographs, so it is non-standard."
    yield from model.notes
