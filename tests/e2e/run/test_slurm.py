"""`run --executor slurm` on a real two-node cluster."""

import signal

import pytest

from disttest.report.journal import read_journal
from support.light_torch import light_torch
from support.project import Project
from support.slurm_cluster import running_cluster, wait_for, why_unavailable

pytestmark = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable())

RUN = ("run", "--executor", "slurm", "--out", "out")

# The third test to start waits for as long as the file `hold` exists, and says in which job.
GATED = """
    import os, pathlib, time
    import pytest

    here = pathlib.Path(__file__).parent

    @pytest.mark.parametrize("number", range(8))
    def test_gated(number):
        with open(here / "starts", "a") as file:
            print(number, file=file)
        if (here / "hold").exists() and len((here / "starts").read_text().split()) >= 3:
            job = os.environ["SLURM_ARRAY_JOB_ID"] + "_" + os.environ["SLURM_ARRAY_TASK_ID"]
            (here / "held").write_text(job)
            while (here / "hold").exists():
                time.sleep(0.05)
"""
GATED_IDS = [f"test_gated.py::test_gated[{number}]" for number in range(8)]


@pytest.fixture(scope="module")
def running():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    yield running
    running.clear()


@pytest.fixture
def env(project, cluster):
    project.write("test_gated.py", GATED)
    return {**cluster.env, **light_torch(project)}


@pytest.fixture
def gated(project, env):
    """Start two shards on one node, and return the process and the job once that is held in a test."""
    processes = []

    def start(*more):
        project.write("hold", "")
        flags = ("--shards", 2, "--partition", "one", "--junit", "all.xml", *more)
        process = project.start(*RUN, *flags, "test_gated.py", env=env)
        processes.append(process)
        held = project.path / "held"
        wait_for(lambda: process.poll() is not None or (held.exists() and held.read_text()), "the third test")
        assert process.poll() is None, process.communicate()
        return process, held.read_text()

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def results(project):
    return {result.id: result for result in read_journal(project.path / "out").run().results}


def outcomes(project):
    return {test_id: result.outcome for test_id, result in results(project).items()}


def finish(process, code):
    stdout, stderr = process.communicate(timeout=120)
    assert process.returncode == code, stdout + stderr
    return stderr


def test_shards_become_one_report_and_text_stays_text(tmp_path, cluster):
    project = Project(tmp_path / "it's 100%j $HOME {x}")
    name = "$(touch oops) `touch oops`; 'a' \"b\" %j {c}"
    project.write("suites/s.yaml", "root: ..\ntests: [test_x.py]")
    project.write("skiplists/l.yaml", "entries: [{reason: listed, tests: ['test_x.py::test_listed']}]")
    project.write(
        "configs/disttest.yaml", "executor: slurm\nslurm: {shards: 2, partition: one, time: 1:30:00}"
    )
    project.write(
        "test_x.py",
        f"""
        import os
        import pytest

        assert os.environ["SLURM_JOB_PARTITION"] == "main", "imported on the login node"

        @pytest.mark.parametrize("name", [{name!r}, "unselected"])
        def test_name(name): pass
        def test_listed(): assert False
        def test_fails(): print("from the node"); assert False
        """,
    )
    ids = [f"test_x.py::{test}" for test in (f"test_name[{name}]", "test_listed", "test_fails")]
    flags = ("--suite", "s", "--out", "out", "--junit", "all.xml", "--partition", "main", "--no-confirm")
    project.write("pytest.ini", "[pytest]\naddopts = --junitxml=pytests.xml")
    # A user's own filter for squeue must not hide our jobs from us.
    project.disttest("run", *flags, *ids, env={**cluster.env, "SQUEUE_PARTITION": "closed"}, code=1)

    expected = dict(zip(ids, ["passed", "skipped", "failed"], strict=True))
    assert {
        test["id"]: test["outcome"] for test in project.json("report", "all.xml", code=1)["tests"]
    } == expected
    assert (project.path / "pytests.xml").read_text() == (project.path / "all.xml").read_text()
    assert not list(tmp_path.rglob("oops"))
    assert read_journal(project.path / "out").info.machine.torch
    assert (
        "from the node" in (project.path / "out" / results(project)[ids[2]].failure.ranks[0].log).read_text()
    )
    jobs = cluster.call("squeue", "--noheader", "--array", "--states=all", "--format=%l %N")
    assert sorted(jobs.splitlines()) == ["1:30:00 node1", "1:30:00 node2"]


@pytest.mark.parametrize("how", ["cancelled", "killed"])
def test_a_job_that_is_cut_short_resumes_where_it_stopped(project, cluster, gated, how):
    process, job = gated()
    wait_for(lambda: list(outcomes(project).values()).count("passed") == 2, "live results")
    if how == "killed":
        cluster.kill(job)
    else:
        cluster.call("scancel", job)
    wait_for(lambda: job not in cluster.jobs("--states=running,completing"), "the job to end")
    (project.path / "hold").unlink()

    assert "will resume" in finish(process, 0)
    assert outcomes(project) == dict.fromkeys(GATED_IDS, "passed")
    starts = (project.path / "starts").read_text().split()
    assert sorted(starts) == sorted([*"01234567", starts[2]])


def test_ctrl_c_cancels_our_jobs_and_no_others(project, cluster, env, gated):
    other = cluster.call(
        "sbatch", "--parsable", "-p", "closed", "-J", "disttest", "-o", "/dev/null", "--wrap=true"
    )
    process, _ = gated()
    process.send_signal(signal.SIGINT)
    finish(process, 130)
    wait_for(lambda: cluster.jobs() == [other], "our jobs to go")
    assert sorted(outcomes(project).values()) == ["not_run"] * 6 + ["passed"] * 2
    assert (project.path / "all.xml").read_text().count("<error") == 6

    (project.path / "hold").unlink()
    project.disttest("run", "--resume", "out", "--partition", "main", "--timeout", "77", env=env)
    assert [read_journal(project.path / f"out/shards/{n}").spec["timeout"] for n in (1, 2)] == [77, 77]
    assert outcomes(project) == dict.fromkeys(GATED_IDS, "passed")
    assert len((project.path / "starts").read_text().split()) == 9
    assert "<error" not in (project.path / "all.xml").read_text()


def test_jobs_outlive_a_killed_login_process_and_resume_follows_them(project, cluster, env, gated):
    process, _ = gated()
    process.kill()
    process.wait()
    project.disttest("report", "out", code=1)
    assert "--resume" in project.disttest(*RUN, "test_gated.py", env=env, code=3).stderr

    resumed = project.start("run", "--resume", "out", env=env)
    assert any("following job" in line for line in resumed.stderr)
    (project.path / "hold").unlink()
    assert "submitted" not in finish(resumed, 0)
    assert outcomes(project) == dict.fromkeys(GATED_IDS, "passed")
    assert len((project.path / "starts").read_text().split()) == 8


def test_the_tests_of_a_job_that_never_starts_are_not_run(project, cluster, gated):
    process, _ = gated()
    (waiting,) = cluster.jobs("--states=pending")
    cluster.call("scancel", waiting)
    (project.path / "hold").unlink()
    finish(process, 1)
    assert sorted(outcomes(project)) == GATED_IDS
    reasons = [result.reason for result in results(project).values() if result.outcome != "passed"]
    assert len(reasons) == 4
    assert all(reason.startswith(f"Slurm job {waiting} did not start: ") for reason in reasons)


def test_a_job_waits_while_another_of_its_partitions_may_start_it(project, cluster, env):
    # Behind another waiting job, Slurm gives the reason of the partition that it cannot use.
    cluster.call("sbatch", "--partition=one", "--array=1-2", "--output=/dev/null", "--wrap=sleep 60")
    ahead = cluster.jobs()
    flags = ("--shards", 1, "--partition", "one,brief", "--time", 5)
    with project.start(*RUN, *flags, GATED_IDS[0], env=env) as process:
        assert any("PartitionTimeLimit" in line for line in process.stderr)
        cluster.call("scancel", *ahead)
        finish(process, 0)
    assert outcomes(project) == {GATED_IDS[0]: "passed"}


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--partition", "brief", "--time", 5), "did not start: PENDING (PartitionTimeLimit)"),
        (
            ("--partition", "closed", "--queue-timeout", 1),
            "did not start within 1 s: PENDING (PartitionDown)",
        ),
    ],
)
def test_where_no_job_starts_the_shards_stand_for_their_tests(project, cluster, env, flags, reason):
    project.disttest(*RUN, "--shards", 2, *flags, "test_gated.py", env=env, code=1)
    assert outcomes(project) == {"shard 1/2": "not_run", "shard 2/2": "not_run"}
    assert results(project)["shard 1/2"].reason.endswith(reason)
    assert cluster.jobs() == []


def test_a_job_that_is_requeued_and_held_is_given_up_in_time(project, cluster, gated):
    process, job = gated("--shards", 1, "--queue-timeout", 6)
    cluster.call("scontrol", "requeuehold", "State=SpecialExit", job)
    assert "within 6 s: SPECIAL_EXIT" in finish(process, 1)
    assert sorted(outcomes(project).values()) == ["not_run"] * 6 + ["passed"] * 2


def test_shards_that_collect_different_tests_fail_the_run(project, env):
    project.write(
        "test_varies.py",
        """
        import os, pytest

        @pytest.mark.parametrize("number", range(int(os.environ["SLURM_ARRAY_TASK_ID"])))
        def test_varies(number): pass
        """,
    )
    project.disttest(*RUN, "--shards", 2, "test_varies.py", env=env, code=1)
    assert "different plans" in results(project)["shards"].reason


def test_more_shards_than_tests_at_a_site_that_exports_nothing(project, env):
    # The stand-in for torch comes by a variable, which a site's default must not keep from the jobs.
    project.disttest(*RUN, "--shards", 2, GATED_IDS[0], env={**env, "SBATCH_EXPORT": "NONE"})
    assert read_journal(project.path / "out").info.machine.torch == "2.13.0"
    assert outcomes(project) == {GATED_IDS[0]: "passed"}


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (("--partition", "nowhere", "test_gated.py"), 3, "nowhere"),
        (("--gpus", "4", "test_gated.py"), 3, "gres"),
        (("--expect", "gpus>=4", "test_gated.py"), 3, "on the compute nodes: this is not the expected"),
        (("test_gated.py::test_gatd",), 2, "test_gatd"),
        (("-k", "nothing_like_it", "test_gated.py"), 5, "error: no test is selected"),
    ],
)
def test_errors_reach_the_login_node(project, env, arguments, code, cause):
    assert cause in project.disttest(*RUN, "--shards", 1, *arguments, env=env, code=code).stderr


def test_fail_fast_stops_the_other_shards(project, cluster, env):
    project.write(
        "test_stops.py",
        """
        import os, time, pytest

        @pytest.mark.parametrize("number", range(2))
        def test_stops(number):
            assert os.environ["SLURM_ARRAY_TASK_ID"] == "2"
            time.sleep(200)
        """,
    )
    project.disttest(*RUN, "--shards", 2, "--fail-fast", "--no-confirm", "test_stops.py", env=env, code=1)
    assert sorted(outcomes(project).values()) == ["failed", "not_run"]
    wait_for(lambda: not cluster.jobs(), "the other job to go", seconds=30)


def test_jobs_get_pytests_options_and_a_bad_end_of_one_session_outlasts_later_plans(project, env):
    project.write(
        "conftest.py",
        """
        import os

        def pytest_addoption(parser):
            parser.addoption("--leaky-shard")

        def pytest_sessionfinish(session):
            assert os.environ["SLURM_ARRAY_TASK_ID"] != session.config.option.leaky_shard
        """,
    )
    project.write(
        "test_gated.py",
        """
        import multiprocessing, pytest

        @pytest.mark.parametrize("number", range(8))
        def test_spawns(number):
            rank = multiprocessing.get_context("spawn").Process(target=int)
            rank.start()
            rank.join()
        """,
    )
    flags = ("--shards", 2, "--partition", "one", "--verify-cold", 1)
    env["NCCL_PROTO"] = "LL"

    said = project.disttest(*RUN, *flags, "test_gated.py", "--", "--leaky-shard", 1, code=1, env=env)

    assert "8 passed, 1 failed" in said.stdout
    assert "rerun: NCCL_PROTO=LL disttest run test_gated.py -- --leaky-shard 1\n" in said.stdout
    assert "Verified cold: 2 of 8" in said.stdout
    assert "[8/8]" in said.stderr
