"""Write a run as JUnit that Jenkins' xunit schema (junit-10.xsd) accepts.

That schema gives a `testcase` neither a `file` nor properties. So each file and variant is a `testsuite`,
which carries both, and a property about one test has the test's id in its name.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from functools import cache
from itertools import tee
from pathlib import Path
from typing import Any

import junitparser
from junitparser import xunit2

from disttest.core.files import write_atomically
from disttest.core.ids import Variant, format_variant, split_id, with_variant
from disttest.core.result import Attempt, Result, Run, reported_results
from disttest.report.describe import describe_attempt, rank_output
from disttest.report.junit.format import (
    FORMAT_PROPERTY,
    FORMAT_VERSION,
    RESULT_PROPERTY,
    RUN_PROPERTY,
    case_names,
    xml_text,
)
from disttest.report.junit.size import clipped, output_limit
from disttest.report.rerun import public_rerun

_VERDICTS = {"failure": junitparser.Failure, "error": junitparser.Error, "skipped": junitparser.Skipped}
# From JDK 24, Java refuses a document with 100,000 named references, but does not count numbered ones.
_NUMBERED = {"&quot;": "&#34;", "&lt;": "&#60;", "&gt;": "&#62;", "&amp;": "&#38;", "\r": "&#13;"}


class _TestCase(xunit2.TestCase):
    file = junitparser.Attr()


def write_junit(run: Run, *paths: Path) -> None:
    for path, document in zip(paths, tee(_document(run), len(paths)), strict=True):
        write_atomically(path, document)


def _names_files() -> bool:
    """GitLab, Buildkite and PyTorch's uploader want a testcase's `file`, which Jenkins' schema forbids."""
    choice = os.environ.get("DISTTEST_JUNIT_CASE_FILE", "").lower()
    if choice:
        return choice not in ("0", "false", "no", "off")
    return "true" in (os.environ.get("GITLAB_CI"), os.environ.get("BUILDKITE"))


def _document(run: Run) -> Iterator[str]:
    """A suite at a time, so that a large run is never in memory as one tree."""
    results = reported_results(run)
    suites: dict[tuple[str, Variant], list[Result]] = {}
    for result in results:
        file, _, _, variant = split_id(result.id)
        suites.setdefault((file, variant), []).append(result)
    shared = list(_run_properties(run))
    limit = output_limit(results, len(suites) * len(_xml(_properties(shared))))
    root = xunit2.JUnitXml("disttest")
    root.tests, root.failures, root.errors, _, seconds = _totals(results)
    root.time = _seconds(run.duration) or seconds
    yield f'<?xml version="1.0" encoding="utf-8"?>\n{_xml(root).rpartition("/>")[0].rstrip()}>\n'
    # An empty shard still has to say which shard it is.
    for (file, variant), members in (suites or {("disttest", ()): []}).items():
        yield _xml(_suite(run, file, variant, [clipped(result, limit) for result in members], shared))
    yield "</testsuites>\n"


def _suite(
    run: Run, file: str, variant: Variant, results: Sequence[Result], shared: Sequence[tuple[str, str]]
) -> xunit2.TestSuite:
    suite = xunit2.TestSuite(xml_text(with_variant(file, variant)))
    path = xml_text(file) if file.endswith(".py") or "/" in file else ""
    for name, value in (("file", path), ("timestamp", run.info.started), ("hostname", run.info.origin.host)):
        if value:
            setattr(suite, name, xml_text(value))
    suite.tests, suite.failures, suite.errors, suite.skipped, suite.time = _totals(results)
    own = [("variant", format_variant(variant))] if variant else []
    suite.append(_properties([*shared, *own, *(p for result in results for p in _test_properties(result))]))
    case_file = path if _names_files() else ""
    suite.extend(_testcase(result, case_file) for result in results)
    return suite


def _totals(results: Sequence[Result]) -> tuple[int, int, int, int, float]:
    tags = Counter(_verdict_tag(result) for result in results)
    seconds = _seconds(sum(result.duration for result in results))
    return len(results), tags["failure"], tags["error"], tags["skipped"], seconds


def _run_properties(run: Run) -> Iterator[tuple[str, str]]:
    info = run.info
    yield FORMAT_PROPERTY, str(FORMAT_VERSION)
    # The command line and the folder stay in the journal: they are long, and JUnit files get published.
    public = asdict(replace(info, arguments=(), directory="", reruns=tuple(map(public_rerun, info.reruns))))
    yield RUN_PROPERTY, _json({"run": public, "duration": run.duration, "finished": run.finished})
    if info.machine:
        yield "machine", info.machine.describe()
        yield "machine.assumed", _json(info.machine.assumed)
        for fact, value in info.machine.facts().items():
            if value is not None:
                text = ",".join(value) if isinstance(value, list) else value
                yield f"machine.{fact}", text if isinstance(text, str) else _json(text)
    for name, known in asdict(info.origin).items():
        if known is not None:
            yield f"origin.{name}", known if isinstance(known, str) else _json(known)
    if info.shard:
        yield "shard", f"{info.shard.index}/{info.shard.count}"
    if info.only_listed:
        yield "only_listed", "true"
    if info.lift:
        yield "lift", " ".join(info.lift)


def _test_properties(result: Result) -> Iterator[tuple[str, str]]:
    record = _without_defaults(result)
    if xml_text(result.id) == result.id:
        del record["id"]
    plain = {"outcome": result.outcome, "skip_source": result.skip_source}
    yield from ((f"{name}:{result.id}", value) for name, value in plain.items() if value)
    yield RESULT_PROPERTY + result.id, _json(record)


def _without_defaults(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not (defaults := _defaults(value.__class__)):
        return value
    changed = (name for name, default in defaults.items() if getattr(value, name) != default)
    return {name: _without_defaults(getattr(value, name)) for name in changed}


@cache
def _defaults(kind: type) -> dict[str, Any]:
    return {spec.name: spec.default for spec in fields(kind)} if is_dataclass(kind) else {}


def _verdict_tag(result: Result) -> str | None:
    if result.outcome == "not_run":
        return "error"
    if result.fails_run:
        return "error" if result.outcome == "failed" and _is_error(result.failure) else "failure"
    return None if result.outcome in ("passed", "flaky") else "skipped"


def _is_error(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.kind in ("error", "crash", "timeout")


def _testcase(result: Result, file: str) -> xunit2.TestCase:
    classname, name = case_names(result.id)
    case = _TestCase(name, classname or None, _seconds(result.duration))
    if file:
        case.file = file
    case.extend(_children(result))  # type: ignore[no-untyped-call]
    return case


def _children(result: Result) -> Iterator[junitparser.Element]:
    if result.properties:
        yield _properties(result.properties)
    tag = _verdict_tag(result)
    failures = [attempt for attempt in result.attempts if attempt.outcome == "failed"]
    if tag:
        kind, message, text = map(xml_text, _verdict(result))
        verdict = _VERDICTS[tag](message, kind)
        if text:
            verdict.text = text
        yield verdict
    # Surefire's convention: the first failure is the verdict and later ones are reruns.
    if tag is None:
        yield from (_rerun(xunit2.FlakyFailure, attempt) for attempt in failures)
    elif tag != "skipped":
        for attempt in failures[1:]:
            yield _rerun(xunit2.RerunError if _is_error(attempt) else xunit2.RerunFailure, attempt)
    # A plain pass has no child at all; its property says how it started.
    if result.outcome != "passed" or result.warnings:
        story = [describe_attempt(number, attempt) for number, attempt in enumerate(result.attempts, 1)]
        story += [f"warning: {warning}" for warning in result.warnings]
        if tag and failures:
            story.append(rank_output(failures[0]))
        if text := "\n".join(filter(None, story)):
            yield junitparser.SystemOut(xml_text(text))


def _verdict(result: Result) -> tuple[str, str, str]:
    """The type, message and text of the element that decides how a viewer shows the test."""
    shown = result.failure or (result.attempts[-1] if result.attempts else Attempt(result.outcome))
    origin = [f"{name}: {text}" for name, text in (("entry", result.entry), ("issue", result.issue)) if text]
    text = "\n".join(filter(None, (shown.details, *origin)))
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


def _rerun(element: type[xunit2.InterimResult], attempt: Attempt) -> xunit2.InterimResult:
    rerun = element(xml_text(attempt.message), attempt.kind or "failed")
    rerun.append(xunit2.StackTrace(xml_text(attempt.details) or None))
    if output := rank_output(attempt):
        rerun.system_out = xml_text(output)
    return rerun


def _seconds(duration: float) -> float:
    return round(max(duration, 0.0), 3)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _properties(pairs: Sequence[tuple[str, str]]) -> junitparser.Properties:
    properties = junitparser.Properties()
    properties.extend(junitparser.Property(xml_text(name), xml_text(value)) for name, value in pairs)
    return properties


def _xml(element: junitparser.Element) -> str:
    """With a line for each element. `><` stands nowhere else, since text has both characters escaped."""
    text: str = element.tostring().decode().replace("><", ">\n<")
    for named, numbered in _NUMBERED.items():
        text = text.replace(named, numbered)
    return text + "\n"
