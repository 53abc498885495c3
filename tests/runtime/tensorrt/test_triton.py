import pytest

from godiff_edge.export.handoff import write_handoff
from godiff_edge.runtime.bundle import read_bundle


@pytest.mark.parametrize("batch", [1, 2])
def test_triton_is_asked_for_a_cuda_graph_only_where_it_can_capture_one(bundle, batch):
    write_handoff(bundle, read_bundle(bundle).model_copy(update={"batch": batch}))
    last_line = (bundle / "config.pbtxt").read_text().splitlines()[-1]
    assert last_line.startswith("optimization" if batch == 1 else "instance_group")
