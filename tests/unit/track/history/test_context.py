"""Which area a test is in."""

from disttest.track.history.context import areas_of
from disttest.track.table import Scope


def test_areas_are_pytorchs_or_else_where_paths_differ():
    expected = {
        "test/distributed/_composable/fsdp/test_fully_shard_dtensor.py": "FSDP",
        "test/distributed/checkpoint/test_fsdp_model_state.py": "Checkpoint",
        "test/distributed/_tensor/test_api.py": "DTensor",
        "test/distributed/tensor/parallel/test_tp_style.py": "Tensor parallel",
        "test/distributed/test_c10d_gloo.py": "c10d",
        "test/grpcio/test_tensor.py": "grpcio",
        "test/test_nn.py": "nn",
    }
    assert areas_of([Scope(file, ()) for file in expected]) == list(expected.values())
