"""A run as GitHub Actions shows it: annotations on the failures, and a job summary."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

from disttest.core.ids import split_id
from disttest.core.result import Outcome, Result, Run
from disttest.core.text import (
    counted,
    frames_in,
    markdown_code,
    markdown_folded,
    markdown_text,
    one_line,
    printable,
)
from disttest.report.describe import commonest, is_all_skipped, tally
from disttest.report.outline import Heading, Section, markdown
from disttest.report.output import warn
from disttest.report.streams import send_command

MAX_ANNOTATIONS = 10
"""GitHub shows no more of one level from a step."""
MAX_SUMMARY_BYTES = 900_000
"""GitHub drops a step's whole summary above 1 MiB."""
MAX_FAILURES, MAX_REASONS, MAX_DETAILS = 50, 20, 3000


def publish(run: Run) -> None:
    """Does nothing outside GitHub Actions."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or os.getcwd())
    for line in _annotations(run, workspace):
        send_command(line)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "ab") as file:
                text = summary(run).encode()
                file.write(text if file.tell() + len(text) <= MAX_SUMMARY_BYTES else _verdict(run).encode())
        except OSError as error:
            warn([f"cannot write the job summary {path}: {error.strerror}"])


def _annotations(run: Run, workspace: Path) -> Iterator[str]:
    failing = _failing(run)
    unrun = Counter(result.reason for result in run.results if result.outcome == "not_run")
    errors = [(f"{counted(count, 'test')} not run", reason) for reason, count in unrun.most_common(2)]
    room = MAX_ANNOTATIONS - len(errors)
    if len(failing) > room:
        room -= 1
        errors.append((f"{len(failing) - room} more failures", "See the job summary."))
    for result in failing[:room]:
        yield _annotate("error", result, workspace, run)
    for title, message in errors:
        yield _command("error", message, title=title)
    for result in _tolerated(run)[:MAX_ANNOTATIONS]:
        yield _annotate("warning", result, workspace, run)
    if is_all_skipped(run):
        yield _command("warning", "Every test was skipped.", title="Nothing was executed")


def summary(run: Run) -> str:
    """The job summary, in Markdown."""
    parts = (
        _verdict(run),
        *_failures("Failures", _failing(run), MAX_FAILURES),
        *_failures("Tolerated failures", _tolerated(run), MAX_REASONS),
        *markdown([_reasons("Not run", run, "not_run"), _reasons("Skipped", run, "skipped")]),
    )
    return "".join(parts)


def _verdict(run: Run) -> str:
    info = run.info
    failed = any(result.fails_run for result in run.results)
    verdict = "interrupted" if not run.finished else "failed" if failed else "passed"
    shard = f", shard {info.shard.index}/{info.shard.count}" if info.shard else ""
    title = one_line(", ".join(info.suites) or "disttest", 200) + shard
    heading = Heading(f"{title}: {'nothing was executed' if is_all_skipped(run) else verdict}")
    machine = f" on {info.machine.describe()}" if info.machine else ""
    warnings = (f"Warning: {warning}" for warning in info.warnings[:MAX_REASONS])
    return "".join(markdown([heading, f"{tally(run)} in {run.duration:.0f} s{machine}", *warnings]))


def _failing(run: Run) -> list[Result]:
    return [result for result in run.results if result.fails_run and result.outcome != "not_run"]


def _tolerated(run: Run) -> list[Result]:
    return [result for result in run.results if result.outcome in ("failed", "flaky") and result.tolerated]


def _message(result: Result) -> str:
    if result.outcome == "xpassed":
        return f"passed, but was expected to fail: {result.reason}"
    text = (result.failure.message if result.failure else result.reason) or "failed"
    return f"flaky: {text}" if result.outcome == "flaky" else text


def _details(result: Result) -> str:
    """The start of the tracebacks, where the rank that failed first stands."""
    details = result.failure.details if result.failure else ""
    return details if len(details) <= MAX_DETAILS else details[:MAX_DETAILS] + "\n..."


def _failures(title: str, results: Sequence[Result], limit: int) -> Iterator[str]:
    if results:
        yield f"**{title}**\n\n"
    for result in results[:limit]:
        yield f"{markdown_code(result.id, 400, in_table=False)}: {markdown_text(_message(result), 300)}\n\n"
        if details := _details(result):
            yield markdown_folded("Details", details) + "\n\n"
    if len(results) > limit:
        yield f"And {len(results) - limit:,} more, which the JUnit file has.\n\n"


def _reasons(title: str, run: Run, outcome: Outcome) -> Section:
    reasons = (result.reason or "no reason given" for result in run.results if result.outcome == outcome)
    return Section(title, ("Tests", "Reason"), commonest(reasons, MAX_REASONS))


def _annotate(level: str, result: Result, workspace: Path, run: Run) -> str:
    place = _place(result, workspace, Path(run.info.directory))
    message = f"{one_line(_message(result), 500)}\n\n{_details(result)}".rstrip()
    return _command(level, message, **place, title=one_line(result.id, 255))


def _place(result: Result, workspace: Path, directory: Path) -> dict[str, str]:
    """The test's file in the checkout, and its line in the traceback. An id starts at its suite's root."""
    file = split_id(result.id).file
    named = frames_in(result.failure.details if result.failure else "")
    candidates = [(Path(path), line) for path, line in named if f"/{path}".endswith(f"/{file}")]
    checkout = workspace.resolve()
    for (path, line), base in product([*candidates, (Path(file), "")], (directory, workspace)):
        if os.path.isfile(base / path) and (found := (base / path).resolve()).is_relative_to(checkout):
            return {"file": str(found.relative_to(checkout)), **({"line": line} if line else {})}
    return {}


def _command(level: str, message: str, **properties: str) -> str:
    values = (_escape(value).replace(":", "%3A").replace(",", "%2C") for value in properties.values())
    return f"::{level} {','.join(map('{}={}'.format, properties, values))}::{_escape(message)}"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")
