"""Pseudo-target data: an ordinary COCO data set per domain, made from the source set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from godiff_edge.data.coco import write_coco
from godiff_edge.data.records import ANY_CLASS, Dataset, Ignored, Sample
from godiff_edge.errors import UserError, require_extra
from godiff_edge.files import hash_value, read_description, write_description, write_text
from godiff_edge.generation.frames import choose_frames
from godiff_edge.generation.job import open_job
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.generation.records import GENERATION_FILE, LABELS_FILE, GenerationInfo, Made
from godiff_edge.generation.rendering import render_frames
from godiff_edge.generation.report import PAGE_FILE, SHEET_FILE, summarise, write_report
from godiff_edge.outputs import refuse_to_displace


def generate(recipe: GenerateRecipe, data: Dataset, out: Path, *, overwrite: bool = False) -> GenerationInfo:
    """Write out/DOMAIN/{images,annotations.json,records.jsonl}. Called again after a kill, it carries on."""
    out = Path(out)
    frames = choose_frames(recipe, data)
    inputs = _inputs(recipe, data)
    settings = recipe.model_dump(mode="json", include={"generator", "seed", "domains", "images"})
    make = render_frames
    if recipe.generator != "render":
        from godiff_edge.generation.diffusion import diffuse_frames

        settings = recipe.model_dump(mode="json", exclude={"finetune"})
        make = diffuse_frames

    entries = [*dict.fromkeys([*recipe.domains, *_earlier_domains(out, recipe)]), SHEET_FILE, PAGE_FILE]
    with open_job(out, [*entries, GENERATION_FILE], [settings, inputs], data.folders, overwrite) as job:
        records = make(recipe, data, frames, job)
        if not records:
            raise UserError(f"No image of '{data.name}' could be read.")
        done = {made.frame for made in records}
        by_domain = {name: [made for made in records if made.domain == name] for name in recipe.domains}
        info = GenerationInfo(
            generator=recipe.generator,
            source=data.name,
            inputs=inputs,
            recipe=settings,
            domains={name: summarise(group, data) for name, group in by_domain.items()},
            unreadable=[frame.key for frame in frames if frame.index not in done],
        )
        if job.team.leads:
            for name, group in by_domain.items():
                _write_domain(job.workspace / name, group, data, info)
            write_report(job.workspace, records, data, info)
            write_description(job.workspace / GENERATION_FILE, info)
    return info


def generate_once(recipe: GenerateRecipe, data: Dataset, parent: Path) -> Path:
    """A folder in `parent` with the data, which is made only if no earlier call has made the same."""
    inputs = _inputs(recipe, data)
    identity = [recipe.model_dump(mode="json"), inputs["data"]]
    folder = parent / f"pseudo-{hash_value(identity)[:12]}"
    path = folder / GENERATION_FILE
    if path.exists() and read_description(path, GenerationInfo).inputs != inputs:
        # The generator has been fine-tuned again. Earlier runs name the old data, so that stays.
        folder = parent / f"pseudo-{hash_value([*identity, inputs])[:12]}"
    if not (folder / GENERATION_FILE).exists():
        generate(recipe, data, folder)
    return folder


def _inputs(recipe: GenerateRecipe, data: Dataset) -> dict[str, str]:
    if recipe.generator == "render":
        return {"data": data.fingerprint()}
    require_extra("generate", f"The {recipe.generator} generator")
    from godiff_edge.generation.weights import model_identity

    return {"data": data.fingerprint(), "model": model_identity(recipe.model)}


def _earlier_domains(out: Path, recipe: GenerateRecipe) -> list[str]:
    """These go with the result that is replaced. Left behind, `train --pseudo` would read them."""
    if not (out / GENERATION_FILE).exists():
        return []
    earlier = list(read_description(out / GENERATION_FILE, GenerationInfo).domains)
    refuse_to_displace(out, [name for name in recipe.domains if name not in earlier])
    return earlier


def _write_domain(folder: Path, records: Sequence[Made], data: Dataset, info: GenerationInfo) -> None:
    for scratch in folder.rglob(".*"):  # What a kill left half-written.
        scratch.unlink()
    samples = tuple(
        _labelled(folder, made, data.samples[made.frame], same_outlines=info.generator != "diffusion")
        for made in records
        if not made.discarded
    )
    generated = replace(data, name=folder.name, samples=samples, generated_from=info.inputs["data"])
    write_coco(folder / LABELS_FILE, generated)
    write_text(
        folder / "records.jsonl", "".join(f"{r.model_dump_json(exclude_none=True)}\n" for r in records)
    )


def _labelled(folder: Path, made: Made, source: Sample, same_outlines: bool) -> Sample:
    """The source's labels on the generated image. A box that is not kept is neither object nor background."""
    kept = np.array([verdict == "kept" for verdict in made.verdicts], np.bool_)
    masks = source.masks if same_outlines else None
    return Sample(
        path=folder / made.file,
        size=made.size,
        boxes=source.boxes[kept],
        labels=source.labels[kept],
        ignored=Ignored(
            np.concatenate([source.ignored.boxes, source.boxes[~kept]]),
            np.concatenate([source.ignored.labels, np.full((~kept).sum(), ANY_CLASS)]),
            np.concatenate([source.ignored.crowd, np.ones((~kept).sum(), np.bool_)]),
        ),
        areas=None if source.areas is None else source.areas[kept],
        masks=None if masks is None else tuple(masks[index] for index in np.flatnonzero(kept)),
        source=made.source,
    )
