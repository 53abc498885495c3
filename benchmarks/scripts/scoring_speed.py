"""Time scoring at the size of DWD's night domain, beside pycocotools and faster-coco-eval.

    python benchmarks/scripts/scoring_speed.py [--frames 26000] [--peers faster-coco-eval pycocotools]

Ours is all that bench does with a domain's detections: VOC07 and COCO AP, sizes, curves, the worst frames and
1,000 bootstrap resamples. The peers give COCO AP alone, and are timed from boxes already in their own
format. Each side has a process of its own. Time is CPU time, and memory the process's peak.
"""

import argparse
import contextlib
import io
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from godiff_edge.bench.accuracy import accuracy_figures, worst_frames
from godiff_edge.bench.intervals import Bootstrap
from godiff_edge.bench.machine import peak_memory_mb
from godiff_edge.data.records import Dataset, Detections, Sample
from godiff_edge.data.scoring import score

CLASSES = ("bus", "bike", "car", "motor", "person", "rider", "truck")
NIGHT_BOXES = np.array([2012, 1410, 241616, 665, 17566, 841, 4853])  # In 26,158 frames.
DETECTIONS = 100


def make_case(frames):
    """Objects along the horizon. A third of the detections lie on them, more or less well."""
    rng, shares = np.random.default_rng(0), NIGHT_BOXES / NIGHT_BOXES.sum()

    def boxes(count):
        centres, sides = rng.normal([640, 360], [260, 40], (count, 2)), rng.lognormal(3.6, 0.8, (count, 1))
        return np.hstack([centres - sides / 2, centres + sides / 2]).astype(np.float32)

    samples, detections = [], []
    for index in range(frames):
        count = max(1, rng.poisson(NIGHT_BOXES.sum() / 26158))
        truth, labels = boxes(count), rng.choice(len(CLASSES), count, p=shares)
        samples.append(Sample(Path(f"{index}.jpg"), (1280, 720), truth, labels))
        found, classes = boxes(DETECTIONS), rng.choice(len(CLASSES), DETECTIONS, p=shares)
        near = rng.integers(count, size=DETECTIONS // 3)
        error = rng.uniform(0.02, 0.25, (len(near), 1))
        shift = rng.uniform(-1.7, 1.7, (len(near), 4)) * error * (truth[near, 2:3] - truth[near, :1])
        found[: len(near)], classes[: len(near)] = truth[near] + shift, labels[near]
        scores = rng.beta(1, 8, DETECTIONS).astype(np.float32)
        scores[: len(near)] = rng.random(len(near)) * (1 - 3.5 * error[:, 0])
        order = np.argsort(-scores)
        detections.append(Detections(found[order], scores[order], classes[order], CLASSES))
    return Dataset("night", "coco", CLASSES, tuple(samples)), detections


def ours(dataset, detections):
    start = time.process_time()
    scores = score(dataset, detections)
    figures = accuracy_figures(scores, Bootstrap("night", len(detections)), 0.3)
    worst_frames(dataset, scores, 0.3)
    return time.process_time() - start, figures["coco_ap"]


def peer(name, dataset, detections):
    if name == "pycocotools":
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval
    else:
        from faster_coco_eval import COCO
        from faster_coco_eval import COCOeval_faster as COCOeval

    def rows(frame, boxes, labels):
        for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
            box, area = [x1, y1, x2 - x1, y2 - y1], (x2 - x1) * (y2 - y1)
            yield {"image_id": frame, "category_id": label, "bbox": box, "area": area, "iscrowd": 0}

    def indexed(annotations):
        for number, row in enumerate(annotations, 1):
            row["id"] = number
        coco = COCO()
        images, categories = ([{"id": n} for n in range(len(items))] for items in (detections, CLASSES))
        coco.dataset = {"images": images, "categories": categories, "annotations": annotations}
        coco.createIndex()
        return coco

    labels = [row for n, one in enumerate(dataset.samples) for row in rows(n, one.boxes, one.labels)]
    results = [
        row | {"score": value}
        for n, one in enumerate(detections)
        for row, value in zip(rows(n, one.boxes, one.class_indices), one.scores.tolist(), strict=True)
    ]
    start = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(indexed(labels), indexed(results), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return time.process_time() - start, 100 * evaluation.stats[0]


def measure(name, frames):
    case = make_case(frames)
    return *(ours(*case) if name == "godiff-edge" else peer(name, *case)), peak_memory_mb()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--frames", type=int, default=26_000)
    parser.add_argument(
        "--peers", nargs="*", choices=["faster-coco-eval", "pycocotools"], default=["faster-coco-eval"]
    )
    arguments = parser.parse_args()
    print(f"{arguments.frames:,} frames, {DETECTIONS} detections each")
    print(f"{'':18}{'CPU s':>8}{'peak MiB':>10}{'COCO AP':>12}{'time / ours':>13}")
    own = None
    for name in ["godiff-edge", *arguments.peers]:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            seconds, ap, memory = pool.submit(measure, name, arguments.frames).result()
        own = own or seconds
        print(f"{name:18}{seconds:8.1f}{memory or 0:10,.0f}{ap:12.6f}{seconds / own:13.1f}", flush=True)


if __name__ == "__main__":
    main()
