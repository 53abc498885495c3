"""Time every command and every Python entry point, on small and on large inputs.

    python benchmarks/scripts/command_speed.py BUNDLE [--only PATTERN]

BUNDLE is a trained edge detector for a CPU. The data is drawn here. Commands are timed once, from starting
Python to its exit; calls in Python as a median. `finetune` and the diffusion generators are timed by
generator_check.py. Run it on an idle machine.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import godiff_edge
from godiff_edge.data.coco import write_coco
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import write_image
from godiff_edge.data.records import Sample
from godiff_edge.data.scenes import draw_scene, write_scenes
from godiff_edge.weather.corruptions import CORRUPTIONS
from godiff_edge.weather.render import WEATHERS, render

Case = tuple[str, Callable[[], float]]  # What is timed, and how to get its seconds.

SIZES = {"360p": (640, 360), "1080p": (1920, 1080), "4K": (3840, 2160), "portrait 1080p": (1080, 1920)}
STEPS = 20


def command(*words: object, status: int = 0) -> float:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "godiff_edge", *map(str, words)], capture_output=True)
    if done.returncode != status:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - start


def call(function: Callable[..., object], *arguments: object) -> float:
    function(*arguments)
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return median(times)


def make_sets(folder: Path) -> dict[str, Path]:
    """Thirty frames of each kind, and three hundred."""
    shapes = {"30 at 360p": (30, "360p"), "300 at 360p": (300, "360p"), "30 at 1080p": (30, "1080p")}
    shapes["30 at 4K"] = (30, "4K")
    sets = {name: folder / f"set{number}" for number, name in enumerate([*shapes, "1 class", "80 classes"])}
    for name, (count, size) in shapes.items():
        write_scenes(sets[name], count, 0, SIZES[size])
    plain, rng = open_dataset(sets["30 at 360p"], "train"), np.random.default_rng(0)
    for name, classes, objects in (("1 class", 1, 5), ("80 classes", 80, 300)):
        write_scenes(sets[name], 30, 0, SIZES["360p"])
        samples = []
        for sample in open_dataset(sets[name], "train").samples:
            corners = rng.uniform(0, (600, 320), (objects, 2))
            boxes = np.hstack([corners, corners + rng.uniform(8, 40, (objects, 2))]).astype(np.float32)
            samples.append(Sample(sample.path, sample.size, boxes, rng.integers(classes, size=objects)))
        names = tuple(f"class{number}" for number in range(classes))
        relabelled = replace(plain, classes=names, category_ids=None, samples=tuple(samples))
        write_coco(sets[name] / "annotations.json", relabelled)
    sets["80 classes, 300 objects a frame"] = sets.pop("80 classes")
    return sets


def command_cases(bundle: Path, folder: Path) -> Iterator[Case]:
    yield "`--help`", partial(command, "--help")
    yield "`recipes`", partial(command, "recipes")
    wrong = ["train", "edge-godiff", "--data", "x", "--out", "y", "--set", "train.step=1"]
    yield "A wrong recipe key", partial(command, *wrong, status=1)
    # The drawn classes that the bundle lacks are scored at 0, which takes no less time.
    kept = ["--map=car=car", "--map=truck=truck", "--map=person=person"]
    for number, (name, data) in enumerate(make_sets(folder).items()):
        out, on = partial(folder.joinpath, f"out{number}"), ("--data", data)
        steps = f"--set=train.steps={STEPS}", "--set=train.batch=4"
        yield f"`data`, {name}", partial(command, "data", data)
        yield f"`train`, {name}", partial(command, "train", "edge-godiff", *on, *steps, "--out", out("run"))
        if "class" in name:
            for batch in (1, 8):
                target = ("--target=cpu-int8", f"--set=batch={batch}", "--out", out(f"batch{batch}"))
                yield f"`export`, batch {batch}, {name}", partial(command, "export", out("run"), *target)
                scored = ("bench", out(f"batch{batch}"), *on, "--out", out(f"report{batch}"))
                yield f"`bench`, batch {batch}, {name}", partial(command, *scored)
        else:
            yield (
                f"`generate render`, {name}",
                partial(command, "generate", "render", *on, "--out", out("made")),
            )
            yield f"`bench`, {name}", partial(command, "bench", bundle, *on, *kept, "--out", out("report"))
            yield f"`predict`, {name}", partial(command, "predict", bundle, data, "--out", out("found"))


def python_cases(bundle: Path, folder: Path) -> Iterator[Case]:
    yield "`load`", partial(call, godiff_edge.load, bundle)
    detector, rng = godiff_edge.load(bundle), np.random.default_rng(0)

    def corrupt_in_every_way(frame: np.ndarray) -> None:
        for name in CORRUPTIONS:
            godiff_edge.corrupt(frame, name, 3, 0)

    def render_every_weather(frame: np.ndarray) -> None:
        for weather in WEATHERS:
            render(frame, weather, rng)

    for name, size in SIZES.items():
        frame, path = draw_scene(rng, size)[0], folder / f"{name}.jpg"
        write_image(path, frame)
        yield f"The graph alone, {name}", partial(call, detector.backend.run, detector.preprocess([frame]))
        yield f"A detector on an array, {name}", partial(call, detector, frame)
        yield f"A detector on a JPEG, {name}", partial(call, detector, path)
        yield f"`corrupt`, all 15, {name}", partial(call, corrupt_in_every_way, frame)
        yield f"`render`, all 5, {name}", partial(call, render_every_weather, frame)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--only", default="", help="A regular expression. `export` needs its `train`.")
    options = parser.parse_args()
    print("| Case | Seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for cases in (python_cases, command_cases):
            for case, seconds in cases(options.bundle, Path(scratch)):
                if re.search(options.only, case):
                    print(f"| {case} | {seconds():.3g} |", flush=True)
