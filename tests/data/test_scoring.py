from pathlib import Path

import numpy as np
import pytest

from godiff_edge.data.records import ANY_CLASS, Dataset, Detections, Ignored, Sample
from godiff_edge.data.scoring import score

CLASSES = ("car", "person", "bus")
CAR, PERSON, BUS = range(3)


def as_boxes(rows):
    return np.array(rows, np.float32).reshape(-1, 4)


def at(place):
    """A 10 x 10 box that touches no other place's."""
    return [20 * place, 0, 20 * place + 10, 10]


def frame(*objects, ignored=(), areas=None):
    """Objects are (box, label), ignored regions (box, label, crowd)."""
    regions = Ignored(
        as_boxes([region[0] for region in ignored]),
        np.array([region[1] for region in ignored], np.int64),
        np.array([region[2] for region in ignored], bool),
    )
    labels = np.array([label for _, label in objects], np.int64)
    return Sample(Path("frame.jpg"), None, as_boxes([box for box, _ in objects]), labels, regions, areas)


def found(*rows, classes=CLASSES):
    """Rows are (box, label, score)."""
    scores, labels = np.array([row[2] for row in rows], np.float32), np.array([row[1] for row in rows], int)
    return Detections(as_boxes([row[0] for row in rows]), scores, labels, classes)


def scored(frames, detections):
    return score(Dataset("set", "coco", CLASSES, tuple(frames)), detections)


def cars(*places):
    """Car detections at those places, best first."""
    return found(*((at(place), CAR, 0.99 - 0.01 * rank) for rank, place in enumerate(places)))


@pytest.mark.parametrize(
    ("objects", "places", "expected"),
    [
        (2, [0, 1], 1),
        (2, [0], 6 / 11),  # Recall 0.5 reaches the points 0 to 0.5.
        (2, [0, 50, 1], (6 + 5 * 2 / 3) / 11),
        (2, [50, 0, 1], 2 / 3),  # The later, better precision counts for the earlier points too.
        (2, [0, 0, 1], (6 + 5 * 2 / 3) / 11),  # A second box on one car is a false alarm.
        (2, [0, 1, 50, 51], 1),
        (10, [0, 1, 2], 4 / 11),  # 3 of 10 is exactly the point 0.3.
        (10, range(7), 8 / 11),
        (3, [0, 50, 51, 1, 52], (4 + 3 / 2) / 11),
        (1, [50], 0),
        (1, [], 0),
    ],
)
def test_voc07_worked_by_hand(objects, places, expected):
    scores = scored([frame(*((at(place), CAR) for place in range(objects)))], [cars(*places)])
    assert scores.ap50 == {"car": pytest.approx(100 * expected)}
    assert scores.map50 == pytest.approx(100 * expected)


@pytest.mark.parametrize(("height", "expected"), [(5, 100), (4.99, 0)])
def test_an_iou_of_one_half_is_a_hit(height, expected):
    assert scored([frame((at(0), CAR))], [found(([0, 0, 10, height], CAR, 0.9))]).map50 == expected


def test_voc_gives_no_second_choice_and_coco_does():
    truth = frame(([0, 0, 10, 10], CAR), ([2, 0, 12, 10], CAR))
    scores = scored([truth], [found(([0, 0, 10, 10], CAR, 0.9), ([0.5, 0, 10.5, 10], CAR, 0.8))])
    assert scores.map50 == pytest.approx(100 * 6 / 11)
    assert scores.map50_101 == pytest.approx(100)


def test_ranks_across_frames_and_counts_false_alarms_on_empty_ones():
    scores = scored([frame((at(0), CAR)), frame()], [found((at(0), CAR, 0.5)), found((at(0), CAR, 0.9))])
    assert scores.map50 == pytest.approx(50)


def test_a_difficult_object_is_neither_missed_nor_a_false_alarm():
    truth = frame((at(0), CAR), ignored=[(at(1), CAR, False), (at(2), CAR, False)])
    assert scored([truth], [cars(1, 1, 0)]).map50 == 100


def test_a_detection_closer_to_a_difficult_object_does_not_find_its_neighbour():
    truth = frame(([0, 0, 10, 10], CAR), ignored=[([2, 0, 12, 10], CAR, False)])
    assert scored([truth], [found(([2, 0, 12, 10], CAR, 0.9))]).map50 == 0


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        (([20, 0, 200, 100], CAR, True), 100),
        (([20, 0, 200, 100], ANY_CLASS, True), 100),
        (([20, 0, 200, 100], PERSON, True), 50),  # Another class's crowd.
        (([20, 0, 200, 100], CAR, False), 50),  # One large difficult car, which this box is not.
        (([26, 0, 200, 100], CAR, True), 50),  # Only 40% inside.
        ((at(1), ANY_CLASS, False), 100),
        (([0, 0, 200, 100], CAR, True), 100),  # The car inside the crowd is still found.
    ],
)
def test_ignored_regions(region, expected):
    scores = scored([frame((at(0), CAR), ignored=[region])], [cars(1, 0)])
    assert (scores.map50, scores.map50_101) == pytest.approx((expected, expected))


def test_a_frame_with_only_a_crowd():
    crowd = frame(ignored=[([0, 0, 200, 100], CAR, True)])
    assert scored([crowd, frame((at(0), CAR))], [cars(0, 1, 2), found((at(0), CAR, 0.1))]).map50 == 100
    assert scored([crowd], [cars(0)]).map50 is None


def test_no_detections_score_zero_and_no_labels_score_nothing():
    nothing_found = scored([frame((at(0), CAR))], [found()])
    assert (nothing_found.map50, nothing_found.coco_map(), nothing_found.best_threshold) == (0, 0, None)
    for unlabelled in scored([frame()], [cars(0)]), scored([], []):
        assert (unlabelled.map50, unlabelled.map50_101, unlabelled.ap50) == (None, None, {})


def test_classes_are_matched_by_name_and_averaged_where_they_have_objects():
    detections = found((at(0), 2, 0.5), (at(0), 0, 0.9), (at(5), 1, 0.9), classes=("tram", "bus", "car"))
    scores = scored([frame((at(0), CAR), (at(1), PERSON))], [detections])
    assert (scores.ap50, scores.map50) == ({"car": 100, "person": 0}, 50)


def test_best_threshold_has_the_best_f1():
    truth = frame(*((at(place), CAR) for place in range(3)))
    # F1 after each: 2/4, 2/5, 4/6, 4/7, 4/8, 4/9, 6/10.
    assert scored([truth], [cars(0, 50, 1, 51, 52, 53, 2)]).best_threshold == pytest.approx(0.97)


def test_refuses_too_few_detections():
    with pytest.raises(ValueError, match="1 frames"):
        scored([frame(), frame()], [found()])


def random_case(rng):
    """Coarse boxes and scores, so that ties in IoU and in score are common."""

    def box():
        corner = rng.integers(0, 6, 2) * 8
        return [*corner, *(corner + rng.choice([16, 32, 40, 96, 104], 2))]

    frames, detections = [], []
    for index in range(8):
        objects = [(box(), rng.integers(2)) for _ in range(rng.integers(12))]
        crowds = [(box(), rng.integers(3), True) for _ in range(rng.integers(3))]
        areas = np.array([(b[2] - b[0]) * (b[3] - b[1]) * rng.choice([1, 0.5]) for b, _ in objects], "f")
        frames.append(frame(*objects, ignored=crowds, areas=areas))
        rows = [(b + rng.integers(-1, 2, 4) * 4, label) for b, label in objects * 2]
        rows += [(box(), rng.integers(2 if index else 1)) for _ in range(rng.integers(20) if index else 120)]
        detections.append(found(*((b, label, rng.integers(1, 30) / 30) for b, label in rows)))
    return frames, detections


def pycocotools_stats(frames, detections):
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def row(index, box, label, **more):
        x1, y1, x2, y2 = map(float, box)
        return {"image_id": index, "category_id": int(label), "bbox": [x1, y1, x2 - x1, y2 - y1], **more}

    labels, results = [], []
    for index, (sample, one) in enumerate(zip(frames, detections, strict=True)):
        for box, label, area in zip(sample.boxes, sample.labels, sample.areas, strict=True):
            labels.append(row(index, box, label, area=float(area), iscrowd=0, id=len(labels) + 1))
        for box, label in zip(sample.ignored.boxes, sample.ignored.labels, strict=True):
            labels.append(row(index, box, label, area=1, iscrowd=1, id=len(labels) + 1))
        for box, label, value in zip(one.boxes, one.class_indices, one.scores, strict=True):
            results.append(row(index, box, label, score=float(value)))
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(frames))],
        "categories": [{"id": index} for index in range(len(CLASSES))],
        "annotations": labels,
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return [None if value < 0 else 100 * value for value in evaluation.stats[:6]]


@pytest.mark.parametrize("seed", range(12))
def test_coco_ap_equals_pycocotools(seed, monkeypatch):
    pytest.importorskip("pycocotools")
    monkeypatch.setattr("godiff_edge.data.matching._PAIRS_AT_ONCE", 200)
    frames, detections = random_case(np.random.default_rng(seed))
    scores = scored(frames, detections)
    ours = [scores.coco_map(), scores.map50_101, scores.coco_map(iou_indices=[5])]
    ours += [scores.coco_map(size) for size in ("small", "medium", "large")]
    assert ours == pytest.approx(pycocotools_stats(frames, detections), abs=1e-9)
    assert ours[0] > 0


def plain_voc07(frames, detections, label):
    """The devkit's loop, one detection at a time."""
    rows = [
        (-value, index, box)
        for index, one in enumerate(detections)
        for box, own, value in zip(one.boxes.astype(float), one.class_indices, one.scores, strict=True)
        if own == label
    ]
    total, taken, curve = sum((sample.labels == label).sum() for sample in frames), set(), []
    for rank, (_, index, box) in enumerate(sorted(rows, key=lambda row: row[:2]), 1):
        boxes = frames[index].boxes[frames[index].labels == label].astype(float)
        shared = (np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(1)
        ious = shared / ((boxes[:, 2:] - boxes[:, :2]).prod(1) + (box[2:] - box[:2]).prod() - shared)
        if len(ious) and ious.max() >= 0.5:
            taken.add((index, ious.argmax()))
        curve.append((len(taken), len(taken) / rank))
    return sum(max((p for n, p in curve if 10 * n >= k * total), default=0) for k in range(11)) / 11 * 100


@pytest.mark.parametrize("seed", range(6))
def test_voc07_equals_the_plain_loop(seed):
    frames, detections = random_case(np.random.default_rng(seed))
    frames = [frame(*zip(sample.boxes, sample.labels, strict=True)) for sample in frames]
    expected = {CLASSES[label]: plain_voc07(frames, detections, label) for label in (CAR, PERSON)}
    assert scored(frames, detections).ap50 == pytest.approx(expected)
