"""Tell the outcome of a testcase from its attributes and the elements inside it, in any dialect."""

import re
import sys
from collections.abc import Mapping, Sequence

from disttest.core.result import Attempt, FailureKind, Outcome, RankReport
from disttest.report.junit.size import MESSAGE_LIMIT, TEXT_LIMIT, clip
from disttest.track.table import Case, Record

VERDICTS = ("failure", "error", "skipped")
RERUNS = ("rerun", "rerunFailure", "rerunError", "flakyFailure", "flakyError")
OUTPUT = ("system-out", "system-err")
# pytest gives every file that did not import one of these messages, and the cause only in the text.
COLLECTION = ("collection failure", "collection skipped")
_STATUSES: dict[str, Outcome] = {
    **dict.fromkeys(("notrun", "disabled", "skipped", "suppressed", "ignored", "pending"), "skipped"),
    **dict.fromkeys(("fail", "failed", "failure", "error"), "failed"),
}
_UNEXPECTED_PASS = re.compile(r"\[XPASS\(strict\)\]|(Failed: )?Unexpected success", re.IGNORECASE)
_SKIP_TUPLE = re.compile(r""", \d+, ['"](?:Skipped: )?""")
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception)\b")


class Element:
    """An element inside a testcase. A text that is too long loses its middle as it streams by."""

    __slots__ = ("attributes", "size", "tag", "text")

    def __init__(self, tag: str, attributes: dict[str, str]) -> None:
        self.tag = tag
        self.attributes = attributes
        self.text: list[str] = []
        self.size = 0

    def append(self, text: str) -> None:
        self.text.append(text)
        self.size += len(text)
        if self.size > 4 * TEXT_LIMIT:
            whole = "".join(self.text)
            self.text = [whole[: TEXT_LIMIT // 2], "\n[...]\n", whole[-TEXT_LIMIT // 2 :]]
            self.size = TEXT_LIMIT

    def message(self) -> str:
        if message := self.attributes.get("message"):
            if message in COLLECTION and (cause := self.collection_cause()):
                message = f"{message}: {cause}"
            return clip(message, MESSAGE_LIMIT)
        lines = "".join(self.text).strip().splitlines() or [""]
        # Python names the error below its traceback, and other languages above.
        return lines[-1 if lines[0].startswith("Traceback") else 0].strip()[:MESSAGE_LIMIT]

    def collection_cause(self) -> str:
        text = "".join(self.text).strip()
        if self.tag == "skipped":
            start = _SKIP_TUPLE.search(text)  # ('test_x.py', 2, 'Skipped: why')
            return text[start.end() : -2] if start else ""
        raised = [line[1:].strip() for line in text.splitlines() if line.startswith("E  ")]
        return next((line for line in reversed(raised) if _EXCEPTION.match(line)), "".join(raised[:1]))

    def attempt(self, duration: float, ranks: tuple[RankReport, ...] = ()) -> Attempt:
        kind: FailureKind = "error" if self.tag.endswith("rror") else "assertion"
        return Attempt("failed", duration, kind, self.message(), "".join(self.text).strip(), ranks=ranks)


def judge(case: Mapping[str, str], elements: Sequence[Element], seconds: float, *, details: bool) -> Record:
    failures = [each for each in elements if each.tag in ("failure", "error")]
    reruns = [each for each in elements if each.tag in RERUNS]
    skips = [each for each in elements if each.tag == "skipped"]
    if not (failures or reruns):
        return _skip(skips[-1], seconds) if skips else _by_status(case, seconds)
    first, *rest = *failures, *reruns
    message = first.message()
    is_unexpected = _UNEXPECTED_PASS.match(message) or first.attributes.get("type") == "UnexpectedSuccess"
    if len(failures) == 1 and is_unexpected:
        return Case("xpassed", seconds, message)
    # Surefire writes rerunFailure only for a test that never passed.
    passed = not failures and not skips and first.tag not in ("rerunFailure", "rerunError")
    outcome: Outcome = "flaky" if passed else "failed"
    if not details:
        return Case(outcome, seconds, message)
    output = [(each.tag, "".join(each.text).strip()) for each in elements if each.tag in OUTPUT]
    ranks = tuple(RankReport(tag, output=text) for tag, text in output if text)
    attempts = (first.attempt(0.0 if passed else seconds, ranks), *(each.attempt(0.0) for each in rest))
    return Case(outcome, seconds, message, (*attempts, Attempt("passed", seconds)) if passed else attempts)


def _skip(skip: Element, seconds: float) -> Record:
    message = sys.intern(skip.message())  # One copy of a reason that thousands share.
    if message == "xfail-marked test passes unexpectedly":
        return seconds
    is_expected = "xfail" in skip.attributes.get("type", "").lower() or message == "expected test failure"
    return Case("xfailed" if is_expected else "skipped", seconds, message)


def _by_status(case: Mapping[str, str], seconds: float) -> Record:
    """Some producers, such as GoogleTest and CTest, state the outcome in an attribute."""
    for status in (case.get("status", "").lower(), case.get("result", "").lower()):
        if status in _STATUSES:
            return Case(_STATUSES[status], seconds, f"status: {status}")
    return seconds
