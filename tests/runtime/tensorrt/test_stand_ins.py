"""The stand-ins are worth something only while they offer no more than the real modules."""

import inspect
import json
import re
from enum import Enum
from pathlib import Path

import pytest

API_LISTS = Path(__file__).parents[4] / "shared" / "tensorrt-api"


def public(thing):
    names = thing.__members__ if inspect.isclass(thing) and issubclass(thing, Enum) else vars(thing)
    return {name for name in names if not name.startswith("_")}


@pytest.mark.parametrize("release", ["8.6", "10.3", "11.4"])
def test_tensorrt_names_and_signatures_are_real(release, stand_in):
    if not API_LISTS.is_dir():
        pytest.skip("the lists of TensorRT's names (../shared/tensorrt-api) are not here")
    real = json.loads((API_LISTS / f"{release}.json").read_text())
    stand_in(real["version"])
    import tensorrt as fake

    assert public(fake) <= set(real["module"])
    for kind in public(fake) & real["classes"].keys():
        assert public(getattr(fake, kind)) <= set(real["classes"][kind]), kind
    for flag in fake.NetworkDefinitionCreationFlag:
        assert flag.value == real["network_flag_values"][flag.name]
    for path, overloads in real["signatures"].items():
        kind, name = path.split(".")
        if method := getattr(getattr(fake, kind), name, None):
            ours = list(inspect.signature(method).parameters)
            assert ours == re.findall(r"(\w+): ", overloads[0])[: len(ours)], path


def test_cuda_names_and_signatures_are_real(driver):
    real = pytest.importorskip("cuda.bindings.driver")
    for name in public(driver.module()):
        ours, theirs = getattr(driver, name), getattr(real, name)
        if name.startswith("CU"):
            assert all(member.value == getattr(theirs, member.name).value for member in ours), name
        else:
            arguments = re.search(r"\((.*)\)", theirs.__doc__.splitlines()[0])[1]
            assert len(inspect.signature(ours).parameters) == len(re.findall(r"[^,]+", arguments)), name
