import hashlib

import pytest

from godiff_edge.errors import UserError
from godiff_edge.files import (
    Description,
    check_hashes,
    hash_file,
    read_description,
    write_description,
    write_text,
)


class Note(Description):
    format: str = "note"
    version: int = 2
    text: str


def test_a_write_that_runs_out_of_room_keeps_the_old_file_and_names_it(tmp_path):
    resource = pytest.importorskip("resource")
    path = tmp_path / "a.txt"
    write_text(path, "old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as failure:
            write_text(path, "x" * 5000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.filename == str(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_files_are_checked_by_name(tmp_path):
    path, content = tmp_path / "run/weights", bytes(range(256)) * 9000
    path.parent.mkdir()
    path.write_bytes(content)
    hashes = {"weights": hashlib.sha256(content).hexdigest()}
    assert hash_file(path) == hashes["weights"]
    check_hashes(path.parent, hashes)
    for name in ("../run/weights", str(path)):
        with pytest.raises(UserError, match="outside the folder"):
            check_hashes(path.parent, {name: hashes["weights"]})
    for damaged in (content[:-1], content[:-1] + b"x"):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="weights is truncated or was altered"):
            check_hashes(path.parent, hashes)
    path.unlink()
    with pytest.raises(UserError, match="weights is missing"):
        check_hashes(path.parent, hashes)


def test_a_description_reads_back(tmp_path):
    write_description(tmp_path / "note.json", Note(text="é\n夜"))
    assert read_description(tmp_path / "note.json", Note) == Note(text="é\n夜")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "is not a finished note"),
        ('{"format": "note", "version": 2, "te', "is damaged"),
        ("[" * 100_000, "is damaged"),
        ('{"format": "note", "version": 2}', "text: Field required"),
        ('{"format": "bundle", "version": 1}', "'bundle', not 'note'"),
        ('{"format": "note", "version": 3}', "Upgrade"),
    ],
    ids=range(6),
)
def test_a_wrong_description_is_refused(tmp_path, text, message):
    if text:
        write_text(tmp_path / "note.json", text)
    with pytest.raises(UserError, match=rf"note\.json .*{message}"):
        read_description(tmp_path / "note.json", Note)
