"""What `plan --from` takes from earlier runs."""

from dataclasses import replace

from disttest.cli.earlier_runs import EarlierRun, observed_in
from disttest.core.result import Attempt, Result, Run, RunInfo
from disttest.report.junit import write_junit
from disttest.track.read.load import read_report
from support.planning_cases import machine

CPU, T4, A10G, H100 = map(machine, ("cpu", "t4x4", "a10gx4", "h100x8"))


def test_only_a_tests_own_skips_on_real_hardware_are_evidence(project):
    results = (
        Result("a.py::own", "skipped", reason="no peer access", skip_source="test"),
        Result("a.py::listed", "skipped", reason="Need at least 8 GPUs", skip_source="skiplist"),
        Result("a.py::only_cuda", "passed", attempts=(Attempt("passed", 2.0),)),
    )
    for recorded, expected in ((T4, None), (replace(T4, name=None),) * 2):
        write_junit(Run(RunInfo("1", "2027-01-01T00:00:00", recorded), results), project.path / "run.xml")
        earlier = EarlierRun("run.xml", read_report([project.path / "run.xml"]), None)
        history = observed_in([earlier], ["a.py::own", "a.py::listed"])
        ((seen,),) = history.observations.values()
        assert (seen.skip_reason, seen.machine and seen.machine.arch) == (
            "no peer access",
            expected and "sm_75",
        )
        assert "a.py::only_cuda" in history.warnings[0]


def test_a_report_without_variants_counts_only_where_its_machine_settles_the_backend(project):
    path = project.write("old.xml", '<testsuite><testcase file="a.py" classname="C" name="t"/></testsuite>')
    ids = ["a.py::C::t@backend=gloo", "a.py::C::t@backend=nccl"]
    assert list(observed_in([EarlierRun("old", read_report([path]), CPU)], ids).observations) == ids[:1]
    history = observed_in([EarlierRun("old", read_report([path]), T4)], ids)
    assert not history.observations
    assert "2 tests could not be joined" in history.warnings[0]
