from functools import cache

import pytest

from godiff_edge.export.profile import Profile
from godiff_edge.settings import load_settings


@pytest.fixture(scope="session")
def export_to(tmp_path_factory):
    """Exports a run to a shipped target, and returns the bundle's folder."""
    pytest.importorskip("torch")
    from godiff_edge.export.export import export

    def export_to(run, target, *overrides, data=None, out=None):
        out = out or tmp_path_factory.mktemp(target)
        export(run, load_settings(Profile, "target", target, overrides), out, data=data, target=target)
        return out

    return export_to


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """Stores a tiny detector of a family as a run."""
    pytest.importorskip("torch")
    from godiff_edge.data.images import write_image
    from godiff_edge.models.run import FRAMES_FOLDER, RunInfo, save_run
    from tests.tiny_models import CLASSES, tiny_batch, tiny_detector, tiny_spec

    @cache
    def tiny_run(family, steps=12, frames=4, **changes):
        folder = tmp_path_factory.mktemp(family)
        (folder / FRAMES_FOLDER).mkdir()
        for index, image in enumerate(tiny_batch(99, 4)[0][:frames]):
            write_image(folder / FRAMES_FOLDER / f"{index}.jpg", image.numpy())
        info = RunInfo(model=tiny_spec(family, **changes), classes=CLASSES)
        save_run(folder, tiny_detector(family, steps, **changes), info)
        return folder

    return tiny_run


@pytest.fixture(scope="session")
def val_scenes(scenes_root):
    from godiff_edge.data.discover import open_dataset

    return open_dataset(scenes_root / "daytime-sunny" / "val", "val")


@pytest.fixture(scope="session")
def fp32_bundle(export_to, edge_run):
    return export_to(edge_run, "cpu-fp32")


@pytest.fixture(scope="session")
def int8_bundle(export_to, edge_run, val_scenes):
    return export_to(edge_run, "cpu-int8", data=val_scenes)
