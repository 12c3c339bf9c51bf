"""`nodes`, on the CPU, against torchrun's variables for the same layout."""

from support.light_torch import with_light_torch
from support.runs import Finished

LAYOUT = """
    import os, torch.distributed as dist

    NAMES = ("RANK", "GROUP_RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_WORLD_SIZE", "ROLE_RANK")
    EXPECTED = {
        "1": ["0 0 0 4 1 0", "1 0 1 4 1 1", "2 0 2 4 1 2", "3 0 3 4 1 3"],
        "2": ["0 0 0 2 2 0", "1 0 1 2 2 1", "2 1 0 2 2 2", "3 1 1 2 2 3"],
    }

    def test_layout(process_group):
        seen = [None] * 4
        dist.all_gather_object(seen, " ".join(os.environ[name] for name in NAMES))
        assert seen == EXPECTED[os.environ["GROUP_WORLD_SIZE"]]

    def test_takes_local_rank_for_rank(process_group):
        assert int(os.environ["LOCAL_RANK"]) == dist.get_rank()
"""


def test_a_matrix_of_layouts_finds_a_rank_confused_with_its_local_rank(project):
    project.write("suites/s.yaml", "{root: .., launch: ranks, world_size: 4, matrix: {nodes: [1, 2, 3]}}")
    project.write("test_layout.py", LAYOUT)
    project.write(
        "test_import.py",
        """
        import os

        NODE = int(os.environ["GROUP_RANK"])

        def test_read_at_import():
            assert NODE == int(os.environ["RANK"]) // int(os.environ["LOCAL_WORLD_SIZE"])
        """,
    )
    outcomes = Finished(project, "--suite", "s", "--no-confirm", code=1).outcomes()
    assert {
        test: [outcomes[f"{test}@nodes={nodes}"] for nodes in (1, 2, 3)]
        for test in ("test_layout", "test_read_at_import", "test_takes_local_rank_for_rank")
    } == {
        "test_layout": ["passed", "passed", "skipped"],
        "test_read_at_import": ["passed", "passed", "skipped"],
        "test_takes_local_rank_for_rank": ["passed", "failed", "skipped"],
    }


@with_light_torch
def test_the_flag_lays_out_launched_ranks_and_warns_of_others(project):
    project.write(
        "test_x.py", "import pytest\n@pytest.mark.disttest(4)\ndef test_ours(): pass\ndef test_own(): pass"
    )
    done = project.disttest("list", "test_x.py", "--nodes", 3)
    assert "needs a world size that 3 nodes divide; found 4" in done.stdout
    assert "which 1 of these tests lack" in done.stderr
