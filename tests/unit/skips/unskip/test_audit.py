"""What `unskip` prints."""

from datetime import date

from disttest.report import outline
from disttest.skips.unskip.audit import Audit, as_outline
from support.listed_tests import CPU, rerun, surveyed


def terminal(audit):
    return "".join(outline.terminal(as_outline(audit, summary_first=False)))


def test_an_entry_expires_after_its_day():
    finding, _ = rerun(surveyed("f.py::T::test_a", expires=date(2030, 1, 1), when={"platform": "rocm"}))
    assert not Audit([finding], CPU, today=date(2030, 1, 1)).needs_attention
    assert (later := Audit([finding], CPU, today=date(2030, 1, 2))).needs_attention
    assert "1 unchecked, expired on 2030-01-01" in terminal(later)


def test_text_stays_text_and_a_long_list_fits_a_pull_request():
    finding, _ = rerun(surveyed("f.py::test_gone[a|b]", reason="[red]<b>\x1b[2J @team"))
    assert "[red]<b>\\x1b[2J @team" in terminal(Audit([finding], CPU))
    audit = Audit([finding] * 5000, CPU, diff="-line\n" * 20_000)
    body = "".join(outline.markdown(as_outline(audit, summary_first=True)))
    assert "| `f.py::test_gone[a\\|b]` | stale |" in body
    assert "5,000 listed tests" in body
    assert "\\<b\\>" in body
    assert "<b>" not in body
    assert "@team" not in body
    assert len(body) < 65_536


def test_many_tests_that_are_unchecked_for_one_reason_do_not_hide_another_reason():
    findings = [rerun(surveyed("f.py::T", when={"platform": name}))[0] for name in ["rocm"] * 10 + ["xpu"]]
    text = terminal(Audit(findings, CPU))
    assert (text.count("the entry is for platform rocm"), text.count("is for platform xpu")) == (3, 1)
    assert "and 7 more" in text
