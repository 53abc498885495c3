"""The gate's statistics, on simulated detectors over a set with the shape of a small validation set."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("torch")

from godiff_edge.data.records import Dataset, Detections, Sample
from godiff_edge.data.scoring import score
from godiff_edge.export.gate import compare_scores

CLASSES = ("car", "person", "motor")
BOXES = np.array([[20 * slot, 0, 20 * slot + 10, 10] for slot in range(20)], np.float32)


def simulate(seed, frames=200, noise=0.15, lost=(0, 0, 0), skill=2.0):
    """Scores of a run, and of an export with jittered logits that misses a share of each class."""
    rng = np.random.default_rng(seed)
    samples, before, after = [], [], []
    for _ in range(frames):
        labels = rng.choice(3, 20, p=[0.85, 0.145, 0.005])  # About ten motors in all.
        samples.append(Sample(Path(), None, BOXES[:10], labels[:10]))
        logits = rng.normal(size=20) + np.repeat([skill, 0], 10)
        # Either side may place a box just badly enough to miss.
        for found, jitter, share in ((before, 0, np.zeros(3)), (after, noise, np.array(lost))):
            boxes = BOXES + 5 * (rng.random((20, 1)) < 0.02 + share[labels, None])
            scores = 1 / (1 + np.exp(-logits - jitter * rng.normal(size=20)))
            order = np.argsort(-scores)
            found.append(
                Detections(np.float32(boxes[order]), np.float32(scores[order]), labels[order], CLASSES)
            )
    dataset = Dataset("simulated", "coco", CLASSES, tuple(samples))
    return score(dataset, before), score(dataset, after)


@pytest.mark.parametrize("frames", [3, 12, 200])
def test_a_sound_export_does_not_fail_by_chance_where_a_plain_threshold_would(frames):
    pairs = [simulate(seed, frames) for seed in range(25)]
    assert all(compare_scores(*pair, max_loss=0.5).passed for pair in pairs)
    assert sum(run.map50 - bundle.map50 > 0.5 for run, bundle in pairs) >= 3


@pytest.mark.parametrize(
    "damage",
    [{"lost": (0.06, 0.06, 0.06)}, {"lost": (0, 0.4, 0)}, {"noise": 0.8}, {"lost": (1, 1, 1), "frames": 8}],
)
def test_a_real_loss_fails(damage):
    assert not any(compare_scores(*simulate(seed, **damage), max_loss=0.5).passed for seed in range(4))


def test_its_ap_is_the_scorers():
    run, bundle = simulate(0)
    result = compare_scores(run, bundle, max_loss=0.5)
    assert result.per_class.run == pytest.approx(run.map50_101, abs=0.5)
    assert result.per_class.bundle == pytest.approx(bundle.map50_101, abs=0.5)
