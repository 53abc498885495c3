from pathlib import Path

import pytest

from godiff_edge.data.discover import open_dataset
from godiff_edge.data.scenes import write_demo_data


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real data in ../shared/data, whose licences keep it out of the project")
    return folder


@pytest.fixture(scope="session")
def cuda_provider():
    if "CUDAExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("needs an NVIDIA GPU, and the 'gpu' extra in place of 'cpu'")
    return "CUDAExecutionProvider"


@pytest.fixture(scope="session")
def scenes_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_demo_data(root, train=64, val=12, test=8)
    return root


@pytest.fixture(scope="session")
def edge_run(scenes_root, tmp_path_factory):
    """A small run, trained with CSN on the drawn scenes until it finds objects."""
    pytest.importorskip("torch")
    from godiff_edge.training.recipe import load_recipe
    from godiff_edge.training.train import train

    out = tmp_path_factory.mktemp("edge-run")
    source = scenes_root / "daytime-sunny"
    recipe = load_recipe("edge-demo", ["train.steps=120"])
    train(recipe, open_dataset(source / "train", "train"), out, val=open_dataset(source / "val", "val"))
    return out


@pytest.fixture(scope="session")
def tiny_teacher(tmp_path_factory):
    """A DINOv2 of one layer with random weights, in which a patch's features follow its colour."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("teacher")
    config = transformers.Dinov2Config(
        hidden_size=64, num_hidden_layers=1, num_attention_heads=1, mlp_ratio=1
    )
    transformers.Dinov2Model(config).save_pretrained(folder)
    return folder
