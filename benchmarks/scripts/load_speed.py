"""Time and memory of loading 10,000 and 100,000 labelled images, beside pycocotools and faster-coco-eval.

    python benchmarks/scripts/load_speed.py [--images 10000 100000] [--keep DIR]

The sets are made up, with BDD100K's 18 boxes a frame and its fields. Each load runs in a fresh process.
Ours includes finding the set, every image file in it, and checking every box; the peers only index the JSON.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import random
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import PIL.Image

BOXES_PER_IMAGE = 18
CLASSES = ["car", "pedestrian", "truck", "bus", "rider", "bicycle", "motorcycle", "traffic sign"]
FILES = {"COCO": "annotations.json", "BDD100K": "det_val.json"}
LOADS = [
    ("COCO", "godiff-edge"),
    ("COCO", "pycocotools"),
    ("COCO", "faster-coco-eval"),
    ("BDD100K", "godiff-edge"),
    ("BDD100K", "json.load"),
]


def write_sets(folder: Path, count: int) -> None:
    (folder / "images").mkdir(parents=True)
    rng = random.Random(0)
    images, annotations, frames = [], [], []
    for number in range(count):
        name = f"{rng.getrandbits(64):016x}.jpg"
        if number % 1000 == 0:  # File systems limit the links to one file.
            original = folder / "images" / name
            PIL.Image.new("RGB", (1280, 720)).save(original)
        else:
            (folder / "images" / name).hardlink_to(original)
        images.append({"id": number, "file_name": name, "width": 1280, "height": 720})
        labels = []
        for _ in range(BOXES_PER_IMAGE):
            x, y, width, height = (round(1 + rng.random() * most, 3) for most in (1000, 500, 200, 200))
            id, label = len(annotations) + 1, rng.randrange(len(CLASSES))
            entry = {"id": id, "image_id": number, "category_id": label, "bbox": [x, y, width, height]}
            annotations.append(entry | {"area": round(width * height, 2), "iscrowd": 0})
            box = {"x1": x, "y1": y, "x2": round(x + width, 3), "y2": round(y + height, 3)}
            flags = {"occluded": False, "truncated": False, "trafficLightColor": "NA"}
            labels.append({"id": str(id), "attributes": flags, "category": CLASSES[label], "box2d": box})
        tags = {"weather": "clear", "timeofday": rng.choice(["daytime", "night"]), "scene": "city street"}
        frames.append(json.dumps({"name": name, "attributes": tags, "timestamp": 10000, "labels": labels}))
    categories = [{"id": id, "name": name} for id, name in enumerate(CLASSES)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    (folder / FILES["COCO"]).write_text(json.dumps(coco))
    (folder / FILES["BDD100K"]).write_text("[" + ",\n".join(frames) + "]")


def counter_of(loader: str) -> Callable[[Path], int]:
    """A function that loads a file and counts its images."""
    if loader == "godiff-edge":
        from godiff_edge.data.discover import open_domains

        return lambda path: sum(len(dataset.samples) for dataset in open_domains(path).values())
    if loader == "json.load":
        return lambda path: len(json.loads(path.read_bytes()))
    if loader == "pycocotools":
        from pycocotools.coco import COCO
    else:
        from faster_coco_eval import COCO
    return lambda path: len(COCO(str(path)).imgs)


def measure(loader: str, path: Path, count: int) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and peak MiB."""
    load = counter_of(loader)
    clock, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        assert load(path) == count
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - clock, time.process_time() - cpu, peak


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--keep", type=Path, help="a folder in which the made-up sets stay for the next run")
    options = parser.parse_args()
    print("| Format | Images | Loader | Seconds | CPU seconds | Peak MiB |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for count in options.images:
            folder = (options.keep or Path(scratch)) / str(count)
            if not folder.exists():
                in_fresh_process(write_sets, folder, count)
            for format, loader in LOADS:
                clock, cpu, peak = in_fresh_process(measure, loader, folder / FILES[format], count)
                print(
                    f"| {format} | {count:,} | {loader} | {clock:.2f} | {cpu:.2f} | {peak:,.0f} |", flush=True
                )


if __name__ == "__main__":
    main()
