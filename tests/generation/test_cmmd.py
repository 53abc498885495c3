import json

import pytest
from click.testing import CliRunner

torch = pytest.importorskip("torch")

from godiff_edge.cli import main
from godiff_edge.generation.cmmd import cmmd
from godiff_edge.generation.generate import generate
from godiff_edge.generation.recipe import GenerateRecipe


def test_cmmd_equals_its_definition():
    vectors = torch.randn(1140, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    x, y = (torch.nn.functional.normalize(part) for part in (vectors[:1100], vectors[1100:] + 0.5))

    def kernel(a, b):
        return torch.exp(-torch.cdist(a, b).square() / (2 * 10**2)).mean().item()

    assert cmmd(x, y) == pytest.approx(1000 * (kernel(x, x) + kernel(y, y) - 2 * kernel(x, y)))
    assert cmmd(x, x) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(("encoder", "folder"), [("open_clip", "clip"), ("dinov2", "dinov2")])
def test_the_command_compares_each_domain_and_the_source(models, source, tmp_path, encoder, folder):
    for seed, name in enumerate(["pseudo", "real"]):
        generate(
            GenerateRecipe(generator="render", domains=["night-sunny"], seed=seed), source, tmp_path / name
        )
    real = tmp_path / "real/night-sunny/images"
    arguments = ["cmmd", tmp_path / "pseudo", source.folders[0], "--real", real, "--json"]
    arguments += ["--encoder", encoder, "--model", models / folder]
    table = json.loads(CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False).stdout)
    after, before = (
        table["cmmd"][str(path)][str(real)] for path in (tmp_path / "pseudo/night-sunny", source.folders[0])
    )
    assert 0 < after < before / 2 and table["images"] == 6


def test_an_empty_folder_is_refused(models, source, tmp_path):
    result = CliRunner().invoke(main, ["cmmd", str(source.folders[0]), "--real", str(tmp_path)])
    assert result.exit_code == 1 and "fewer than two images" in result.stderr
