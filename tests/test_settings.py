import pytest

from godiff_edge.errors import UserError
from godiff_edge.settings import MAX_BYTES, Settings, load_settings


class Train(Settings):
    steps: int = 1
    rate: float | str = "auto"
    mixed: bool = True


class Recipe(Settings):
    name: str = ""
    train: Train = Train()


CLEAN = "name: né\ntrain:\n  steps: 1000\n  rate: 0.0001\n  mixed: false\n"


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "my recipe é.YML"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(Recipe, "training recipe", path, overrides)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "  \r\n\r\n"),
        *(CLEAN.replace("0.0001", rate) for rate in ("1e-4", "1E-04", "1.0e-4", ".0001")),
        *(CLEAN.replace("1000", steps) for steps in ("1e3", "1_000", "01000", "1000.0", "'1000'")),
        *(CLEAN.replace("false", word) for word in ("False", "no", "off")),
    ],
)
def test_the_way_a_recipe_was_saved_changes_nothing(load, content):
    assert load(content) == Recipe(name="né", train=Train(steps=1000, rate=0.0001, mixed=False))


@pytest.mark.parametrize("name", ["no", "16:9", "2024-01-02", "007"])
def test_text_stays_text(load, name):
    assert load(f"name: {name}").name == name


def test_overrides(load):
    assert load("name: x", "train.steps=3", "train.rate=1e-2", "train.steps=4").train == Train(
        steps=4, rate=0.01
    )
    for override, message in [
        ("train.steps", "key=value"),
        ("name.x=1", "single value"),
        ("train.steps=yes", "integer"),
    ]:
        with pytest.raises(UserError, match=message):
            load("name: x", override)


def test_all_errors_come_at_once_with_the_nearest_key(load):
    with pytest.raises(UserError) as refusal:
        load("mixed: true\ntrain:\n  stpes: 3\n  steps: many\n")
    for part in ("Did you mean 'train.mixed'?", "Did you mean 'train.steps'?", "(got 'many')"):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "key: value"),
        ("name: a\nname: b", "line 2: 'name' is set twice"),
        ("train:\n\tsteps: 3", "not valid YAML.*line 2"),
        (CLEAN.encode("cp1252"), "not valid YAML"),
        ("name: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("name: !include other.yaml", "not valid YAML"),
        ("name: " + "[" * 1000 + "]" * 1000, "nested too deeply"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "the limit"),
        ("#" * (MAX_BYTES + 1), "the limit"),
    ],
    ids=range(9),
)
def test_a_wrong_file_gets_its_cause(load, content, message):
    with pytest.raises(UserError, match=message):
        load(content)


def test_a_mistyped_shipped_name():
    with pytest.raises(UserError, match="Did you mean 'edge-baseline'"):
        load_settings(Recipe, "training recipe", "edge-basline")
