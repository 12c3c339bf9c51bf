"""Tests under PyTorch's own harnesses: no false pass, the real reasons, and hangs that explain themselves."""

import pytest

from support.runs import Finished, add_sample, line_of
from support.versions import TORCH, since_torch

# A cold process takes seconds to import the harness, so only one case of each kind runs cold.
COLD = "test_killed or test_skips or test_hangs or NoRanks"
keeps_ranks = since_torch(2, 8, lacks="harness that keeps its ranks")
lenient = since_torch(2, 8, lacks="harness in which ranks may end differently")

LINGERING = """
    import os, pathlib, signal, time
    from torch.testing._internal.common_distributed import MultiProcessTestCase

    def wait_for(name):
        while not os.path.exists(name):
            time.sleep(0.01)

    class Lingering(MultiProcessTestCase):
        world_size = 2

        def setUp(self):
            super().setUp()
            self._spawn_processes()

        def test_fails(self):
            if self.rank == 0:
                wait_for("ready")
                self.fail("planted")
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            pathlib.Path("ready").touch()
            wait_for("next")
            os.kill(os.getpid(), signal.SIGKILL)

    def test_next():
        pathlib.Path("next").touch()
        time.sleep(0.5)
"""


@pytest.fixture(scope="module")
def runs(module_project):
    module_project.write("test_lingering.py", LINGERING)
    module_project.write(
        "suites/harness.yaml",
        f"""
        root: ..
        tests: [{add_sample(module_project, "harness")}, test_lingering.py]
        import_timeout: 300
        env: {{TORCH_FR_BUFFER_SIZE: "100"}}
        overrides:
          - {{tests: ["*::test_killed_but_allowed"], check_rank_exits: false}}
          - {{tests: ["*::test_hangs", "*::Stuck"], timeout: 999}}
        """,
    )
    finished = {}

    def run(start):
        if start not in finished:
            chosen = ("--cold", "-k", f"({COLD}) and not purpose and not allowed") if start == "cold" else ()
            finished[start] = Finished(
                module_project, "--suite", "harness", "--no-confirm", *chosen, code=1, hurried=True
            )
        return finished[start]

    return run


@pytest.fixture
def warm(runs):
    return runs("module")


@pytest.fixture(params=["module", "cold"])
def run(request, runs):
    finished = runs(request.param)
    starts = {attempt.start for result in finished.values() for attempt in result.attempts}
    assert starts == ({"cold"} if request.param == "cold" else {"libraries", "module"})
    return finished


def test_a_killed_rank_fails_the_test(run):
    failure = run["Ranks::test_killed"].failure
    assert failure.kind == "crash"
    assert "rank 1 was killed by SIGKILL" in failure.message


def test_a_rank_that_leaves_in_mid_test_has_not_passed(warm):
    assert "rank 1 exited with code 0 in mid-test" in warm["Ranks::test_leaves"].failure.message


def test_world_size_0_fails(run):
    assert "started no ranks" in run["NoRanks::test_never_runs"].failure.message


def test_a_skip_has_the_reason_that_the_rank_gave(run):
    result = run["Ranks::test_skips"]
    assert (result.outcome, result.reason, result.skip_source) == ("skipped", "needs peer access", "test")


@lenient
def test_a_skip_on_one_rank_outranks_a_pass(warm):
    result = warm["Ranks::test_one_skips"]
    assert (result.outcome, result.reason) == ("skipped", "no second device (rank 0 passed; rank 1 skipped)")


@pytest.mark.parametrize(
    "name",
    [
        "passes",
        "killed_on_purpose",
        *(pytest.param(name, marks=lenient) for name in ("special_code", "killed_but_allowed")),
    ],
)
def test_deaths_on_purpose_stay_green(warm, name):
    assert warm[f"Ranks::test_{name}"].outcome == "passed"


def test_output_is_kept_for_each_rank(warm):
    logs = {rank.name: rank.log for rank in warm["Ranks::test_passes"].attempts[0].ranks}
    for rank in (0, 1):
        output = (warm.folder / logs[f"rank {rank}"]).read_text()
        assert f"hello from {rank}" in output
        assert f"hello from {1 - rank}" not in output


def test_the_rank_that_failed_first_leads(warm):
    failure = warm["Ranks::test_fails"].failure
    assert (failure.kind, failure.message) == ("assertion", "rank 1: AssertionError: the real cause")
    assert "rerun: disttest run --suite harness test_harness.py::Ranks::test_fails\n" in warm.stdout


def test_a_crash_has_its_signal_and_stack(warm):
    failure = warm["Ranks::test_crashes"].failure
    assert failure.message == f"rank 1 was killed by SIGSEGV at {line_of('harness', 'string_at')}"
    assert "in test_crashes" in failure.details


def test_a_hang_shows_each_rank_even_in_native_code(run):
    failure = run["Ranks::test_hangs"].failure
    assert failure.kind == "timeout"
    assert failure.message == (
        f"timed out after 999 s in body: rank 1 is at {line_of('harness', 'Holds the GIL')}; "
        f"rank 0 waits in all_reduce at {line_of('harness', 'Waits for rank 1')}"
    )
    assert ("gloo:all_reduce" in failure.details) == (TORCH >= (2, 8))


def test_a_time_out_of_the_harness_is_explained_too(warm):
    failure = warm["Ranks::test_harness_timeout"].failure
    assert failure.kind == "timeout"
    assert failure.message.startswith("PyTorch's harness timed out")
    assert f"rank 1 is at {line_of('harness', 'time.sleep')}" in failure.message


@keeps_ranks
def test_a_continuous_class_keeps_its_ranks(warm):
    def pids(name):
        ranks = warm[f"Continuous::{name}"].attempts[0].ranks[1:]
        return [(warm.folder / rank.log).read_text().split("pid")[-1] for rank in ranks]

    assert len(set(pids("test_a_first"))) == 2
    assert pids("test_a_first") == pids("test_b_second")


@keeps_ranks
def test_a_continuous_class_hides_no_failure_and_goes_on_after_it(warm):
    assert "hidden by the skip" in warm["Continuous::test_c_skip_hides_failure"].failure.message
    assert warm["Continuous::test_d_after_failure"].outcome == "passed"


@keeps_ranks
def test_a_dead_rank_of_a_continuous_class_is_named(warm):
    assert warm["Continuous::test_e_dies"].failure.message == "rank 0 was killed by SIGKILL"


@keeps_ranks
def test_a_skip_does_not_shift_the_answers_of_a_continuous_class(warm):
    assert warm["Continuous::test_a_skip_between"].reason == "on all ranks"
    assert warm["Continuous::test_b_second"].outcome == "passed"


@keeps_ranks
def test_a_rank_that_hangs_in_the_teardown_of_its_class_is_named(warm):
    assert " s in teardown: rank 1 " in warm["Stuck::test_rank_cannot_leave"].failure.message


def test_a_rank_that_is_slow_to_die_does_not_fail_the_next_test(warm):
    assert "planted" in warm["Lingering::test_fails"].failure.message
    assert warm["test_next"].outcome == "passed"
