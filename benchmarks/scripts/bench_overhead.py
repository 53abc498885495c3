"""Time a whole `godiff-edge bench` against the time that the detector spends in it.

    python benchmarks/scripts/bench_overhead.py BUNDLE... --data ROOT [--repeats 3]

The whole is wall time from starting Python to its exit. The detector's is the sum of the report's timed
calls, so loading and warming up count as overhead. Run it on an idle machine.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(bundle, data):
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-m", "godiff_edge", "bench", bundle, "--data", data, "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        whole = time.perf_counter() - start
        [model] = json.loads(Path(out, "report.json").read_text())["models"]
    latency = model["latency_ms"]
    return whole, latency["mean"] * latency["calls"] / 1000, latency["p50"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bundles", nargs="+")
    parser.add_argument("--data", required=True)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'':24}{'p50 ms':>8}{'whole s':>9}{'detector s':>12}{'the rest s':>12}{'ratio':>7}")
    for bundle in arguments.bundles:
        for _ in range(arguments.repeats):
            whole, own, p50 = measure(bundle, arguments.data)
            figures = f"{p50:8.2f}{whole:9.2f}{own:12.2f}{whole - own:12.2f}{whole / own:7.2f}"
            print(f"{Path(bundle).name:24}{figures}", flush=True)


if __name__ == "__main__":
    main()
