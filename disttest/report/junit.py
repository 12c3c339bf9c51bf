"""Write a run as JUnit that Jenkins' xunit schema (junit-10.xsd) accepts.

That schema gives a `testcase` neither a `file` nor properties. So each file and variant is a `testsuite`,
which carries both, and a property about one test has the test's id in its name.

The markup is written here, since XML libraries escape with named references such as `&quot;`. From JDK 24,
Java refuses a document with 100,000 of those, but does not count numbered ones.
"""

import json
import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import tee
from pathlib import Path
from typing import Any

from disttest.core.files import write_atomically
from disttest.core.ids import Variant, format_variant, split_id, with_variant
from disttest.core.result import Attempt, Result, Run, reported_results
from disttest.core.text import escaped
from disttest.report.describe import describe_attempt
from disttest.report.rerun import public_rerun

FORMAT_VERSION = 1
FORMAT_PROPERTY = "disttest.format"
RUN_PROPERTY = "disttest.run"
"""Holds the run as JSON, without its results."""
SURVEY_PROPERTY = "disttest.survey"
ENVIRONMENT_PROPERTY = "disttest.environment"
"""These two are long, so only the first suite has them."""
RESULT_PROPERTY = "disttest.result:"
"""Followed by a test's id. Holds its whole result as JSON, which JUnit's elements cannot express."""

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_Property = tuple[str, object]
"""A name and a value. A value that is not text is written as JSON."""

_json = json.JSONEncoder(separators=(",", ":")).encode

# These three are in characters.
MESSAGE_LIMIT = 2_000
"""For a message, which viewers show as a title."""
TEXT_LIMIT = 64_000
"""For one traceback or one rank's output: about a thousand lines."""
TEST_LIMIT = 500_000
"""For all of one test's texts, which stand in one attribute. libxml2 refuses one of over 10 MB."""

FILE_BYTES = 25_000_000
"""GitLab takes files under 30 MB. The rest is a margin, as sizes are estimated."""
_LEAST_TEXT_BYTES = 5_000_000
"""The room that text always gets, even where the ids alone overfill the file."""
_LEAST_OUTPUT = 100
"""How much of each rank's output is kept however full the file is."""
_DETAILS_SHARE = 4
"""A traceback may be this many times as long as one rank's output."""


def case_names(test_id: str) -> tuple[str, str]:
    """`classname` and `name` as pytest writes them, plus the variant, so that viewers keep them apart."""
    file, classes, name, variant = split_id(test_id)
    module = file.removesuffix(".py").replace("/", ".") if file.endswith(".py") else file
    return xml_text(".".join((module, *classes))), xml_text(with_variant(name or file, variant))


def xml_text(text: str) -> str:
    """XML 1.0 cannot hold most control characters, not even as references."""
    return text if text.isprintable() else escaped(text, _NOT_XML)


def write_junit(run: Run, *paths: Path) -> None:
    for path, document in zip(paths, tee(_document(run), len(paths)), strict=True):
        write_atomically(path, document)


def _document(run: Run) -> Iterator[str]:
    """A suite at a time, so that a large run's text is never in memory at once."""
    results = reported_results(run)
    suites: dict[tuple[str, Variant], list[Result]] = {}
    for result in results:
        file, _, _, variant = split_id(result.id)
        suites.setdefault((file, variant), []).append(result)
    shared = _properties(_run_properties(run))
    once = _properties((SURVEY_PROPERTY, survey) for survey in run.info.surveys)
    once += _properties([(ENVIRONMENT_PROPERTY, run.info.environment or None)])
    limit = output_limit(results, len(suites) * len(shared))
    totals = _totals(results, run.duration)
    del totals["skipped"]  # The schema allows it only on a `testsuite`.
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f"<testsuites{_attributes(name='disttest', **totals)}>\n"
    # An empty shard still has to say which shard it is.
    for (file, variant), members in (suites or {("disttest", ()): []}).items():
        yield _suite(run, file, variant, [_clipped(result, limit) for result in members], shared + once)
        once = ""
    yield "</testsuites>\n"


def _suite(run: Run, file: str, variant: Variant, results: Sequence[Result], shared: str) -> str:
    path = file if file.endswith(".py") or "/" in file else None
    own: list[_Property] = [("variant", format_variant(variant) or None)]
    own += (each for result in results for each in _test_properties(result))
    case_file = path if _cases_name_their_file() else None
    return _element(
        "testsuite",
        [_element("properties", [shared, _properties(own)]), *(_testcase(r, case_file) for r in results)],
        name=with_variant(file, variant),
        file=path,
        timestamp=run.info.started or None,
        hostname=run.info.origin.host or None,
        **_totals(results),
    )


def _cases_name_their_file() -> bool:
    """GitLab, Buildkite and PyTorch's uploader want a testcase's `file`, which Jenkins' schema forbids."""
    if choice := os.environ.get("DISTTEST_JUNIT_CASE_FILE"):
        return choice.lower() not in ("0", "false", "no", "off")
    return "true" in (os.environ.get("GITLAB_CI"), os.environ.get("BUILDKITE"))


def _totals(results: Sequence[Result], duration: float = 0.0) -> dict[str, Any]:
    tags = Counter(map(_verdict_tag, results))
    counts = {"failures": tags["failure"], "errors": tags["error"], "skipped": tags["skipped"]}
    seconds = _seconds(duration) or _seconds(sum(result.duration for result in results))
    return {"tests": len(results), **counts, "time": seconds}


def _run_properties(run: Run) -> Iterator[_Property]:
    info = run.info
    yield FORMAT_PROPERTY, FORMAT_VERSION
    # The command line and the folder stay in the journal: they are long, and JUnit files get published.
    reruns = tuple(map(public_rerun, info.reruns))
    public = replace(info, arguments=(), directory="", surveys=(), environment={}, reruns=reruns)
    yield RUN_PROPERTY, {"run": asdict(public), "duration": run.duration, "finished": run.finished}
    if machine := info.machine:
        yield "machine", machine.describe()
        facts = {"assumed": machine.assumed, **machine.facts(), "backends": ",".join(machine.backends)}
        yield from ((f"machine.{name}", value) for name, value in facts.items())
    yield from ((f"origin.{name}", value) for name, value in asdict(info.origin).items())
    yield "shard", info.shard and f"{info.shard.index}/{info.shard.count}"
    yield "only_listed", info.only_listed or None
    yield "lift", " ".join(info.lift) or None


def _test_properties(result: Result) -> Iterator[_Property]:
    record = _without_defaults(result)
    if xml_text(result.id) == result.id:
        del record["id"]  # The property's name has it.
    yield f"outcome:{result.id}", result.outcome
    yield f"skip_source:{result.id}", result.skip_source
    yield RESULT_PROPERTY + result.id, record


def _without_defaults(value: Any) -> Any:
    """Ready for JSON. Most fields of most results have their default, and would multiply the file's size."""
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not (fields := getattr(value, "__dataclass_fields__", None)):
        return value
    changed = (name for name, field in fields.items() if getattr(value, name) != field.default)
    return {name: _without_defaults(getattr(value, name)) for name in changed}


def _testcase(result: Result, file: str | None) -> str:
    classname, name = case_names(result.id)
    seconds = _seconds(result.duration)
    return _element(
        "testcase", _children(result), name=name, classname=classname or None, time=seconds, file=file
    )


def _children(result: Result) -> Iterator[str]:
    if result.properties:
        yield _element("properties", [_properties(result.properties)])
    tag = _verdict_tag(result)
    failures = [attempt for attempt in result.attempts if attempt.outcome == "failed"]
    if tag:
        kind, message, text = _verdict(result)
        yield _element(tag, text=text, message=message, type=kind)
    # Surefire's convention: the first failure is the verdict and later ones are reruns.
    if tag is None:
        yield from (_rerun("flakyFailure", attempt) for attempt in failures)
    elif tag != "skipped":
        for attempt in failures[1:]:
            yield _rerun("rerunError" if _is_error(attempt) else "rerunFailure", attempt)
    # A plain pass has no child at all; its property says how it started.
    if result.outcome != "passed" or result.warnings:
        story = [describe_attempt(number, attempt) for number, attempt in enumerate(result.attempts, 1)]
        story += [f"warning: {warning}" for warning in result.warnings]
        yield from _output([*story, *(_rank_outputs(failures[0]) if tag and failures else ())])


def _verdict_tag(result: Result) -> str | None:
    """The element that decides how a viewer shows the test; None for a pass."""
    if result.outcome == "not_run":
        return "error"
    if result.fails_run:
        return "error" if result.outcome == "failed" and _is_error(result.failure) else "failure"
    return None if result.outcome in ("passed", "flaky") else "skipped"


def _is_error(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.kind in ("error", "crash", "timeout")


def _verdict(result: Result) -> tuple[str, str, str]:
    """The type, message and text of that element."""
    shown = result.failure or (result.attempts[-1] if result.attempts else Attempt(result.outcome))
    listed = [f"{name}: {text}" for name, text in (("entry", result.entry), ("issue", result.issue)) if text]
    text = "\n".join(filter(None, (shown.details, *listed)))
    reason = result.reason or shown.message
    if result.outcome == "skipped":
        source = result.skip_source or "test"
        return "pytest.skip" if source == "test" else source, reason, text
    if result.outcome == "xfailed":
        return "pytest.xfail", reason, text
    if result.outcome == "xpassed":
        return "xpassed", f"passed, but was expected to fail: {reason}".removesuffix(": "), text
    if result.outcome == "not_run":
        return "not_run", f"not run: {reason}".removesuffix(": "), text
    message = shown.message or result.reason
    if result.outcome == "flaky":
        return "flaky", f"flaky: {message}", text
    if result.tolerated:
        return "flaky", f"failed, but is listed as flaky: {message}", text
    return shown.kind or "failed", message, text


def _rerun(tag: str, attempt: Attempt) -> str:
    children = [_element("stackTrace", text=attempt.details), *_output(_rank_outputs(attempt))]
    return _element(tag, children, message=attempt.message, type=attempt.kind or "failed")


def _rank_outputs(attempt: Attempt) -> list[str]:
    return [
        f"--- {rank.name}{': ' if rank.status else ''}{rank.status} ---\n{rank.output}".rstrip()
        for rank in attempt.ranks
    ]


def _output(lines: Sequence[str]) -> list[str]:
    return [_element("system-out", text="\n".join(lines))] if lines else []


def _seconds(duration: float) -> float:
    return round(max(0.0, duration), 3)


def _properties(pairs: Iterable[_Property]) -> str:
    """A `property` for each pair whose value is not None."""
    return "".join(
        _element("property", name=name, value=value if isinstance(value, str) else _json(value))
        for name, value in pairs
        if value is not None
    )


def _element(tag: str, children: Iterable[str] = (), text: str = "", **attributes: object) -> str:
    """An element with either child elements or text. An attribute that is None is left out."""
    markup = "".join(children)
    content = f"\n{markup}" if markup else _escape(text, "<>\r")
    opening = tag + _attributes(**attributes)
    return f"<{opening}>{content}</{tag}>\n" if content else f"<{opening} />\n"


def _attributes(**values: object) -> str:
    # A parser would read a plain line break or tab in an attribute as a space.
    given = ((name, _escape(str(value), '<>"\r\n\t')) for name, value in values.items() if value is not None)
    return "".join(f' {name}="{value}"' for name, value in given)


def _escape(text: str, characters: str) -> str:
    text = xml_text(text).replace("&", "&#38;")
    for character in characters:
        if character in text:
            text = text.replace(character, f"&#{ord(character)};")
    return text


def clip(text: str, limit: int) -> str:
    """Keep both ends: a traceback has its cause at the bottom, and the first rank's is at the top."""
    if len(text) <= limit:
        return text
    start, end = limit // 2, len(text) - limit // 2
    return f"{text[:start]}\n[... {end - start:,} characters left out ...]\n{text[end:]}"


def output_limit(results: Sequence[Result], other_bytes: int) -> int:
    """The most characters of one rank's output with which the file fits. Only the longest texts are cut."""
    room = max(_LEAST_TEXT_BYTES, FILE_BYTES - other_bytes - sum(map(_bytes_without_text, results)))
    # No more of a text is ever written, and measuring a flood whole would take seconds.
    kept = ((clip(text, TEXT_LIMIT), share) for text, share in _texts(results) if text)
    sizes = [(len(text), share, _bytes(text) / len(text)) for text, share in kept]

    def total(limit: int) -> int:
        return round(sum(min(length, limit * share, TEXT_LIMIT) * each for length, share, each in sizes))

    if total(TEXT_LIMIT) <= room:
        return TEXT_LIMIT
    return max(_LEAST_OUTPUT, bisect_right(range(TEXT_LIMIT), room, key=total) - 1)


def _clipped(result: Result, output: int) -> Result:
    """The result with its texts cut to fit, however many attempts and ranks it has."""
    texts = [text for a in result.attempts for text in (a.message, a.details, *(r.output for r in a.ranks))]
    texts = [text for text in (*texts, result.reason, *result.warnings) if text]
    if sum(map(len, texts)) <= min(MESSAGE_LIMIT, output):
        return result
    limit = min(TEXT_LIMIT, TEST_LIMIT // len(texts), output * _DETAILS_SHARE)
    short = min(limit, MESSAGE_LIMIT)

    def cut(one: Attempt) -> Attempt:
        ranks = tuple(replace(rank, output=clip(rank.output, min(limit, output))) for rank in one.ranks)
        return replace(one, message=clip(one.message, short), details=clip(one.details, limit), ranks=ranks)

    attempts, warnings = tuple(map(cut, result.attempts)), tuple(clip(w, short) for w in result.warnings)
    return replace(result, attempts=attempts, reason=clip(result.reason, short), warnings=warnings)


def _texts(results: Sequence[Result]) -> Iterator[tuple[str, int]]:
    for result in results:
        for attempt in result.attempts:
            yield clip(attempt.message, MESSAGE_LIMIT), _DETAILS_SHARE
            yield attempt.details, _DETAILS_SHARE
            yield from ((rank.output, 1) for rank in attempt.ranks)


def _bytes(text: str) -> int:
    """A text stands once as XML and once as JSON, and markup takes five bytes a character in both."""
    return 2 * len(json.dumps(text)) + 8 * sum(map(text.count, '&<>"'))


def _bytes_without_text(result: Result) -> int:
    ranks = sum(250 + len(rank.log or "") for attempt in result.attempts for rank in attempt.ranks)
    notes = 2 * len(result.reason) + 2 * sum(map(len, result.warnings))
    return 250 + 4 * len(result.id) + 250 * len(result.attempts) + ranks + notes
