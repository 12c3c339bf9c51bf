"""`disttest parity`, end to end."""

import csv
import io
import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml
from markdown_it import MarkdownIt

from disttest.core.result import Result, Shard
from disttest.core.skiplists import load_skiplist
from disttest.hardware.machine import Machine
from support.reports import END, case, failed, junit, passed, write_run

A = "test_a.py::TestA::"
SKIPLIST = """
    when: {platform: rocm}
    entries:
      - reason: no kernel
        issue: https://example.org/7
        tests: [test_a.py::TestA::listed]
"""
RANK_FAILURE = (
    "RuntimeError: Process {} exited:\nTraceback (most recent call last):\n  ...\nHipError: at 0x{}\n"
)


@pytest.fixture(scope="module")
def port(module_project):
    """A port with a gap of every kind."""
    names = ["ok", "slow", "flaky", "broken", "broken_too", "expected", "listed", "big", "hip", "absent"]
    others = case("ahead", "failed"), case("both", "failed"), case("never", "skipped", "off")
    module_project.write("cuda.xml", junit(*map(case, names), *others))
    module_project.write("skiplists/rocm.yaml", SKIPLIST)
    module_project.write(
        "rocm.xml",
        junit(
            case("ok"),
            case("slow", time=9),
            case("flaky", "flaky"),
            case("broken", "failed", RANK_FAILURE.format(0, "1a")),
            case("broken_too", "error", RANK_FAILURE.format(1, "2b")),
            case("expected", "xfailed"),
            case("listed", "skipped"),
            case("big", "skipped", "Need at least 4 CUDA devices"),
            case("hip", "skipped", "skipIfRocm: not yet"),
            case("ahead"),
            case("both", "failed"),
            case("new"),
        ),
    )
    return module_project


def test_counts_causes_and_lists(port):
    report = port.json("parity", "rocm.xml", "cuda.xml")
    (rocm,) = report["candidates"]
    assert rocm["counts"] == {"match": 3, "failed": 3, "skipped": 3, "missing": 1, "ahead": 2, "neither": 2}
    assert (rocm["label"], rocm["parity"], rocm["numerator"], rocm["denominator"]) == ("rocm", 30, 3, 10)
    assert {gap["id"].removeprefix(A): (gap["cause"], gap["in_source"]) for gap in rocm["gaps"]} == {
        **dict.fromkeys(("broken", "broken_too", "expected", "absent"), ("unexplained", False)),
        "listed": ("explained", False),
        "big": ("hardware", False),
        "hip": ("unexplained", True),
    }
    assert (rocm["by_reason"][0]["count"], rocm["by_reason"][0]["reason"]) == (2, "HipError: at 0x1a")
    assert rocm["by_file"] == [{"count": 7, "file": "test_a.py"}]
    assert (rocm["flaky"], report["nowhere"]) == ([A + "flaky"], [A + "never"])
    assert rocm["slower"] == [{"id": A + "slow", "seconds": 9, "reference_seconds": 0.1}]


def test_terminal(port):
    text = port.disttest("parity", "rocm.xml", "cuda.xml").stdout
    assert "rocm against cuda: parity 30.0% (3 of 10" in text
    assert "7 gaps: 1 explained, 1 due to hardware, 5 unexplained" in text
    assert "Unexplained: 5 tests, 1 of them skipped in the source" in text
    assert "no kernel  https://example.org/7" in text
    assert text.count("HipError") == 1 and "\x1b" not in text


def test_a_skiplist_explains_only_where_it_applies(port):
    def explained(*arguments):
        return port.json("parity", *arguments, "cuda.xml")["candidates"][0]["causes"]["explained"]

    assert explained("xpu=rocm.xml") == explained("unknown=rocm.xml") == 0
    assert "give --machine mi300=NAME" in port.disttest("parity", "mi300=rocm.xml", "cuda.xml").stderr
    assert "warning" not in port.disttest("parity", "xpu=rocm.xml", "cuda.xml").stderr
    assert explained("unknown=rocm.xml", "--skiplist", "rocm") == 1
    assert explained("unknown=rocm.xml", "--machine", "unknown=mi210x2") == 1


def test_checks(port):
    assert "5 unexplained gaps" in port.disttest("parity", "rocm.xml", "cuda.xml", "--check", code=1).stderr
    port.disttest("parity", "rocm.xml", "cuda.xml", "--fail-under", "30")
    port.disttest("parity", "rocm.xml", "cuda.xml", "--fail-under", "30.01", code=1)


def test_the_gap_as_a_skiplist_explains_the_gap(port):
    port.disttest("parity", "rocm.xml", "cuda.xml", "--format", "skiplist", "-o", "gap.yaml")
    entries = load_skiplist(port.path / "gap.yaml").entries
    assert sum(len(entry.tests) for entry in entries) == 7
    assert not any(entry.when[0].holds({"platform": "cuda"}) for entry in entries)
    port.disttest("parity", "rocm.xml", "cuda.xml", "--skiplist", "gap.yaml", "--check")


def test_the_audit_table_can_be_imported(port):
    table = port.disttest("parity", "rocm.xml", "cuda.xml", "--format", "audit").stdout
    assert table.splitlines()[0] == "test_a | absent | (__main__.TestA)"
    port.write("audit.txt", table)
    port.disttest(
        "skip", "import", "audit.txt", "--when", "platform=rocm", "--reason", "r", "-o", "audit.yaml"
    )
    port.disttest("parity", "rocm.xml", "cuda.xml", "--skiplist", "audit.yaml", "--check")


def test_previous(project):
    names = ("fixed", "regressed", "retired", "still")
    project.write("cuda.xml", junit(*map(case, names)))
    project.write("monday.xml", junit(case("regressed")))
    project.disttest("parity", "monday.xml", "cuda.xml", "--format", "json", "-o", "monday.json")
    project.write("cuda.xml", junit(*(case(name) for name in names if name != "retired")))
    project.write("friday.xml", junit(case("fixed")))
    arguments = ("parity", "friday.xml", "cuda.xml", "--previous", "monday.json")
    assert project.json(*arguments)["candidates"][0]["changes"] == {
        "previous_parity": 25,
        "opened": [A + "regressed"],
        "regressed": [A + "regressed"],
        "new": [],
        "newly_counted": [],
        "changed": [],
        "closed": [A + "fixed"],
        "dropped": [A + "retired"],
    }
    assert "(25.0%): 1 gap opened, 1 closed" in project.disttest(*arguments).stdout


def test_a_matrix_across_producers(project):
    off = {"outcome": "skipped", "classname": "C", "file": "d/test_x.py"}
    project.write(
        "cuda/dist-gloo-init-env/d.test_x/r.xml", junit(case("t", classname="C"), case("off", **off))
    )
    project.write("a.xml", junit(*(case(name, classname="test.d.test_x.C") for name in ("t", "extra"))))
    project.write("b.xml", junit(*(case(name, "skipped", classname="__main__.C") for name in ("t", "extra"))))
    listed = Result(
        "d/test_x.py::C::t@backend=gloo", "skipped", "", (), "why", "skiplist", "skip", "l.yaml:2", "u"
    )
    write_run(project.path / "run", [listed], machine=Machine("rocm", 8, name="mi300x8"))

    report = project.json("parity", "a.xml", "b.xml", "run", "cuda")
    assert [(c["label"], c["parity"], c["joined"]) for c in report["candidates"]] == [
        ("a", 100, 1),
        ("b", 0, 1),
        ("mi300x8", 0, 1),
    ]
    gap = report["candidates"][2]["gaps"][0]
    assert (gap["candidate_id"], gap["cause"], gap["issue"]) == (listed.id, "explained", "u")
    assert report["nowhere"] == ["d/test_x.py::C::off@backend=gloo,init=env"]
    assert "assumed from mi300x8" in project.disttest("parity", "a.xml", "run", "cuda").stdout


def test_variants(project):
    for backend, outcome in (("gloo", "skipped"), ("nccl", "passed")):
        project.write(f"all/dist-{backend}-init-env/test_a/r.xml", junit(case("t", outcome)))
    project.write("plain.xml", junit(case("t")))
    sides = ("all/dist-gloo-init-env", "all/dist-nccl-init-env")

    warning = project.disttest("parity", *sides).stderr
    assert (
        "barely overlap" in warning and "@backend=gloo" in warning and "--ignore-variant backend" in warning
    )
    assert (
        project.json("parity", *sides, "--ignore-variant", "backend")["candidates"][0]["counts"]["skipped"]
        == 1
    )
    assert "ambiguous" in project.disttest("parity", "plain.xml", "all", "--check", code=1).stderr
    project.disttest("parity", "plain.xml", "all", "--check", "--variant", "backend=nccl")


def test_a_file_that_did_not_import_is_the_reason_for_its_tests(project):
    project.write("cuda.xml", junit(case("t", classname="test.test_a.TestA")))
    write_run(project.path / "run", [failed("test_a.py", "ImportError: no triton")])
    (gap,) = project.json("parity", "run", "cuda.xml")["candidates"][0]["gaps"]
    assert (gap["status"], gap["reason"]) == ("missing", "ImportError: no triton")


def test_incomplete_and_empty_sides_fail_the_check(project):
    project.write("whole.xml", junit(case("t")))
    project.write("cut.xml", junit(case("t")).removesuffix(END))
    project.write("empty.xml", junit())
    write_run(project.path / "shard", [passed(A + "t")], shard=Shard(1, 2, "p"))
    write_run(project.path / "killed", [passed(A + "t")], unfinished=[A + "u"], end=False)

    assert "cut.xml is truncated" in project.disttest("parity", "cut.xml", "whole.xml").stderr
    for reference in ("cut.xml", "shard", "killed", "empty.xml"):
        project.disttest("parity", "whole.xml", reference, "--check", code=1)
        project.disttest("parity", "whole.xml", reference, "--fail-under", "50", code=1)
    assert (
        project.json("parity", "whole.xml", "empty.xml", "--fail-under", "0", code=1)["candidates"][0][
            "parity"
        ]
        is None
    )


def test_names_stay_text(project):
    name = "=SUM(1)|`x` [b](u) <i>*_@me"
    project.write("cuda.xml", junit(case(name)))
    project.write("rocm.xml", junit(case(name, "failed", name + "\x9b2J")))

    def output(kind):
        return project.disttest("parity", "rocm.xml", "cuda.xml", "--format", kind).stdout

    (row,) = csv.DictReader(io.StringIO(output("csv")))
    assert (row["name"], row["status"], row["reference_outcome"]) == ("'" + name, "failed", "passed")
    assert name + "\\x9b2J" in output("terminal")
    escaped = name.replace("*", r"\*")
    assert yaml.safe_load(output("skiplist"))["entries"][0]["tests"] == [A + escaped]
    assert escaped.replace("|", r"\|") in output("audit")
    tokens = MarkdownIt("commonmark").enable("table").parse(output("markdown"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text", "code_inline", "strong_open", "strong_close"}
    assert A + name in [child.content for child in inline]
    assert name + "\\x9b2J" in [child.content.replace("\u2060", "") for child in inline]


def test_markdown_fits_a_comment(project):
    names = [f"{number}{'é' * 300}" for number in range(400)]
    project.write("cuda.xml", junit(*map(case, names)))
    project.write("rocm.xml", junit(*(case(name, "skipped", name) for name in names)))
    arguments = ("parity", "rocm.xml", "cuda.xml", "--format", "markdown")
    assert "And 390 more" in project.disttest(*arguments).stdout
    text = project.disttest(*arguments, "--top", "1000").stdout
    assert len(text.encode()) < 65_536 and "0 of 400" in text and re.search(r"And \d+ more", text)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rocm.xml"], "and then the reference"),
        (["x=gone.xml", "cuda.xml"], "gone.xml: no such file"),
        (["skiplists/rocm.yaml", "cuda.xml"], "rocm.yaml:1: not JUnit"),
        (["a=rocm.xml", "a=cuda.xml"], "two sides are labelled 'a'"),
        (["rocm.xml", "cuda.xml", "-o", "cuda.xml"], "also an input"),
        (["rocm.xml", "cuda.xml", "--previous", "cuda.xml"], "cuda.xml:1: not the output of"),
        (["rocm.xml", "cuda.xml", "--variant", "backend=gloo"], "no test has this variant"),
    ],
)
def test_bad_input(port, arguments, cause):
    assert cause in port.disttest("parity", *arguments, code=2).stderr


def test_horovod_gloo_against_mpi(project, corpus):
    sides = [corpus / f"junit/pytest-xunit1-horovod-{name}.xml" for name in ("gloo", "mpi")]
    counts = project.json("parity", *sides)["candidates"][0]["counts"]
    assert counts == {"match": 80, "failed": 0, "skipped": 16, "missing": 0, "ahead": 0, "neither": 1}


def test_an_assumed_rocm_machine_against_a_real_h200(project, corpus):
    project.disttest("run", "--suite", "rpc-cuda", "--machine", "mi300x8", "--out", "run")
    for side in ("run", "run/junit.xml"):
        report = project.json("parity", side, corpus / "runs/rpc-cuda-h200x1-torch2.11.xml", "--check")
        (rocm,) = report["candidates"]
        assert (rocm["joined"], len(report["nowhere"]), len(rocm["by_reason"])) == (99, 57, 1)
        assert rocm["causes"] == {"explained": 42, "hardware": 0, "unexplained": 0}


def test_the_documented_examples(project, repository):
    for name in ("rocm", "cuda"):
        project.write(f"{name}.xml", junit(case("a"), case("b", "passed" if name == "cuda" else "failed")))
    examples = re.findall(r"^disttest (.*)", (repository.path / "docs/parity.md").read_text(), re.MULTILINE)
    assert examples
    project.disttest("history", "add", "rocm.xml", "cuda.xml", "--date", "2026-03-02")
    for example in examples:
        project.disttest(*shlex.split(example, comments=True))
    assert "50.0%" in (project.path / "parity.html").read_text()


def test_a_file_that_pytest_did_not_collect_gives_its_own_reason(project):
    project.write(
        "test_few.py", "import pytest; pytest.skip('Need at least 4 GPUs', allow_module_level=True)"
    )
    project.write("test_amd.py", "import pytest; pytest.skip('Not on ROCm', allow_module_level=True)")
    project.write("test_gone.py", "import no_such_module")
    command = [sys.executable, "-m", "pytest", "--junitxml", "here.xml"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run(command, cwd=project.path, env=environment, capture_output=True, check=False)
    files = ("test_few", "test_amd", "test_gone")
    project.write("there.xml", junit(*(case("test_x", classname=file) for file in files)))

    (candidate,) = project.json("parity", "here.xml", "there.xml")["candidates"]
    assert [(gap["cause"], gap["in_source"], gap["reason"]) for gap in candidate["gaps"]] == [
        ("hardware", False, "collection skipped: Need at least 4 GPUs"),
        ("unexplained", True, "collection skipped: Not on ROCm"),
        ("unexplained", False, "collection failure: ModuleNotFoundError: No module named 'no_such_module'"),
    ]


def test_an_exported_skiplist_is_no_wider_than_the_evidence(project):
    messages = {"all": "skipIfRocm: not yet", "some": "skipIfRocm: test only runs on ('gfx942',)"}
    skipped = (case(name, "skipped", message) for name, message in messages.items())
    project.write("rocm.xml", junit(*skipped, case("fails", "failed")))
    project.write("cuda.xml", junit(*map(case, (*messages, "fails"))))
    text = project.disttest("parity", "rocm.xml", "cuda.xml", "--machine", "mi210x2", "--format", "skiplist")
    assert {
        entry["tests"][0].removeprefix(A): entry["when"] for entry in yaml.safe_load(text.stdout)["entries"]
    } == {
        "all": {"platform": "rocm"},
        "some": {"platform": "rocm", "arch": "!=gfx942"},
        "fails": {"platform": "rocm", "arch": "gfx90a"},
    }
