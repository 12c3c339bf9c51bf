"""What `parity --previous` makes of each way in which a test can change."""

import json
from itertools import product

import pytest

from disttest.cli.parity import compare_reports
from disttest.core.errors import InputError
from disttest.core.project import Project
from disttest.report.outline import terminal
from disttest.track.parity.data import as_json
from disttest.track.parity.outline import outline
from disttest.track.parity.previous import note_changes, read_previous
from support.reports import case, junit

STATES = list(product(("passed", "failed", "skipped", "absent"), repeat=2))
"""A test's outcome on the candidate and on the reference."""
PAIRS = list(product(STATES, repeat=2))


def expected(before, now):
    was_gap, is_gap = (here != "passed" and there == "passed" for here, there in (before, now))
    if was_gap and is_gap:
        return "changed" if before[0] != now[0] else None
    if was_gap:
        return "closed" if now[0] == "passed" else "dropped"
    if not is_gap:
        return None
    return "regressed" if before[0] == "passed" else "new" if before == ("absent",) * 2 else "newly counted"


def compared(project, states, folder="", root=""):
    for side, (label, classname) in enumerate({"rocm": f"{root}test_a.T", "cuda": "test_a.T"}.items()):
        cases = (
            case(name, state[side], "why", classname) for name, state in states if state[side] != "absent"
        )
        project.write(f"{label}/{folder}/r.xml", junit(*cases))
    return compare_reports(Project(project.path), [(n, str(project.path / n)) for n in ("rocm", "cuda")])


def changes(project, earlier_text, parity):
    note_changes(read_previous(project.write("old.json", earlier_text)), parity)
    return parity.candidates[0].words()


@pytest.mark.parametrize(("folder", "root"), [("", ""), ("dist-gloo", ""), ("", "test.")])
def test_every_pair_of_states(project, folder, root):
    old = compared(project, [(f"t{n}", before) for n, (before, _) in enumerate(PAIRS)], folder, root)
    text = "".join(as_json(old))
    new = compared(project, [(f"t{n}", now) for n, (_, now) in enumerate(PAIRS)], folder, root)
    words = changes(project, text, new)
    found = {int(test.split("::t")[1].partition("@")[0]): word for test, word in words.items()}
    assert {PAIRS[n]: found.get(n) for n in range(len(PAIRS))} == {pair: expected(*pair) for pair in PAIRS}


def test_a_skip_that_became_a_failure_is_named(project):
    text = "".join(as_json(compared(project, [("t", ("skipped", "passed"))])))
    new = compared(project, [("t", ("failed", "passed"))])
    changes(project, text, new)
    lines = "".join(terminal(outline(new, 10))).splitlines()
    assert "Since the previous report (0.0%): 0 gaps opened, 0 closed, 1 changed" in lines
    assert ["skipped", "failed", "test_a.py::T::t", "why"] in [line.split() for line in lines]
    (rocm,) = json.loads("".join(as_json(new)))["candidates"]
    assert rocm["changes"]["changed"] == [{"id": "test_a.py::T::t", "was": "skipped", "now": "failed"}]


def test_a_report_without_its_passes_is_not_guessed_at(project):
    old = json.loads("".join(as_json(compared(project, [("a", ("passed", "passed"))]))))
    del old["candidates"][0]["others"]
    new = compared(project, [(name, ("failed", "passed")) for name in "ab"])
    found = changes(project, json.dumps(old), new)
    assert list(found.values()) == ["opened", "opened"]
    assert "too old to say" in "".join(terminal(outline(new, 10)))


def test_tests_are_found_again_under_another_root(project):
    old = compared(project, [("still", ("failed", "passed")), ("broke", ("passed", "passed"))])
    text = "".join(as_json(old)).replace("test_a.py", "test/test_a.py")
    new = compared(project, [(name, ("failed", "passed")) for name in ("still", "broke")])
    assert changes(project, text, new) == {"test_a.py::T::broke": "regressed"}


@pytest.mark.parametrize(
    ("was", "count", "words"), [("failed", 1, []), ("failed", 2, []), ("passed", 1, ["regressed"])]
)
def test_addresses_in_names_are_no_change(project, was, count, words):
    def at(start, outcome):
        return compared(project, [(f"t[{start + n:#x}]", (outcome, "passed")) for n in range(count)])

    text = "".join(as_json(at(0x7F0011223300, was)))
    assert list(changes(project, text, at(0x7F0099887700, "failed")).values()) == words


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"version": 2}, "has parity format 2; upgrade disttest"),
        ({"version": 1}, "missing required field `candidates`"),
        ({"version": 1, "candidates": [{"label": "a", "parity": 101, "gaps": []}]}, "is no percentage"),
        ({"version": 1, "candidates": [{"label": "a", "parity": 1, "gaps": [3]}]}, r"candidates\[0\].gaps"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(project, data, cause):
    with pytest.raises(InputError, match=f"old.json.*{cause}"):
        read_previous(project.write("old.json", json.dumps(data)))
