#!/usr/bin/env bash
# Does what a board does: Python 3.10, the wheel with the `cpu` extra alone, away from the checkout.
# First with the newest dependencies, then with the oldest that pyproject.toml allows. `make test-board` runs it.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
workstation=$checkout/.venv/bin
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
board=$scratch/venv/bin
cd "$scratch"

# On the workstation: a small bundle, and the wheel.
"$workstation/python" -c "
import pathlib, godiff_edge.data.scenes as scenes
scenes.write_demo_data(pathlib.Path('data'), train=64, val=8, test=4)"
"$workstation/godiff-edge" train edge-demo --data data/daytime-sunny/train --set train.steps=100 --out run
"$workstation/godiff-edge" export run --target cpu-int8 --out bundle
rm -rf "$checkout/build/lib"  # setuptools would pack files that have since been deleted.
"$workstation/pip" wheel --quiet --no-deps "$checkout"

use_the_bundle() {
    "$board/godiff-edge" bench bundle --data data --out report --overwrite
    "$board/godiff-edge" predict bundle data/night-rainy/images --min-score 0.05 --out found --overwrite
    "$board/python" -c "
import json
assert json.load(open('report/report.json'))['models'][0]['domains']['daytime-sunny']['map50'] > 0
assert any(json.loads(line)['boxes'] for line in open('found/detections.jsonl'))"
}

PYENV_VERSION=3.10 "${BOARD_PYTHON:-python3.10}" -m venv venv
"$board/pip" install --quiet "$(echo ./*.whl)[cpu]"
use_the_bundle

"$board/python" -c "
from importlib.metadata import requires
for line in requires('godiff-edge'):
    if 'extra' not in line or line.endswith('\"cpu\"'):
        print(line.partition(';')[0].replace('>=', '==') + '.*')" >oldest.txt
"$board/pip" install --quiet --requirement oldest.txt faster-coco-eval hypothesis onnx pycocotools pytest
use_the_bundle

# Without the package's sources beside them, the tests import the wheel. Those that need torch skip.
# onnx is here only for the TensorRT stand-in: export is the workstation's job.
mkdir copy
cp -r "$checkout"/{tests,pyproject.toml} copy
cd copy
"$board/pytest" --quiet -rfE --ignore tests/export --ignore tests/test_docs.py "$@"
