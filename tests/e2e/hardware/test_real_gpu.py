"""What only a real GPU can show, mostly of virtual ones. These skip elsewhere."""

import shutil

import pytest

from support.runs import Finished, add_sample

pytestmark = pytest.mark.skipif(shutil.which("nvidia-smi") is None, reason="needs an NVIDIA GPU")

PLANTED = {
    "test_planted_rank_for_local_rank": "invalid device ordinal",
    "test_planted_mixed_devices": "cuda:1 and cuda:2",
    "test_planted_missing_wait": "read before it was written",
    "test_planted_skipped_collective": "rank 1 is missing from all_reduce #2 in the default group",
    "test_planted_stray_context": "rank 1 opened a context on device 0",
    "test_planted_context_before_set_device": "rank 1 opened a context on device 0",
}


@pytest.fixture(scope="module")
def run(module_project):
    sample = add_sample(module_project, "virtual")
    return Finished(module_project, sample, "--virtual-gpus", 4, "-j", 4, "--no-confirm", code=1)


def test_sound_tests_pass(run):
    assert {name for name, outcome in run.outcomes().items() if outcome != "passed"} == set(PLANTED)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_bug_fails_with_its_cause(run, name):
    assert PLANTED[name] in run[name].failure.message


def test_two_ranks_on_one_device_fail_and_other_layouts_pass(project):
    sample = add_sample(project, "virtual_ranks")
    run = Finished(project, sample, "--virtual-gpus", 4, "--no-confirm", code=1)
    planted = [name for name in run if "planted" in name]
    assert {name for name, outcome in run.outcomes().items() if outcome != "passed"} == set(planted)
    assert [name for name in planted if "Duplicate GPU detected" not in run[name].failure.message] == []


@pytest.mark.parametrize("mask", ["0", ""])
def test_the_harness_starts_warm_with_the_gpu_in_sight_or_hidden(project, mask):
    name = "TensorPipeRpcTest::test_add_with_id"
    test = f"distributed/rpc/test_tensorpipe_agent.py::{name}"
    run = Finished(project, "--suite", "rpc", test, env={"CUDA_VISIBLE_DEVICES": mask})
    assert [(each.outcome, each.warm) for each in run[name].attempts] == [("passed", True)]


CAPTURES = """
    import time, torch, torch.distributed as dist

    def test_graph(rank, process_group):
        total = torch.ones(1, device=f"cuda:{rank}")
        for _ in range(3):
            dist.all_reduce(total)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                total.mul_(0.5)
                time.sleep(2)
            graph.replay()
        assert total.item() == 1
"""


def test_looking_into_a_live_run_leaves_a_graphs_capture_alone(project):
    project.write("test_graph.py", CAPTURES)
    project.write(
        "suites/own.yaml", "{root: .., tests: [test_graph.py], launch: ranks, world_size: 2, backend: nccl}"
    )
    run, seen = project.start("run", "--suite", "own", "--virtual-gpus", 2, "--no-confirm"), ""
    while run.poll() is None:
        seen += project.start("stacks").communicate()[0]
    assert run.returncode == 0, run.communicate()
    assert "ranks 0, 1 are at test_graph.py:9" in seen
