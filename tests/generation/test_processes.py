"""Real processes: two that share a job, and one that is killed."""

import json
import os
import subprocess
import sys
import time

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("diffusers")

from godiff_edge.data.discover import open_dataset
from godiff_edge.generation.generate import generate
from godiff_edge.generation.recipe import GenerateRecipe
from godiff_edge.generation.weights import load_model

# Forked after the imports, which take longer than the work. The environment is the one that torchrun sets.
TWO_PROCESSES = """
import json, multiprocessing.connection, os, socket, sys
import godiff_edge.generation.diffusion, godiff_edge.generation.finetune, open_clip
from godiff_edge.cli import main

def run(rank, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    for command in json.loads(sys.argv[1]):
        main(command, standalone_mode=False)

with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
team = [multiprocessing.get_context("fork").Process(target=run, args=(rank, port)) for rank in (0, 1)]
for process in team:
    process.start()
multiprocessing.connection.wait([process.sentinel for process in team])
for process in team:
    process.join(30)
    process.kill()
sys.exit(any(process.exitcode != 0 for process in team))
"""


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)  # Sums are split among threads, so their number decides the last bit.
    yield
    torch.set_num_threads(before)


def test_two_processes_give_the_files_of_one(tiny, tiny_overrides, source, tmp_path, contents, one_thread):
    options = ["diffusion", "--data", str(source.folders[0]), *(f"--set={text}" for text in tiny_overrides)]
    commands = [[name, *options, "--out", str(tmp_path / name)] for name in ("generate", "finetune")]
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    code = [sys.executable, "-c", TWO_PROCESSES, json.dumps(commands)]
    assert subprocess.check_output(code, env=environment, text=True).count("Wrote") == 2

    generate(tiny("diffusion"), source, tmp_path / "alone")
    assert contents(tmp_path / "generate") == contents(tmp_path / "alone")
    tuned, before = (
        load_model(tiny("diffusion", *change)) for change in ([f"model={tmp_path / 'finetune'}"], [])
    )
    assert not torch.equal(tuned.denoiser.scaleu.main[0], before.denoiser.scaleu.main[0])


def test_a_killed_process_is_carried_on(scenes_root, tmp_path, contents):
    data, out = scenes_root / "daytime-sunny/train", tmp_path / "killed"
    arguments = ["generate", "render", "--data", data, "--out", out, "--set", "domains=[daytime-foggy]"]
    with subprocess.Popen([sys.executable, "-m", "godiff_edge", *arguments]) as process:
        while not list(out.glob(".unfinished/chunks/*/0.json")) and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    assert not (out / "generation.json").exists()
    for folder in (out, tmp_path / "whole"):
        generate(
            GenerateRecipe(generator="render", domains=["daytime-foggy"]), open_dataset(data, "train"), folder
        )
    assert contents(out) == contents(tmp_path / "whole")
