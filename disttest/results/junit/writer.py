"""Write a run as JUnit that Jenkins' xunit schema (junit-10.xsd) accepts.

That schema gives a `testcase` neither a `file` nor properties. So each file and variant is a `testsuite`,
which carries both, and a property about one test has the test's id in its name.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from disttest.model.ids import Variant, format_variant, split_id, with_variant
from disttest.model.result import Attempt, Result, Run
from disttest.support.files import write_atomically

FORMAT_VERSION = 1
FORMAT_PROPERTY = "disttest.format"
RUN_PROPERTY = "disttest.run"
RESULT_PROPERTY = "disttest.result:"

# In characters. libxml2, which most CI viewers use, refuses a node of over 10 MB.
MESSAGE_LIMIT = 2_000
TEXT_LIMIT = 64_000
TEST_LIMIT = 500_000

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_STARTS = {"module": "warm, from the test module", "libraries": "warm, from the libraries", "cold": "cold"}


def write_junit(run: Run, path: Path) -> None:
    write_atomically(path, _document(run))


def stand_in(name: str, reason: str) -> Result:
    """An error that stands for tests whose ids nobody knows, so that their absence never looks green."""
    return Result(f"disttest::{name}", "not_run", reason=reason)


def reported_results(run: Run) -> tuple[Result, ...]:
    if run.results or run.finished:
        return run.results
    return (stand_in("plan", "the run ended before it had planned its tests"),)


def case_names(test_id: str) -> tuple[str, str]:
    """`classname` and `name` as pytest writes them, plus the variant, so that viewers keep them apart."""
    file, classes, name, variant = split_id(test_id)
    module = file.removesuffix(".py").replace("/", ".") if file.endswith(".py") else file
    return _legal(".".join((module, *classes))), _legal(with_variant(name or file, variant))


def clip(text: str, limit: int) -> str:
    """Keep both ends: a traceback has its cause at the bottom, and the first rank's is at the top."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return (
        f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[len(text) - half :]}"
    )


def _document(run: Run) -> Iterator[str]:
    results = reported_results(run)
    suites: dict[tuple[str, Variant], list[Result]] = {}
    for result in results:
        file, _, _, variant = split_id(result.id)
        suites.setdefault((file, variant), []).append(result)
    totals = _totals(results)
    del totals["skipped"]  # The schema has none at the top.
    if run.duration:
        totals["time"] = _seconds(run.duration)
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f"<testsuites{_attributes(name='disttest', **totals)}>\n"
    shared = "".join(_property(name, value) for name, value in _run_properties(run))
    # An empty shard still has to say which shard it is.
    for (file, variant), members in (suites or {("disttest", ()): []}).items():
        head = _attributes(
            name=with_variant(file, variant),
            file=file if file.endswith(".py") or "/" in file else "",
            timestamp=run.info.started,
            **_totals(members),
        )
        yield f"<testsuite{head}>\n  <properties>\n{shared}"
        if variant:
            yield _property("variant", format_variant(variant))
        clipped = [_clipped(result) for result in members]
        yield from map(_test_properties, clipped)
        yield "  </properties>\n"
        yield from map(_testcase, clipped)
        yield "</testsuite>\n"
    yield "</testsuites>\n"


def _totals(results: Sequence[Result]) -> dict[str, str]:
    tags = Counter(_verdict_tag(result) for result in results)
    return {
        "tests": str(len(results)),
        "failures": str(tags["failure"]),
        "errors": str(tags["error"]),
        "skipped": str(tags["skipped"]),
        "time": _seconds(sum(result.duration for result in results)),
    }


def _run_properties(run: Run) -> Iterator[tuple[str, str]]:
    info = run.info
    yield FORMAT_PROPERTY, str(FORMAT_VERSION)
    # The command line and the folder stay in the journal: they are long, and JUnit files get published.
    public = asdict(replace(info, arguments=(), directory=""))
    yield RUN_PROPERTY, _json({"run": public, "duration": run.duration, "finished": run.finished})
    if info.machine:
        yield "machine", info.machine.describe()
        yield "machine.assumed", _json(info.machine.assumed)
        for fact, value in info.machine.facts().items():
            if value is not None:
                text = ",".join(value) if isinstance(value, list) else value
                yield f"machine.{fact}", text if isinstance(text, str) else _json(text)
    if info.shard:
        yield "shard", f"{info.shard.index}/{info.shard.count}"
    if info.only_listed:
        yield "only_listed", "true"


def _test_properties(result: Result) -> str:
    record = _without_defaults(result)
    if _legal(result.id) == result.id:
        del record["id"]
    plain = {"outcome": result.outcome, "skip_source": result.skip_source}
    lines = [_property(f"{name}:{result.id}", value) for name, value in plain.items() if value]
    return "".join(lines) + _property(RESULT_PROPERTY + result.id, _json(record))


def _without_defaults(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_without_defaults(item) for item in value]
    if not is_dataclass(value):
        return value
    present = ((spec, getattr(value, spec.name)) for spec in fields(value))
    return {spec.name: _without_defaults(item) for spec, item in present if item != spec.default}


def _clipped(result: Result) -> Result:
    """The result with its texts cut to fit, however many attempts and ranks it has."""
    texts = [text for a in result.attempts for text in (a.message, a.details, *(r.output for r in a.ranks))]
    texts = [text for text in (*texts, result.reason, *result.warnings) if text]
    if sum(map(len, texts)) <= MESSAGE_LIMIT:
        return result
    limit = min(TEXT_LIMIT, TEST_LIMIT // len(texts))
    short = min(limit, MESSAGE_LIMIT)
    attempts = tuple(
        replace(
            attempt,
            message=clip(attempt.message, short),
            details=clip(attempt.details, limit),
            ranks=tuple(replace(rank, output=clip(rank.output, limit)) for rank in attempt.ranks),
        )
        for attempt in result.attempts
    )
    warnings = tuple(clip(warning, short) for warning in result.warnings)
    return replace(result, attempts=attempts, reason=clip(result.reason, short), warnings=warnings)


def _verdict_tag(result: Result) -> str | None:
    if result.outcome == "not_run":
        return "error"
    if result.fails_run:
        return "error" if result.outcome == "failed" and _is_error(result.failure) else "failure"
    return None if result.outcome in ("passed", "flaky") else "skipped"


def _is_error(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.kind in ("error", "crash", "timeout")


def _testcase(result: Result) -> str:
    classname, name = case_names(result.id)
    head = f"  <testcase{_attributes(classname=classname)} name={_quoted(name)}"
    head += _attributes(time=_seconds(result.duration))
    children = "".join(f"    {child}\n" for child in _children(result))
    return f"{head}>\n{children}  </testcase>\n" if children else f"{head}/>\n"


def _children(result: Result) -> Iterator[str]:
    tag = _verdict_tag(result)
    failures = [attempt for attempt in result.attempts if attempt.outcome == "failed"]
    if tag:
        kind, message, text = _verdict(result)
        yield _element(tag, _escaped(text), type=kind, message=message)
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
        if tag and failures:
            story.append(rank_output(failures[0]))
        if text := "\n".join(filter(None, story)):
            yield _element("system-out", _escaped(text))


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


def _rerun(tag: str, attempt: Attempt) -> str:
    content = _element("stackTrace", _escaped(attempt.details))
    if output := rank_output(attempt):
        content += _element("system-out", _escaped(output))
    return _element(tag, content, type=attempt.kind or "failed", message=attempt.message)


def describe_attempt(number: int, attempt: Attempt) -> str:
    line = f"attempt {number}: {attempt.outcome} in {attempt.duration:.2f} s"
    if attempt.start:
        line += f", started {_STARTS.get(attempt.start, attempt.start)}"
    return f"{line} ({attempt.start_reason})" if attempt.start_reason else line


def rank_output(attempt: Attempt) -> str:
    return "\n".join(
        f"--- {rank.name}{': ' if rank.status else ''}{rank.status} ---\n{rank.output}".rstrip()
        for rank in attempt.ranks
    )


def _seconds(duration: float) -> str:
    return f"{max(duration, 0.0):.3f}"


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _property(name: str, value: str) -> str:
    return f"    <property name={_quoted(name)} value={_quoted(value)}/>\n"


def _element(tag: str, content: str, **attributes: str) -> str:
    return f"<{tag}{_attributes(**attributes)}" + (f">{content}</{tag}>" if content else "/>")


def _attributes(**values: str) -> str:
    return "".join(f" {name}={_quoted(value)}" for name, value in values.items() if value)


def _legal(text: str) -> str:
    """XML 1.0 cannot hold most control characters, not even as references."""
    if text.isprintable():
        return text
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


def _escaped(text: str) -> str:
    return _legal(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("\r", "&#13;")


def _quoted(text: str) -> str:
    text = _escaped(text).replace("\n", "&#10;").replace("\t", "&#9;")
    if '"' in text and "'" not in text:
        return f"'{text}'"  # Keeps JSON readable.
    return '"' + text.replace('"', "&quot;") + '"'
