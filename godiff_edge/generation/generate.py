"""Pseudo-target data: an ordinary COCO data set per domain, made from the source set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from godiff_edge.data.coco import write_coco
from godiff_edge.data.records import ANY_CLASS, Dataset, Ignored, Sample
from godiff_edge.errors import UserError, require_extra
from godiff_edge.files import read_description, write_description, write_text
from godiff_edge.generation.job import choose_frames, open_job
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.generation.records import GENERATION_FILE, GenerationInfo, Made
from godiff_edge.generation.rendering import render_frames
from godiff_edge.generation.report import PAGE_FILE, SHEET_FILE, summarise, write_report


def generate(recipe: GenerateRecipe, data: Dataset, out: Path, *, overwrite: bool = False) -> GenerationInfo:
    """Write out/DOMAIN/{images,annotations.json,records.jsonl}. Called again after a kill, it carries on."""
    out = Path(out)
    frames = choose_frames(recipe, data)
    inputs = {"data": data.fingerprint()}
    settings = recipe.model_dump(mode="json", include={"generator", "seed", "domains", "images"})
    make = render_frames
    if recipe.generator != "render":
        require_extra("generate", f"The {recipe.generator} generator")
        from godiff_edge.generation.diffusion import diffuse_frames
        from godiff_edge.generation.weights import model_identity

        inputs["model"] = model_identity(recipe.model)
        settings = recipe.model_dump(mode="json", exclude={"finetune"})
        make = diffuse_frames

    entries = [*dict.fromkeys([*recipe.domains, *_earlier_domains(out)]), SHEET_FILE, PAGE_FILE]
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


def _earlier_domains(out: Path) -> list[str]:
    """These go with the result that is replaced. Left behind, `train --pseudo` would read them."""
    path = out / GENERATION_FILE
    return list(read_description(path, GenerationInfo).domains) if path.exists() else []


def _write_domain(folder: Path, records: Sequence[Made], data: Dataset, info: GenerationInfo) -> None:
    for scratch in folder.rglob(".*"):  # What a kill left half-written.
        scratch.unlink()
    samples = tuple(
        _labelled(folder, made, data.samples[made.frame], same_outlines=info.generator != "diffusion")
        for made in records
        if not made.discarded
    )
    generated = replace(data, name=folder.name, samples=samples, generated_from=info.inputs["data"])
    write_coco(folder / "annotations.json", generated)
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
