import pytest
from click.testing import CliRunner

from godiff_edge.cli import main
from tests.bench.fakes import detector, picture, write_set


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """By day all is found. At night half of the people are invisible; in fog, half of the cars are dim."""
    root = tmp_path_factory.mktemp("weather")
    write_set(root / "daytime-sunny" / "train", [picture(0, 0)])
    write_set(root / "daytime-sunny" / "test", [picture()] * 4)
    write_set(root / "night-rainy", [picture(), picture(person=0)] * 10)
    write_set(root / "daytime-foggy", [picture(), picture(car=50)] * 10)
    return root


@pytest.fixture
def run(monkeypatch, tmp_path):
    """The command line, in `tmp_path`, where the models `good` and `weak` exist. `weak` misses dim things."""

    def load(path, backend=None):
        model = detector(blind_below={"good": 20, "weak": 100}[path.name])
        model.backend.name = backend or "fake"
        return model

    monkeypatch.setattr("godiff_edge.bench.subjects._RUNTIMES", ())
    monkeypatch.setattr("godiff_edge.bench.subjects.load", load)
    monkeypatch.setattr("godiff_edge.bench.predict.load", load)
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
