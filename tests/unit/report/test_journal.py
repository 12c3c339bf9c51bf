"""The journal gives back what was written, also after a kill and from other releases."""

import json

import pytest

from disttest.core.errors import InputError
from disttest.core.result import Attempt, Origin, RankReport, Rerun, Result, Run, RunInfo, Shard
from disttest.hardware.machine import Machine
from disttest.report.journal import JournalWriter, read_journal

MACHINE = Machine("cuda", 2, 90, gpu_memory_gb=79.2, backends=("gloo", "nccl"))
INFO = RunInfo("r", "", MACHINE, ("s",), Shard(1, 2, "p"), origin=Origin("c0ffee"), reruns=(Rerun("s"),))
ATTEMPT = Attempt("failed", 1.5, "crash", "\udc80\0é", ranks=(RankReport("rank 0", devices=(1,)),))
RESULT = Result("a.py::t[\ud800]", "failed", "s", (ATTEMPT,), properties=(("k", "v"),))


@pytest.fixture
def journal(tmp_path):
    writer = JournalWriter(tmp_path)
    writer.begin(INFO)
    writer.plan(INFO, [(RESULT.id, "s")])
    yield writer
    writer.close()


def append(journal, text):
    with journal.path.open("a") as file:
        file.write(text)


def test_any_text_is_read_back(journal):
    journal.result(RESULT)
    journal.end(2.0)
    assert read_journal(journal.path).run() == Run(INFO, (RESULT,), 2.0)


def test_a_torn_line_is_passed_over_before_and_after_a_resume(journal):
    append(journal, '{"result":{"id":"a.py')
    reader = read_journal(journal.path)
    assert [result.outcome for result in reader.run().results] == ["not_run"]
    journal.begin(INFO, resume=True)
    journal.result(RESULT)
    assert reader.refresh() == [RESULT]


def test_unknown_keys_and_lines_are_ignored(journal):
    result = {"id": RESULT.id, "outcome": "passed", "attempts": [{"outcome": "passed", "new": 1}], "new": []}
    append(journal, '{"new": 1}\n' + json.dumps({"result": result, "final": True, "new": None}) + "\n")
    (read,) = read_journal(journal.path).run().results
    assert read == Result(RESULT.id, "passed", attempts=(Attempt("passed"),))


@pytest.mark.parametrize("result", [{"id": "t"}, {"id": "t", "outcome": "FAILED"}, {"id": 1}, []])
def test_a_result_that_is_none_of_ours_is_refused(journal, result):
    append(journal, json.dumps({"result": result, "final": True}) + "\n")
    with pytest.raises(InputError, match="damaged record"):
        read_journal(journal.path)
