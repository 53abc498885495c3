"""Time onnxruntime bundles beside their peers, in turns, on the same frames and the same onnxruntime.

    python benchmarks/scripts/detector_speed.py BUNDLE... --data DATA --peers FOLDER

An edge bundle stands beside YOLO26n, and a Faster R-CNN bundle beside torchvision's own export, at the
bundle's input size, on the bundle's CPU or GPU. A bundle is timed from the decoded frame to boxes in its
pixels. A peer is timed on its graph alone, with its input ready.

A graph that FOLDER lacks is made first. For YOLO26n that needs ultralytics and onnxslim on PYTHONPATH.
ultralytics is under the AGPL, and is no dependency of this project.
"""

import argparse
import json
import os
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import detector_peers
import numpy as np
import onnxruntime

import godiff_edge
from godiff_edge.data.discover import open_dataset
from godiff_edge.data.images import read_sample
from godiff_edge.export.profile import cpu_flags
from godiff_edge.runtime.bundle import read_bundle
from godiff_edge.runtime.onnx_backend import session_options

FRAMES = 16
TURN_SECONDS = 0.2  # A turn lasts for several frames, as a camera's stream does, so that caches are warm.

Contender = Callable[[int], object]  # Runs the frame with that index.


def ours(folders: list[Path], frames: list) -> dict[str, Contender]:
    predictors = {
        f"{folder.name} ({read_bundle(folder).target})": godiff_edge.load(folder) for folder in folders
    }
    return {name: lambda index, run=run: run(frames[index], min_score=0) for name, run in predictors.items()}


def peers(folder: Path, frames: list, cache: Path, proposals: int) -> dict[str, Contender]:
    """The first is the one that ratios refer to."""
    manifest, predictor = read_bundle(folder), godiff_edge.load(folder)
    inputs = [predictor.preprocess([frame]).transpose(0, 3, 1, 2) / np.float32(255) for frame in frames]
    inputs = [np.ascontiguousarray(images) for images in inputs]
    device = manifest.backend.removeprefix("onnxruntime-")
    if manifest.family == "edge":
        graphs = {"YOLO26n, default export": detector_peers.yolo(cache, inputs)}
        if device == "cuda":
            graphs["YOLO26n, FP16"] = detector_peers.yolo_fp16(cache, inputs)
        else:
            graphs["YOLO26n, INT8"] = detector_peers.yolo_int8(cache, inputs)
    else:
        graphs = {
            f"torchvision, {count} proposals": detector_peers.faster_rcnn(
                cache, inputs, len(manifest.classes), count
            )
            for count in (1000, proposals)
        }
    # As onnxruntime opens them by default on CUDA: with TF32, which our own back end turns off.
    sessions = {
        name: onnxruntime.InferenceSession(path, session_options(), [f"{device.upper()}ExecutionProvider"])
        for name, path in graphs.items()
    }
    assert all(each.get_providers()[0].startswith(device.upper()) for each in sessions.values())
    return {
        name: lambda index, session=session: session.run(None, {"images": inputs[index]})
        for name, session in sessions.items()
    }


def race(contenders: dict[str, Contender], frames: int, seconds: float) -> dict[str, list[float]]:
    """Each contender's times in milliseconds."""
    times = {name: [] for name in contenders}
    indices = {name: cycle(range(frames)) for name in contenders}
    for run in contenders.values():
        run(0)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for name, run in contenders.items():
            turn_end = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < turn_end:
                run(next(indices[name]))
                times[name].append(1000 * (time.perf_counter() - start))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("bundles", nargs="+", type=Path, metavar="BUNDLE")
    parser.add_argument("--data", type=Path, required=True, help="A data set, whose frames are timed.")
    parser.add_argument("--peers", type=Path, required=True, help="The folder that keeps the peers' graphs.")
    parser.add_argument("--seconds", type=float, default=20, help="For each table.")
    parser.add_argument("--proposals", type=int, default=300, help="Of the Faster R-CNN bundles' recipe.")
    parser.add_argument(
        "--detr", action="store_true", help="Also time DETR-R50 at 960x540, in torch on the CPU."
    )
    parser.add_argument("--json", type=Path, help="Also store the tables here.")
    options = parser.parse_args()

    groups = defaultdict(list)
    for folder in options.bundles:
        manifest = read_bundle(folder)
        if (
            manifest.family not in ("edge", "faster-rcnn")
            or manifest.backend == "tensorrt"
            or manifest.batch > 1
        ):
            parser.error(f"{folder} is not an edge or Faster R-CNN bundle for onnxruntime, at batch 1.")
        width, height = manifest.input_size
        groups[f"{manifest.family} at {width}x{height} on {manifest.backend}"].append(folder)
    frames = [read_sample(sample) for sample in open_dataset(options.data, "val").samples[:FRAMES]]
    options.peers.mkdir(parents=True, exist_ok=True)

    machine = {
        "onnxruntime": onnxruntime.__version__,
        "threads": os.environ.get("OMP_NUM_THREADS") or os.cpu_count(),
        "instructions": sorted(cpu_flags() & {"avx2", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp"}),
    }
    print(json.dumps(machine))
    tables = {}
    for title, folders in groups.items():
        contenders = peers(folders[0], frames, options.peers, options.proposals) | ours(folders, frames)
        if options.detr:
            contenders["DETR-R50, 960x540, torch"] = detector_peers.detr(frames)
        times = race(contenders, len(frames), options.seconds)
        reference = np.median(next(iter(times.values())))
        tables[title] = {}
        print(f"\n| {title} | Runs | p50, ms | p95, ms | Times as fast |\n|---|--:|--:|--:|--:|")
        for name, values in times.items():
            p50, p95 = np.percentile(values, [50, 95])
            tables[title][name] = {"runs": len(values), "p50_ms": round(p50, 2), "p95_ms": round(p95, 2)}
            print(f"| {name} | {len(values)} | {p50:.2f} | {p95:.2f} | {reference / p50:.2f} |")
    if options.json:
        options.json.write_text(json.dumps({"machine": machine, "tables": tables}, indent=2) + "\n")


if __name__ == "__main__":
    main()
