import errno
import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from godiff_edge.errors import UserError
from godiff_edge.outputs import output_folder, workspace_of

ENTRIES = ["images", "weights", "run.json"]


def fill(workspace, text):
    (workspace / "images").mkdir(exist_ok=True)
    for name in ("images/a", "weights", "run.json"):
        (workspace / name).write_text(text)


def write(out, text, **options):
    with output_folder(out, ENTRIES, **options) as workspace:
        fill(workspace, text)


def result(out):
    return {path.relative_to(out).as_posix(): path.read_text() for path in out.rglob("*") if path.is_file()}


def whole(text):
    return {"images/a": text, "weights": text, "run.json": text}


def test_a_result_is_replaced_only_when_asked_and_other_files_never(tmp_path):
    write(tmp_path, "old")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UserError, match="--overwrite"):
        write(tmp_path, "new")
    assert result(tmp_path) == whole("old") | {"notes": "mine"}
    write(tmp_path, "new", overwrite=True)
    assert result(tmp_path) == whole("new") | {"notes": "mine"}


def test_a_users_file_with_an_entrys_name_is_safe_from_overwrite(tmp_path):
    (tmp_path / "weights").write_text("mine")
    with pytest.raises(UserError, match="in the way"):
        write(tmp_path, "new", overwrite=True)
    with pytest.raises(UserError, match="is a file"):
        write(tmp_path / "weights", "new", overwrite=True)
    assert result(tmp_path) == {"weights": "mine"}


def test_inputs_are_neither_written_into_nor_replaced(tmp_path):
    write(tmp_path / "set", "old")
    (tmp_path / "link").symlink_to(tmp_path / "set")
    with pytest.raises(UserError, match="only reads"):
        write(tmp_path / "link/out", "new", inputs=[tmp_path / "set"])
    with pytest.raises(UserError, match="would replace"):
        write(tmp_path / "set", "new", inputs=[tmp_path / "set/images"], overwrite=True)
    assert result(tmp_path / "set") == whole("old")


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_leaves_things_as_they_were(tmp_path, fault):
    write(tmp_path / "old", "old")
    for name in ("old", "fresh"):
        with pytest.raises(type(fault)), output_folder(tmp_path / name, ENTRIES, overwrite=True) as workspace:
            fill(workspace, "new")
            raise fault
    assert result(tmp_path / "old") == whole("old")
    assert not (tmp_path / "fresh").exists()


def test_only_the_same_job_finds_its_unfinished_work(tmp_path):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, ENTRIES, job="a") as workspace:
        (workspace / "step").write_text("7")
        raise KeyboardInterrupt
    with pytest.raises(UserError, match="unfinished work"):
        write(tmp_path, "new", job="b")
    with output_folder(tmp_path, ENTRIES, job="a") as workspace:
        fill(workspace, (workspace / "step").read_text())
    assert result(tmp_path) == whole("7")


def test_one_writer_at_a_time_and_a_kill_frees_the_folder(tmp_path):
    write(tmp_path, "old")
    script = f"""
import sys
from pathlib import Path
from godiff_edge.outputs import output_folder
with output_folder(Path(sys.argv[1]), {ENTRIES}, overwrite=True) as workspace:
    (workspace / "weights").write_text("half")
    print(flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as other:
        other.stdout.readline()
        for _ in range(2):  # A refused command must not take the lock away with it.
            with pytest.raises(UserError, match="Another command"):
                write(tmp_path, "new", overwrite=True)
        other.kill()
    assert whole("old").items() <= result(tmp_path).items()
    write(tmp_path, "new", overwrite=True)
    assert result(tmp_path) == whole("new")


def test_a_stop_at_any_step_of_publishing_loses_nothing(tmp_path, monkeypatch):
    rename = Path.rename
    for stop_at in itertools.count():
        out, killed, steps = tmp_path / f"out{stop_at}", tmp_path / f"killed{stop_at}", itertools.count()
        write(out, "old")

        def stop(source, target, out=out, killed=killed, steps=steps, stop_at=stop_at):
            rename(source, target)
            if next(steps) == stop_at:
                shutil.copytree(out, killed)  # The folder as a kill would leave it.
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", stop)
            try:
                write(out, "new", overwrite=True, job="a")
                break
            except KeyboardInterrupt:
                assert result(out) == whole("new")
        if (killed / "run.json").exists():
            assert whole("new").items() <= result(killed).items()
        with pytest.raises(UserError, match="already holds a result"):
            write(killed, "third")
        assert result(killed) == whole("new") and not workspace_of(killed).exists()
    assert stop_at > len(ENTRIES)
