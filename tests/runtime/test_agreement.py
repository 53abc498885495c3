import numpy as np
import pytest

from godiff_edge.runtime.agreement import TOLERANCES, compare


def outputs(count=6, rows=20):
    filled = np.arange(rows) < count
    corners = 30.0 * np.arange(rows)[:, None] + [0, 0, 20, 20]
    return {
        "boxes": np.float32(corners * filled[:, None])[None],
        "scores": np.float32(np.linspace(0.9, 0.1, rows) * filled)[None],
        "labels": np.int32(np.arange(rows) % 3 * filled)[None],
        "count": np.int32([count]),
        "masks": np.ones((1, rows, 2, 2), np.float32),
    }


def holds(expected, found, precision="fp32"):
    return compare(expected, found, TOLERANCES[precision], min_score=0.02).holds


def test_the_order_of_rows_does_not_matter():
    expected = outputs(20)
    assert holds(
        expected, {name: rows if name == "count" else rows[:, ::-1] for name, rows in expected.items()}
    )


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("count", [1, 6, 20])
@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("boxes", lambda boxes: boxes + 12),
        ("boxes", lambda boxes: boxes * np.nan),
        ("scores", lambda scores: scores * 0),
        ("scores", lambda scores: scores * 0.4),
        ("labels", lambda labels: labels + 1),
        ("count", lambda count: count * 0),
        ("masks", lambda masks: masks * 0.5),
    ],
)
def test_each_kind_of_damage_is_seen(name, damage, count, precision):
    expected = outputs(count)
    assert not holds(expected, expected | {name: damage(expected[name])}, precision)


def test_invented_and_missing_rows_both_count():
    assert not holds(outputs(3), outputs(9)) and not holds(outputs(9), outputs(3))
    assert not holds(outputs(0), outputs(1)) and holds(outputs(0), outputs(0))


def test_a_row_at_the_cut_off_may_come_or_go():
    expected = outputs(2)
    expected["scores"][0, :2] = 0.1, 0.0201
    assert holds(expected, expected | {"count": np.int32([1])})
