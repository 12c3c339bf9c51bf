"""How one run's results are stored: a few compressed blobs, since a row for each test would be too slow.

Each test has a number in the store. The blobs, each in zlib's format, which has a checksum:

    outcomes    a byte for each number from the run's first to its last; 0 where the run lacks the test
    durations   a 16-bit float for each test of the run: all the low bytes, then all the high bytes
    errors      a 32-bit little-endian checksum of the error, for each failed or flaky test
    notes       JSON: {"notes": [each distinct remark], "of": [an index for each test marked REMARKED]},
                and "returns": {"number": [each EarlyReturn]}, if the source had any when the run was added
    tracebacks  JSON: {"number": text}, for as many failures as fit

Writing needs only the standard library, so that the end of a run pays for no import.
"""

import hashlib
import json
import re
import struct
import zlib
from collections.abc import Mapping
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple

from disttest.core.result import Attempt, FailureKind, Outcome, Result, SkipSource
from disttest.core.skip_reasons import disabling_issue
from disttest.report.describe import headline, signature
from disttest.report.junit import clip
from disttest.track.checkout import Returns
from disttest.track.table import Case, Scope, Table

OUTCOMES: tuple[Outcome | None, ...] = (
    None, "passed", "failed", "flaky", "skipped", "xfailed", "xpassed", "not_run",
)  # fmt: skip
ABSENT, PASSED, FAILED, FLAKY, SKIPPED, XFAILED, XPASSED, NOT_RUN = range(8)
OUTCOME_BITS = 0x07
REMARKED = 0x08
"""It has a `Remark`."""
COLD = 0x10
"""Its last attempt started cold."""
LISTED = 0x20
"""A skiplist entry applied to it."""

MAX_SECONDS = 65504.0
"""The largest 16-bit float."""
MESSAGE_LIMIT = 500
TRACEBACK_LIMIT = 6_000
TRACEBACKS_LIMIT = 1_000_000
"""Characters for one run. Each error gets a traceback before any gets a second."""

_CODES = {outcome: code for code, outcome in enumerate(OUTCOMES)}


class Remark(NamedTuple):
    """What a result says beyond its outcome and duration. Only fields that differ from these are stored."""

    message: str = ""
    """The error, or the reason for a skip."""
    kind: FailureKind | None = None
    suite: str = ""
    skip_source: SkipSource | None = None
    action: str | None = None
    entry: str | None = None
    issue: str | None = None
    owner: str | None = None
    job_url: str | None = None
    """Where it is not the run's own."""
    lifted: tuple[str, ...] = ()
    attempts: str = ""
    """Where there were several, a digit for each attempt's outcome, with a `c` after a cold one."""
    reason: str = ""
    """That of its skiplist entry, where the message is an error."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Remark":
        """Ignores fields that later releases add."""
        remark = cls._make(map(data.get, cls._fields, cls._field_defaults.values()))
        return remark._replace(lifted=tuple(remark.lifted)) if remark.lifted else remark

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}


class Blobs(NamedTuple):
    first_test: int
    outcomes: bytes
    durations: bytes
    errors: bytes
    notes: bytes
    tracebacks: bytes = b""


class Encoded(NamedTuple):
    blobs: Blobs
    digest: str
    """Equal for equal results."""
    tests: int


def encode(table: Table, numbers: Mapping[Scope, Mapping[str, int]], limit: int, returns: Returns) -> Encoded:
    """`numbers` has each test of the table, and all are below `limit`."""
    codes = bytearray(limit)
    seconds = [0.0] * limit
    cases: dict[int, Case] = {}
    for scope, tests in table.items():
        known = numbers[scope]
        for name, record in tests.items():
            number = known[name]
            if isinstance(record, Case):
                cases[number] = record
            else:
                codes[number] = PASSED
                seconds[number] = record

    remarks: dict[Remark, int] = {}
    remarked, errors = [], []
    failures: dict[int, list[tuple[int, Case]]] = {}
    for number, case in sorted(cases.items()):
        codes[number], remark = _code_and_remark(case)
        seconds[number] = max(case.duration, 0.0)
        if remark is not None:
            remarked.append(remarks.setdefault(remark, len(remarks)))
            if case.outcome in ("failed", "flaky"):
                errors.append(_checksum(remark.message))
                failures.setdefault(errors[-1], []).append((number, case))

    present = list(compress(seconds, codes))
    if max(present, default=0.0) > MAX_SECONDS:
        present = [min(each, MAX_SECONDS) for each in present]
    halves = struct.pack(f"<{len(present)}e", *present)
    trimmed = codes.lstrip(b"\0")
    first = limit - len(trimmed)
    notes: dict[str, object] = {"notes": list(map(Remark.to_json, remarks)), "of": remarked}
    plain = (
        bytes(trimmed.rstrip(b"\0")),
        halves[::2] + halves[1::2],
        struct.pack(f"<{len(errors)}I", *errors),
    )
    digest = hashlib.sha256(b"%d " % first + b"".join(plain) + _json(notes)).hexdigest()[:32]
    if returns:  # They are outside the digest, so that a report is the same run in any checkout.
        notes["returns"] = {numbers[scope][name]: found for (scope, name), found in returns.items()}
    blobs = Blobs(first, *map(zlib.compress, (*plain, _json(notes), _json(_tracebacks(failures)))))
    return Encoded(blobs, digest, len(present))


def _code_and_remark(case: Case) -> tuple[int, Remark | None]:
    code, result = _CODES[case.outcome], case.result
    attempts = result.attempts if result else case.attempts
    if attempts and attempts[-1].start == "cold":
        code |= COLD
    if case.outcome == "passed" and len(attempts) <= 1 and not (result and (result.action or result.lifted)):
        return code, None
    message, issue = _headline(case.message)
    kind = next((attempt.kind for attempt in attempts if attempt.outcome == "failed"), None)
    story = "".join(f"{_CODES[each.outcome]}{'c' * (each.start == 'cold')}" for each in attempts)
    story = story if len(attempts) > 1 else ""
    if result is None:
        return code | REMARKED | (LISTED if issue else 0), Remark(message, kind, issue=issue, attempts=story)
    listed = LISTED if issue or result.action or result.skip_source == "skiplist" else 0
    entry = (result.skip_source, result.action, result.entry, result.issue or issue, result.owner)
    reason = result.reason[:MESSAGE_LIMIT] if result.action and result.reason != case.message else ""
    remark = Remark(message, kind, result.suite, *entry, result.job_url, result.lifted, story, reason)
    return code | REMARKED | listed, remark


def decode(test_id: str, code: int, remark: Remark) -> Result:
    """As much of a result as `encode` keeps, apart from its duration and traceback."""
    outcome, message = OUTCOMES[code & OUTCOME_BITS] or "not_run", remark.message
    story = [(int(digit), bool(cold)) for digit, cold in re.findall(r"(\d)(c?)", remark.attempts)]
    if not story:
        story = [(FAILED, False), (PASSED, False)] if outcome == "flaky" else [(code, bool(code & COLD))]
    attempts = tuple(
        Attempt(OUTCOMES[each & OUTCOME_BITS] or "not_run", message=message, start="cold" if cold else None)
        for each, cold in story
    )
    listing = {name: getattr(remark, name) for name in ("action", "entry", "issue", "owner", "lifted")}
    return Result(
        test_id, outcome, remark.suite, attempts, remark.reason or message, remark.skip_source, **listing
    )


def rounded(seconds: float) -> float:
    """To the three digits that the store keeps."""
    return round(float(f"{seconds:.3g}"), 3) if seconds < 1000 else round(seconds, 0)


@lru_cache(maxsize=4096)
def _headline(message: str) -> tuple[str, str | None]:
    """The message's one line, and the issue by which PyTorch's own skiplist disables the test."""
    return headline(message)[:MESSAGE_LIMIT], disabling_issue(message)


@lru_cache(maxsize=4096)
def _checksum(message: str) -> int:
    return zlib.crc32(signature(message).encode(errors="replace"))


def _tracebacks(failures: Mapping[int, list[tuple[int, Case]]]) -> dict[str, str]:
    groups = sorted(failures.values(), key=len, reverse=True)
    texts, room = {}, TRACEBACKS_LIMIT
    for number, case in (*(group[0] for group in groups), *(each for group in groups for each in group[1:])):
        attempts = case.result.attempts if case.result else case.attempts
        failure = next((attempt for attempt in attempts if attempt.outcome == "failed"), None)
        # PyTorch puts a rank's traceback into the message.
        text = failure and (failure.details or (failure.message if "\n" in failure.message else ""))
        if text:
            texts[str(number)] = text = clip(text, TRACEBACK_LIMIT)
            room -= len(text)
            if room < 0:
                break
    return texts


def _json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
