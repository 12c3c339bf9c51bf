"""The shipped `join` suite."""

from collections import Counter

from disttest.core.ids import split_variant
from disttest.track.read.load import load_run


def test_gloo_passes_at_every_world_size_and_nccl_says_what_it_lacks(project):
    project.disttest("run", "--suite", "join", "--out", "out", env={"CUDA_VISIBLE_DEVICES": "-1"})
    results = load_run(project.path / "out").results
    outcomes = Counter((*dict(split_variant(each.id)[1]).values(), each.outcome) for each in results)
    expected = (("gloo", "passed"), ("nccl", "skipped"))
    assert outcomes == {(backend, size, outcome): 9 for backend, outcome in expected for size in "124"}
    assert all("nccl" in each.reason for each in results if each.outcome == "skipped")
