"""Does the object filter catch planted faults, and keep sound objects under a change of style?

    python benchmarks/scripts/filter_check.py --data DATA [--calibrate DATA] [--compare patches class]

DATA is real daytime frames. Each gets one of the five rendered weathers, once as it is and once with a fault
in one box: the object inpainted away, covered by the scene above or below it, or swapped for one of another
class. The filter, on DINOv2, is calibrated on other frames. Only boxes over 24 px count.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import torch

from godiff_edge.data.discover import open_dataset
from godiff_edge.data.drawing import contact_sheet
from godiff_edge.data.images import read_sample, write_image
from godiff_edge.generation.encoders import ImageEncoder
from godiff_edge.generation.object_filter import ObjectFilter, Pair
from godiff_edge.generation.recipe import Encoder, Filter
from godiff_edge.generation.sizes import sides
from godiff_edge.weather.render import WEATHERS, render

FAULTS = ("inpainted", "covered", "swapped")


def large_objects(data, count, rng):
    """Up to `count` frames, each with the rows of its boxes over 24 px in a random order."""
    found = [(s, rng.permutation(np.flatnonzero(sides(s.boxes) > 24))) for s in data.samples]
    found = [(sample, rows) for sample, rows in found if len(rows)]
    return [found[index] for index in rng.permutation(len(found))[:count]]


def area(box):
    x1, y1, x2, y2 = box.round().astype(int)
    return np.s_[y1:y2, x1:x2]


def plant(fault, image, box, label, donors, rng):
    faulty, (height, width) = image.copy(), image[area(box)].shape[:2]
    if fault == "inpainted":
        hole = np.zeros(image.shape[:2], np.uint8)
        hole[area(box)] = 255
        small, hole = (
            cv2.resize(a, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for a in (image, hole)
        )
        other = cv2.resize(cv2.inpaint(small, hole, 3, cv2.INPAINT_TELEA), image.shape[1::-1])[area(box)]
    elif fault == "covered":
        other = np.roll(image, height * rng.choice([-1, 1]), axis=0)[area(box)]
    else:
        others = [(sample, row) for sample, rows in donors for row in rows if sample.labels[row] != label]
        sample, row = others[rng.integers(len(others))]
        other = cv2.resize(read_sample(sample)[area(sample.boxes[row])], (width, height))
    faulty[area(box)] = other
    return faulty


def main(arguments):
    rng = np.random.default_rng(0)
    tested = large_objects(open_dataset(arguments.data, "test"), arguments.frames, rng)
    others = large_objects(open_dataset(arguments.calibrate, "val"), arguments.frames // 2, rng)
    if {sample.path for sample, _ in tested} & {sample.path for sample, _ in others}:
        raise SystemExit("--calibrate and --data must hold different frames.")
    spec = Encoder(kind="dinov2", model=arguments.model, side=70)
    dtype = torch.bfloat16 if torch.cpu._is_amx_tile_supported() else torch.float32
    encoder = ImageEncoder(spec, torch.device("cpu"), dtype, "--model FOLDER")
    judges = {name: ObjectFilter(Filter(compare=name, encoder=spec), encoder) for name in arguments.compare}

    def styled(sample, rows, weather, seed, image=None):
        source = read_sample(sample)
        generated = render(source if image is None else image, weather, np.random.default_rng(seed))
        return Pair(source, generated, sample.boxes[rows], sample.labels[rows])

    right, tiles = defaultdict(list), []
    for turn, weather in enumerate(WEATHERS):
        pairs = [
            styled(s, rows[:4], weather, rng.integers(2**32)) for s, rows in others[turn :: len(WEATHERS)]
        ]
        calibrations = {name: judge.calibrate(pairs) for name, judge in judges.items()}
        for index, (sample, rows) in enumerate(tested[turn :: len(WEATHERS)]):
            fault, box, seed = FAULTS[index % len(FAULTS)], sample.boxes[rows[0]], rng.integers(2**32)
            faulty = plant(fault, read_sample(sample), box, sample.labels[rows[0]], tested, rng)
            cases = {
                "sound": styled(sample, rows[:2], weather, seed),
                fault: styled(sample, rows[:1], weather, seed, faulty),
            }
            for name, judge in judges.items():
                for case, pair in cases.items():
                    kept = np.greater_equal(*judge.judge(pair, calibrations[name]))
                    for key in [case, weather] if case == "sound" else [case, "faults"]:
                        right[name, key] += list(kept == (case == "sound"))
                    if name == arguments.compare[0] and kept[0] != (case == "sound"):
                        crops = [
                            cv2.resize(image[area(box)], (80, 80)) for image in (pair.source, pair.generated)
                        ]
                        tiles.append((np.hstack(crops), f"{case}, {'kept' if kept[0] else 'rejected'}"))

    print(f"{'':24}{'boxes':>6}" + "".join(f"{name:>11}" for name in judges))
    for key in ("faults", *FAULTS, "sound", *WEATHERS):
        title = {"faults": "faults rejected", "sound": "sound objects kept"}.get(key, f"  {key}")
        shares = "".join(f"{100 * np.mean(right[name, key]):10.1f}%" for name in judges)
        print(f"{title:24}{len(right[arguments.compare[0], key]):6}{shares}")
    if arguments.mistakes and tiles:
        write_image(arguments.mistakes, contact_sheet(*zip(*tiles, strict=True), columns=7))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--calibrate", type=Path, help="By default, the val split of --data.")
    parser.add_argument("--frames", type=int, default=300)
    parser.add_argument(
        "--compare", nargs="+", default=["patches"], choices=["patches", "class", "embedding"]
    )
    parser.add_argument("--model", default="facebook/dinov2-small")
    parser.add_argument("--mistakes", type=Path, help="A picture to write of the wrong verdicts.")
    parsed = parser.parse_args()
    parsed.calibrate = parsed.calibrate or parsed.data
    main(parsed)
