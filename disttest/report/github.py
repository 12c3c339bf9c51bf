"""A run as GitHub Actions shows it: annotations on the failures, and a job summary."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from disttest.core.ids import split_id
from disttest.core.result import Outcome, Result, Run
from disttest.core.text import counted, markdown_block, markdown_code, markdown_text, one_line, printable
from disttest.report.streams import send_command

MAX_ANNOTATIONS = 10
"""GitHub shows no more of one level from a step."""
MAX_SUMMARY_BYTES = 900_000
"""GitHub drops a step's whole summary above 1 MiB."""
MAX_FAILURES, MAX_REASONS, MAX_DETAILS = 50, 20, 3000

# Python's tracebacks, pytest's, and faulthandler's stacks.
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)|^([^\s:]+\.py):(\d+):', re.MULTILINE)


def publish(run: Run) -> None:
    """Does nothing outside GitHub Actions."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    workspace = Path(os.environ.get("GITHUB_WORKSPACE") or os.getcwd())
    for line in annotations(run, workspace):
        send_command(line)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "ab") as file:
                text = summary(run).encode()
                if file.tell() + len(text) > MAX_SUMMARY_BYTES:
                    text = summary(run, brief=True).encode()
                file.write(text)
        except OSError as error:
            print(f"warning: cannot write the job summary {path}: {error.strerror}", file=sys.stderr)


def annotations(run: Run, workspace: Path) -> Iterator[str]:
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
    if _all_skipped(run):
        yield _command("warning", "Every test was skipped.", title="Nothing was executed")


def summary(run: Run, *, brief: bool = False) -> str:
    info, counts = run.info, Counter(result.outcome for result in run.results)
    failed = any(result.fails_run for result in run.results)
    verdict = "interrupted" if not run.finished else "failed" if failed else "passed"
    if _all_skipped(run):
        verdict = "nothing was executed"
    shard = f", shard {info.shard.index}/{info.shard.count}" if info.shard else ""
    tally = [f"{counts[name]:,} {name.replace('_', ' ')}" for name in get_args(Outcome) if counts[name]]
    machine = f" on {markdown_text(info.machine.describe(), 300)}" if info.machine else ""
    blocks = [
        f"### {markdown_text(', '.join(info.suites) or 'disttest', 200)}{shard}: {verdict}",
        f"{', '.join(tally) or 'No tests'} in {run.duration:.0f} s{machine}",
    ]
    blocks += (f"Warning: {markdown_text(warning, 500)}" for warning in info.warnings[:MAX_REASONS])
    if not brief:
        blocks += _failure_blocks("Failures", _failing(run), MAX_FAILURES)
        blocks += _failure_blocks("Tolerated failures", _tolerated(run), MAX_REASONS)
        blocks += _reason_table("Not run", run, "not_run") + _reason_table("Skipped", run, "skipped")
    return "\n\n".join(blocks) + "\n\n"


def _failing(run: Run) -> list[Result]:
    return [result for result in run.results if result.fails_run and result.outcome != "not_run"]


def _tolerated(run: Run) -> list[Result]:
    return [result for result in run.results if result.outcome in ("failed", "flaky") and result.tolerated]


def _all_skipped(run: Run) -> bool:
    return bool(run.results) and all(result.outcome == "skipped" for result in run.results)


def _message(result: Result) -> str:
    if result.outcome == "xpassed":
        return f"passed, but was expected to fail: {result.reason}"
    text = (result.failure.message if result.failure else result.reason) or "failed"
    return f"flaky: {text}" if result.outcome == "flaky" else text


def _details(result: Result) -> str:
    """The start of them, where the rank that failed first stands."""
    details = result.failure.details if result.failure else ""
    return details if len(details) <= MAX_DETAILS else details[:MAX_DETAILS] + "\n..."


def _failure_blocks(title: str, results: Sequence[Result], limit: int) -> list[str]:
    blocks = [f"#### {title}"] if results else []
    for result in results[:limit]:
        blocks.append(
            f"{markdown_code(result.id, 400, in_table=False)}: {markdown_text(_message(result), 300)}"
        )
        if details := _details(result):
            blocks.append(f"<details><summary>Details</summary>\n\n{markdown_block(details)}\n\n</details>")
    if len(results) > limit:
        blocks.append(f"And {len(results) - limit:,} more, which the JUnit file has.")
    return blocks


def _reason_table(title: str, run: Run, outcome: Outcome) -> list[str]:
    reasons = Counter(result.reason for result in run.results if result.outcome == outcome).most_common()
    rows = [(count, reason or "no reason given") for reason, count in reasons[:MAX_REASONS]]
    if rest := reasons[MAX_REASONS:]:
        rows.append((sum(count for _, count in rest), counted(len(rest), "other reason")))
    lines = [f"| {count:,} | {markdown_text(reason, 300)} |" for count, reason in rows]
    return [f"#### {title}", "\n".join(["| Tests | Reason |", "|--:|---|", *lines])] if rows else []


def _annotate(level: str, result: Result, workspace: Path, run: Run) -> str:
    place = _place(result, workspace, Path(run.info.directory))
    message = f"{one_line(_message(result), 500)}\n\n{_details(result)}".rstrip()
    return _command(level, message, **place, title=one_line(result.id, 255))


def _place(result: Result, workspace: Path, directory: Path) -> dict[str, str]:
    """The test's file in the checkout, and its line in the traceback. An id starts at its suite's root."""
    file = split_id(result.id).file
    frames = _FRAME.findall(result.failure.details if result.failure else "")
    named = [(Path(a or b), line_a or line_b) for a, line_a, b, line_b in frames]
    candidates = [(path, line) for path, line in named if f"/{path}".endswith(f"/{file}")]
    for path, line in [*candidates, (Path(file), "")]:
        for base in (directory, workspace):
            found = Path(os.path.realpath(base / path)) if "\0" not in str(path) else base
            if os.path.isfile(found) and found.is_relative_to(workspace.resolve()):
                return {
                    "file": str(found.relative_to(workspace.resolve())),
                    **({"line": line} if line else {}),
                }
    return {}


def _command(level: str, message: str, **properties: str) -> str:
    values = (_escape(value).replace(":", "%3A").replace(",", "%2C") for value in properties.values())
    return f"::{level} {','.join(map('{}={}'.format, properties, values))}::{_escape(message)}"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A")
