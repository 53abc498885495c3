import subprocess
import sys

import pytest

from godiff_edge.errors import UserError
from godiff_edge.settings import shipped
from godiff_edge.training.recipe import load_recipe


@pytest.mark.parametrize("name", shipped("training recipe"))
def test_every_shipped_recipe_takes_steps_and_seed(name):
    recipe = load_recipe(name, ["train.steps=7", "seed=3"])
    assert (recipe.train.steps, recipe.seed) == (7, 3)


def test_all_errors_come_at_once_with_the_nearest_key():
    with pytest.raises(UserError) as error:
        load_recipe("edge-baseline", ["train.stepz=3", "model.backbon=x", "steps=3", "train.batch=-1"])
    for expected in (
        "Did you mean 'train.steps'",
        "Did you mean 'model.backbone'",
        "train.batch: ",
        "\n  steps: ",
    ):
        assert expected in str(error.value)


def test_the_covariance_loss_needs_pairs():
    with pytest.raises(UserError, match=r"pseudo\.paired=true"):
        load_recipe("edge-demo", ["pseudo.paired=false"])


def test_a_wrong_recipe_is_refused_before_anything_heavy_loads():
    command = ["-X", "importtime", "-m", "godiff_edge", "train", "edge-godif", "--data", "x", "--out", "y"]
    result = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    assert result.returncode == 1
    assert "Did you mean 'edge-godiff'?" in result.stderr
    assert not {"torch", "numpy", "cv2"} & {
        line.split("|")[-1].strip() for line in result.stderr.splitlines()
    }
