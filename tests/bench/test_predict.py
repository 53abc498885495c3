import json
import os
import sys
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest

from godiff_edge.bench.frames import WORKERS
from godiff_edge.bench.predict import predict
from godiff_edge.data.images import read_image, write_image
from godiff_edge.errors import UserError
from tests.bench.fakes import CAR, PERSON, detector, picture


def lines(out):
    return [json.loads(line) for line in Path(out, "detections.jsonl").read_text().splitlines()]


def saved(path, image=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    write_image(Path(path), picture() if image is None else image)
    return Path(path)


def saved_video(path, frames, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 10, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def test_writes_a_line_and_a_drawn_copy_for_each_image(run):
    saved("a.png", picture(255, 153).repeat(2, axis=0).repeat(2, axis=1))
    saved("drive/rear/Straße 1.PNG", picture(0, 0))
    saved("drive/b.bmp", picture(255, 50))
    Path("drive/notes.txt").write_text("not an image")
    Path("drive/._b.bmp").write_text("left by macOS")
    result = run("predict", "good", "a.png", "drive", "--out", "out")
    large = [[2 * value for value in box] for box in (CAR, PERSON)]
    assert lines("out") == [
        {
            "file": "a.png",
            "boxes": large,
            "scores": pytest.approx([1, 0.6], abs=1e-5),
            "labels": ["car", "person"],
        },
        {"file": "b.bmp", "boxes": [list(CAR)], "scores": [1], "labels": ["car"]},
        {"file": "rear/Straße 1.PNG", "boxes": [], "scores": [], "labels": []},
    ]
    assert "2 car, 1 person" in result.stdout
    assert read_image("out/drawn/a.png")[40, 16, 2] > 0  # On the car's left edge, where there was no blue.
    assert read_image("out/drawn/b.bmp.jpg").shape == picture().shape
    assert not read_image("out/drawn/rear/Straße 1.PNG").any()


def test_min_score_and_no_draw(run):
    saved("a.png", picture(255, 50))
    run("predict", "good", "a.png", "--min-score", "0.1", "--no-draw", "--out", "out")
    assert lines("out")[0]["labels"] == ["car", "person"]
    assert not Path("out/drawn").exists()


@pytest.mark.parametrize("ids", [(0, 1), (90, 17), ("c", "p")])
def test_the_original_category_ids_come_back(tmp_path, ids):
    predict(detector(category_ids=ids), saved(tmp_path / "a.png", picture(100, 255)), tmp_path / "out")
    [line] = lines(tmp_path / "out")
    assert (line["labels"], line["category_ids"]) == (["person", "car"], [ids[1], ids[0]])


def test_a_short_last_batch(tmp_path):
    for index in range(5):
        saved(tmp_path / f"in/{index}.png", picture(person=255 * (index % 2)))
    predict(detector(batch=4), tmp_path / "in", tmp_path / "out")
    assert [len(line["boxes"]) for line in lines(tmp_path / "out")] == [1, 2, 1, 2, 1]


def test_masks_are_drawn(tmp_path):
    predict(detector(masks=True), saved(tmp_path / "a.png", picture(255, 0)), tmp_path / "out")
    drawn = read_image(tmp_path / "out/drawn/a.png")
    assert drawn[24, 14].tolist() == [255, 0, 0]
    assert drawn[24, 34, 2] > 0


def test_equal_names_are_told_apart(tmp_path):
    files = [saved(tmp_path / side / "0.png") for side in ("front", "rear")]
    predict(detector(), [*files, files[0]], tmp_path / "out")
    assert [line["file"] for line in lines(tmp_path / "out")] == ["front/0.png", "rear/0.png"]


def test_video(tmp_path):
    video = saved_video(tmp_path / "ride.avi", [picture(255, 0)] * 3 + [picture(0, 255)] * 2, "MJPG")
    predict(detector(blind_below=120, batch=2), video, tmp_path / "out")
    found = lines(tmp_path / "out")
    assert [(line["file"], line["frame"], line["time"]) for line in found] == [
        ("ride.avi", n, n / 10) for n in range(5)
    ]
    assert [line["labels"] for line in found] == [["car"]] * 3 + [["person"]] * 2
    assert found[0]["boxes"][0] == pytest.approx(CAR, abs=1)
    drawn = cv2.VideoCapture(str(tmp_path / "out/drawn/ride.avi.mp4"))
    assert (drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)) == (5, 10)


def test_a_cut_off_video_gives_what_it_has_and_says_so(run):
    video = saved_video(Path("ride.avi"), [picture()] * 40, "MJPG")
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    assert "may be cut off" in run("predict", "good", video, "--out", "out").stderr
    assert 0 < len(lines("out")) < 40


def test_memory_does_not_grow_with_a_video(tmp_path):
    frame = picture().repeat(4, axis=0).repeat(4, axis=1)
    in_flight = 4 * WORKERS + 20
    video = saved_video(tmp_path / "ride.mp4", [frame] * 3 * in_flight)
    tracemalloc.start()
    predict(detector(), video, tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < in_flight * frame.nbytes


@pytest.mark.parametrize("name", ["cut.jpg", "cut.mp4", "cut.txt"])
def test_an_unreadable_file_is_named_and_the_earlier_result_stays(tmp_path, name):
    good = saved(tmp_path / "good.jpg")
    predict(detector(), good, tmp_path / "out")
    (tmp_path / name).write_bytes(good.read_bytes()[:-200] if name == "cut.jpg" else b"nothing")
    with pytest.raises(UserError, match=name):
        predict(detector(), [good, tmp_path / name], tmp_path / "out", overwrite=True)
    assert len(lines(tmp_path / "out")) == 1
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["detections.jsonl", "drawn"]


def test_wrong_inputs_and_outputs(run):
    saved("drive/a.png")
    Path("empty").mkdir()
    run("predict", "good", "drive", "--out", "done")
    for words, message in [
        (["nowhere.jpg", "--out", "out"], "does not exist"),
        (["empty", "--out", "out"], "no images or videos"),
        (["drive", "--out", "drive/out"], "only reads"),
        (["drive", "--out", "done"], "--overwrite"),
        (["done/drawn/a.png", "--out", "done", "--overwrite"], "would be replaced"),
    ]:
        result = run("predict", "good", *words)
        assert result.exit_code == 1
        assert message in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    predict(detector(), saved(tmp_path / f"{name}.png"), tmp_path / "out")
    assert lines(tmp_path / "out")[0]["file"] == f"{name}.png"
    video = saved_video(tmp_path / "ride.mp4", [picture()]).rename(tmp_path / f"{name}.mp4")
    with pytest.raises(UserError, match=r"caf\\xe9\.mp4 is not a UTF-8 path"):
        predict(detector(), video, tmp_path / "video")


def test_a_photograph_that_cannot_be_read_is_not_passed_over(tmp_path):
    saved(tmp_path / "phone" / "a.png")
    (tmp_path / "phone" / "b.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(UserError, match=r"b\.HEIC"):
        predict(detector(), tmp_path / "phone", tmp_path / "out")


def test_a_stream_refuses_what_a_call_refuses():
    with pytest.raises(UserError, match="RGB uint8"):
        list(detector().stream([picture(), picture() / 255]))
