"""Time the 15 corruptions beside imagecorruptions-imaug, and measure how well they agree with it.

    python benchmarks/scripts/corruption_speed.py speed     [--image FILE] [--size 1280x720]
    python benchmarks/scripts/corruption_speed.py agreement [--image FILE] [--size 320x192 ...] [--draws 24]

With no first argument, it does both. `make test` installs the reference. Times are CPU time, with
OpenCV on one thread; nothing else on either side uses more.
"""

import argparse
import time
from pathlib import Path

import cv2
import imagecorruptions
import numpy as np
import skimage.data

from godiff_edge.data.images import read_image
from godiff_edge.weather.corruptions import CORRUPTIONS, SEVERITIES, corrupt

DETERMINISTIC = ("defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression")
STATISTICS = ("mean", "deviation", "change", "edges across", "edges down")


def reference(image, name, severity, seed):
    np.random.seed(seed)
    own_generator = {"seed": seed} if name in ("impulse_noise", "glass_blur") else {}
    return imagecorruptions.corrupt(image, severity, name, **own_generator)


def compare_pixels(image, name, severity):
    """The mean and the largest difference from the reference."""
    difference = cv2.absdiff(corrupt(image, name, severity, 0), reference(image, name, severity, 0))
    # At some sizes the reference's zoom rounds its last row or column off the image, and takes black there.
    return difference.mean(), (difference[:-1, :-1] if name == "zoom_blur" else difference).max()


def compare_draws(image, name, severity, draws):
    """Per statistic: our mean over the draws, the reference's, and the standard error of their gap."""
    ours, theirs = (
        np.array([describe(side(image, name, severity, seed), image) for seed in range(draws)])
        for side in (corrupt, reference)
    )
    return ours.mean(axis=0), theirs.mean(axis=0), np.sqrt((ours.var(0) + theirs.var(0)) / (draws - 1))


def describe(corrupted, clean):
    values = corrupted.astype(np.float32)
    changes = (values - clean, np.diff(values, axis=1), np.diff(values, axis=0))
    return values.mean(), values.std(), *(abs(change).mean() for change in changes)


def frame(size, path=None):
    photograph = read_image(path) if path else skimage.data.astronaut()
    shrinks = size[0] < photograph.shape[1]
    return cv2.resize(photograph, size, interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_CUBIC)


def milliseconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return 1000 * (time.process_time() - start)


def print_speed(image, repeats=2):
    print(f"CPU ms for a {image.shape[1]}x{image.shape[0]} frame, best of {repeats}, mean of the severities")
    reference(image[:32, :32], "glass_blur", 1, 0)  # Its compilation is not timed.
    times = np.full((len(CORRUPTIONS), len(SEVERITIES), 2), np.inf)
    for _, row, level, column in np.ndindex(repeats, *times.shape):
        taken = milliseconds((reference, corrupt)[column], image, CORRUPTIONS[row], level + 1, 0)
        times[row, level, column] = min(times[row, level, column], taken)
    rows = dict(zip(CORRUPTIONS, times.mean(axis=1), strict=True))
    rows |= {f"all, severity {severity}": times[:, severity - 1].sum(axis=0) for severity in SEVERITIES}
    rows["all"] = times.mean(axis=1).sum(axis=0)
    print(f"{'':20}{'reference':>10}{'ours':>8}{'ratio':>8}")
    for label, (theirs, ours) in rows.items():
        print(f"{label:20}{theirs:10.1f}{ours:8.1f}{theirs / ours:7.1f}x")


def print_agreement(image, draws):
    print(f"\nAgreement on a {image.shape[1]}x{image.shape[0]} frame in grey levels, at the worst severity")
    for name in DETERMINISTIC:
        mean, largest = np.max([compare_pixels(image, name, severity) for severity in SEVERITIES], axis=0)
        print(f"{name:20}mean difference {mean:.2f}, largest {largest:.0f}")
    print(f"\nOurs / the reference's (gap in standard errors), over {draws} draws a side")
    print(f"{'':20}" + "".join(f"{statistic:>24}" for statistic in STATISTICS))
    for name in (name for name in CORRUPTIONS if name not in DETERMINISTIC):
        compared = np.array([compare_draws(image, name, severity, draws) for severity in SEVERITIES])
        cells = []
        for ours, theirs, error in compared.transpose(2, 1, 0):
            at = np.argmax(abs(ours / theirs - 1))
            cells.append(f"{ours[at]:.2f} / {theirs[at]:.2f} ({abs(ours - theirs)[at] / error[at]:.1f})")
        print(f"{name:20}" + "".join(f"{cell:>24}" for cell in cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", nargs="?", choices=["speed", "agreement"])
    parser.add_argument("--image", type=Path, help="a photograph; by default one of scikit-image's")
    parser.add_argument("--size", nargs="+", type=lambda text: tuple(map(int, text.split("x"))))
    parser.add_argument("--draws", type=int, default=24)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    if options.what != "agreement":
        for size in options.size or [(1280, 720)]:
            print_speed(frame(size, options.image))
    if options.what != "speed":
        for size in options.size or [(97, 131), (320, 192), (640, 360)]:
            print_agreement(frame(size, options.image), options.draws)


if __name__ == "__main__":
    main()
