"""`launch: ranks`: one result from all the ranks that disttest starts."""

import pytest

from support.light_torch import with_light_torch
from support.own_pytest import Pytest
from support.runs import Finished, add_sample, line_of
from support.versions import since_torch

# Each cold rank takes seconds to import torch, so only one case of each kind runs cold.
COLD = "test_as_under_torchrun", "test_all_reduce", "test_fails", "test_crashes", "test_hangs"


def run_sample(project, start, *arguments):
    env = {"TORCH_FR_BUFFER_SIZE": "100"}
    finished = Finished(project, *arguments, "--no-confirm", code=1, hurried=True, env=env)
    assert {attempt.start for result in finished.values() for attempt in result.attempts} == {start}
    return finished


@pytest.fixture(scope="module")
def warm(module_project):
    return run_sample(module_project, "module", add_sample(module_project, "launched"), "-j", 4)


@pytest.fixture(scope="module")
def cold(module_project):
    sample = add_sample(module_project, "launched")
    return run_sample(module_project, "cold", *(f"{sample}::{name}" for name in COLD), "--cold")


@pytest.fixture(params=["warm", "cold"])
def run(request):
    return request.getfixturevalue(request.param)


def test_fixtures_and_own_initialisation_both_work(run):
    assert run["test_as_under_torchrun"].outcome == "passed"
    ranks = run["test_all_reduce"].attempts[0].ranks
    assert [rank.status for rank in ranks] == ["passed"] * 3
    assert all(
        f"hello from {number}" in (run.folder / rank.log).read_text() for number, rank in enumerate(ranks)
    )


def test_the_group_ends_while_gloo_still_holds_a_tensor(warm):
    assert warm["test_leaves_a_collective_unawaited"].outcome == "passed"


def test_ranks_do_not_share_a_position_in_a_file(warm):
    assert warm["test_reads_a_file_that_the_import_opened"].outcome == "passed"


def test_an_expected_failure_excuses_the_broken_connections_of_its_peers(warm):
    assert warm["test_expected_failure_on_one_rank"].outcome == "xfailed"


def test_a_hang_names_the_rank_that_skipped(warm):
    assert warm["test_skips_while_peer_waits"].failure.message.endswith("; rank 1 had skipped: only here")


def test_a_requirement_in_a_mark_costs_no_process(warm):
    result = warm["test_needs_gpus"]
    assert (result.outcome, result.skip_source, result.attempts) == ("skipped", "requirement", ())


def test_the_first_failure_leads_and_not_the_broken_connection(run):
    failure = run["test_fails"].failure
    assert failure.message == "rank 1: AssertionError: the real cause"
    assert failure.details.startswith("rank 1 failed")


def test_peers_of_a_failed_rank_are_stopped(warm):
    failure = warm["test_fails_while_peer_sleeps"].failure
    assert [(rank.name, rank.status) for rank in failure.ranks] == [
        ("rank 0", "stopped"),
        ("rank 1", "failed"),
    ]
    assert failure.kind == "assertion"
    assert "timed out" not in failure.details


def test_a_failure_outranks_a_skip_and_a_skip_a_pass(warm):
    assert warm["test_one_skips"].reason == "no second device (rank 0 passed; rank 1 skipped)"
    assert "Ranks: rank 0 skipped; rank 1 failed." in warm["test_skip_and_failure"].failure.details


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("test_leaves", "rank 1 exited with code 0 in the test's body"),
        ("test_killed", "rank 1 was killed by SIGKILL in the test's body"),
        (
            "test_crashes",
            f"rank 1 was killed by SIGSEGV in the test's body at {line_of('launched', 'string_at')}",
        ),
    ],
)
def test_a_rank_that_does_not_finish_fails_the_test(warm, name, message):
    assert (warm[name].failure.kind, warm[name].failure.message) == ("crash", message)


def test_the_crash_of_a_cold_rank_is_found_too(cold):
    assert cold["test_crashes"].failure.message.startswith("rank 1 was killed by SIGSEGV in the test's body")


def test_a_hang_leads_with_the_odd_rank_out(run):
    assert run["test_hangs"].failure.message == (
        f"timed out after 999 s in body: rank 1 is at {line_of('launched', 'Holds the GIL')}; "
        f"ranks 0, 2 wait in all_reduce at {line_of('launched', 'Waits for rank 1')}"
    )
    assert "warning: slow: test_launched.py::test_hangs has run for" in run.stderr


def test_a_stopped_rank_gives_its_stack(warm):
    message = warm["test_stopped"].failure.message
    assert f"rank 1 is at {line_of('launched', 'SIGSTOP')}" in message
    assert "rank 1 had been stopped by a signal" in message


@since_torch(2, 8, lacks="flight recorder for gloo")
def test_the_flight_recorder_names_a_mismatch(warm):
    expected = (
        "mismatched collectives: rank 0 called #1 gloo:all_reduce [[4]], but rank 1 called #1 gloo:broadcast"
    )
    assert expected in warm["test_mismatch"].failure.message


def test_a_hang_names_members_and_peers_by_their_global_ranks(warm):
    assert set(warm["test_peers"].failure.message.split("; ")[3:]) == {
        "rank 2 is missing from all_reduce in group tp (ranks 1, 2)",
        "rank 2 waits to send to rank 1 with tag 7 in group 1 (ranks 1, 2)",
        "rank 0 waits to receive from any rank",
        "the waits form a cycle: 1 -> 2 -> 1",
    }


def test_exit_has_a_deadline(warm):
    failure = warm["test_hangs_at_exit"].failure
    assert failure.kind == "timeout"
    assert " s in exit: rank 1 " in failure.message


def test_a_context_on_the_device_of_another_rank_fails_under_strict_devices(warm):
    assert [rank.devices for rank in warm["test_contexts[False]"].attempts[0].ranks] == [(0,), (1,)]
    assert warm["test_contexts[False]"].outcome == "passed"
    assert warm["test_contexts[True]"].failure.message.startswith("rank 1 opened a context on device 0")


FOR_TORCHRUN = {
    "fixture/conftest.py": """
        import pytest, torch.distributed as dist

        @pytest.fixture(scope="session", autouse=True)
        def group():
            dist.init_process_group("gloo")
            yield
            dist.destroy_process_group()
        """,
    "fixture/test_kept.py": """
        import os, pytest, torch.distributed as dist

        @pytest.mark.parametrize("step", range(5))
        def test_kept(step):
            print("pid", os.getpid())
            assert (step, dist.get_rank()) != (2, 1)
            dist.barrier()
        """,
    "test_at_import.py": """
        import os, torch.distributed as dist

        RANK = int(os.environ["RANK"])
        dist.init_process_group("gloo")

        def test_at_import():
            seen = [None, None]
            dist.all_gather_object(seen, RANK)
            assert seen == [0, 1]
        """,
    "test_each.py": """
        import os, time, pytest, torch.distributed as dist

        @pytest.mark.parametrize("step", range(4))
        def test_own_group(step):
            # An earlier group's keys would now mislead.
            time.sleep(0.2 * (step % 2 == int(os.environ["RANK"])))
            dist.init_process_group("gloo")
            dist.barrier()
            dist.destroy_process_group()
        """,
}


def test_a_suite_written_for_torchrun_runs_unchanged_and_may_keep_its_ranks(project):
    for name, text in FOR_TORCHRUN.items():
        project.write(f"tests/{name}", text)
    project.write(
        "suites/all.yaml", "{root: ../tests, tests: [.], launch: ranks, world_size: 2, isolation: file}"
    )
    run = Finished(project, "--suite", "all", "--no-confirm", code=1)
    assert [name for name, outcome in run.outcomes().items() if outcome != "passed"] == ["test_kept[2]"]
    assert len(run) == 10
    assert run["test_at_import"].attempts[0].start_reason == "its import initialised a process group"
    logs = [run.folder / run[f"test_kept[{step}]"].attempts[0].ranks[0].log for step in range(5)]
    pids = [log.read_text().split("pid ")[1].split()[0] for log in logs]
    assert pids[0] == pids[1] == pids[2] != pids[3] == pids[4]


@with_light_torch
def test_what_only_one_rank_meets_at_import_is_not_lost(project):
    rank = "import os, pytest\nRANK = dict(os.environ)['RANK']\n"
    project.write("test_import.py", rank + "assert RANK == '0'\npytest.skip('no', allow_module_level=True)")
    project.write("test_list.py", rank + "def test_both(): pass\nif RANK == '1':\n def test_one(): pass")
    run = Finished(project, ".", "--world-size", 2, "--no-confirm", "--", "--junitxml=j.xml", code=1)
    assert 'name="test_one"' in (project.path / "j.xml").read_text()
    assert run.outcomes() == {"test_import.py": "failed", "test_both": "passed", "test_one": "failed"}


def test_a_pytest_that_is_a_rank_runs_the_marked_tests_of_its_size(project):
    project.write(
        "test_plain.py",
        """
        import pytest

        @pytest.mark.disttest(world_size=3)
        def test_three(rank, world_size):
            assert (rank, world_size) == (2, 3)

        @pytest.mark.disttest(world_size=2)
        def test_pair(rank):
            raise AssertionError

        @pytest.mark.disttest(world_size=1)
        def test_alone(process_group, rank):
            assert (process_group.size(), rank) == (1, 0)
        """,
    )
    as_rank = Pytest(project, "--strict-markers", env={"RANK": "2", "WORLD_SIZE": "3"})
    assert as_rank == {"test_three": "passed", "test_pair": "skipped", "test_alone": "skipped"}
    assert as_rank.messages["test_pair"] == "its mark asks for another number of ranks than 3"
    assert Pytest(project, "-k", "alone") == {"test_alone": "passed"}


@with_light_torch
def test_tests_get_devices_of_their_own_on_an_assumed_machine(project):
    project.write(
        "test_masks.py",
        """
        import os, pathlib, time, pytest

        @pytest.mark.parametrize("number", range(4))
        def test_pair(number):
            pathlib.Path(f"mask-{os.environ['CUDA_VISIBLE_DEVICES']}").touch()
            while len(list(pathlib.Path().glob("mask-*"))) < 4:  # All four run at once.
                time.sleep(0.05)
        """,
    )
    project.write("suites/masks.yaml", "{root: .., tests: [test_masks.py], gpus: 2, timeout: 60}")
    inherited = {"CUDA_VISIBLE_DEVICES": "7,6,5,4,3,2,1,0"}
    run = Finished(project, "--suite", "masks", "--machine", "h100x8", "-j", 4, env=inherited)
    assert sorted(result.attempts[0].devices for result in run.values()) == [
        ("1", "0"),
        ("3", "2"),
        ("5", "4"),
        ("7", "6"),
    ]
    assert "assumed from h100x8, not detected" in run.stdout
