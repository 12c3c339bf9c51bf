"""The end of a run on a terminal: failures, warnings, skips by reason, and the count."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import get_args

import click

from disttest.core.machine import MAX_VIRTUAL_GPUS, Machine, can_have_virtual_gpus
from disttest.core.result import Attempt, Outcome, Result, Run
from disttest.core.skiplists.reasons import read_reason
from disttest.core.text import counted, one_line, printable
from disttest.report.rerun import rerun_command

_FULL_FAILURES = 20
_NO_RANK = re.compile(r"variable (RANK|WORLD_SIZE) expected|KeyError: '((LOCAL_)?RANK|WORLD_SIZE)'")
_DETAIL_LINES = 200
_OUTPUT_LINES = 12
_GROUPS = 15
_ATTEMPTS = 12


def summary_lines(run: Run, repeated: bool = False) -> Iterator[str]:
    troubled = [result for result in run.results if result.outcome in ("failed", "flaky", "xpassed")]
    troubled.sort(key=lambda result: not result.fails_run)
    for number, result in enumerate(troubled):
        command = rerun_command(run.info, result, on_terminal=True)
        yield from _trouble(result, command, in_full=number < _FULL_FAILURES and result.fails_run)
    if repeated:
        yield from _rates(run.results)
    warnings = [f"{one_line(each.id)}: {one_line(text)}" for each in run.results for text in each.warnings]
    yield from _section("Warnings", [*map(one_line, run.info.warnings), *warnings])
    yield from _python_warnings(run.results)
    yield from _starts(run.results)
    for outcome, title in (("skipped", "Skipped"), ("xfailed", "Failed as expected"), ("not_run", "Not run")):
        yield from _grouped(
            title, Counter(_why(result) for result in run.results if result.outcome == outcome)
        )
    lifted = Counter[str](result.outcome for result in run.results if result.lifted)
    yield from _grouped("With a skip in their source lifted", lifted)
    yield from _want_of_gpus(run)
    yield ""
    yield from _verification(run)
    yield from _verdict(run)


def _trouble(result: Result, command: str, *, in_full: bool) -> Iterator[str]:
    failure = result.failure
    label = result.outcome.upper() + (f" ({failure.kind})" if failure and failure.kind else "")
    if result.tolerated:
        label += ", tolerated by " + ("a flaky entry" if result.action == "flaky" else "retries")
    yield ""
    yield (
        click.style(label, fg="red" if result.fails_run else "yellow", bold=True) + f" {one_line(result.id)}"
    )
    if failure is None:
        yield f"  passed, but is expected to fail: {one_line(result.reason)}"
        if result.entry:
            yield f"  remove it from {one_line(result.entry)}"
    else:
        yield f"  {one_line(failure.message)}"
        if in_full:
            yield from _evidence(failure)
        if _NO_RANK.search(failure.message) and [rank.name for rank in failure.ranks] in ([], ["main"]):
            yield "  If it is written for torchrun, add --world-size N, or `launch: ranks` to its manifest."
    if len(result.attempts) > 1:
        yield "  attempts: " + _attempts(result.attempts)
    if command:
        yield f"  rerun: {printable(command)}"


def _attempts(attempts: Sequence[Attempt]) -> str:
    words = []
    for word, alike in groupby(attempts, _attempt):
        count = len(list(alike))
        words += [word] * count if count <= 3 else [f"{word} {count:,} times"]
    if len(words) > _ATTEMPTS:
        words[_ATTEMPTS - 4 : -3] = ["[... the report has the rest ...]"]
    return ", ".join(words)


def _attempt(attempt: Attempt) -> str:
    notes = " ".join(filter(None, ("cold" if attempt.start == "cold" else "", attempt.purpose)))
    return attempt.outcome + (f" ({notes})" if notes else "")


def _evidence(failure: Attempt) -> Iterator[str]:
    lines = printable(failure.details.removeprefix(failure.message)).strip("\n").splitlines()
    if len(lines) > _DETAIL_LINES:
        lines = [*lines[: _DETAIL_LINES - 40], "[... the report has the rest ...]", *lines[-40:]]
    if failure.details.startswith(failure.message + " ("):
        lines[0] = lines[0].strip()
    if lines:
        yield ""
        yield textwrap.indent("\n".join(line[:1000] for line in lines), "    ")
        yield ""
    # Where the details are silent, as after a crash, the last words of the ranks are what there is.
    for rank in [rank for rank in failure.ranks if rank.output.strip() and rank.status != "passed"][:4]:
        end = printable(rank.output).strip("\n").splitlines()[-_OUTPUT_LINES:]
        yield f"  end of the output of {rank.name}" + (f" ({rank.log}):" if rank.log else ":")
        yield from (f"    {line[:300]}" for line in end)


def _rates(results: Sequence[Result]) -> Iterator[str]:
    lines = []
    for result in results:
        executed = [attempt for attempt in result.attempts if attempt.outcome != "skipped"]
        if executed:
            failed = sum(attempt.outcome in ("failed", "xfailed") for attempt in executed)
            lines.append(
                f"{failed}/{len(executed)} failed ({failed / len(executed):.0%})  {one_line(result.id)}"
            )
    yield from _section("Failure rates", lines)


def _python_warnings(results: Sequence[Result]) -> Iterator[str]:
    """A test counts once for each text, however often it ran."""
    counts: Counter[str] = Counter()
    for result in results:
        counts.update(dict.fromkeys((text for each in result.attempts for text in each.warnings), 1))
    yield from _grouped("Python's warnings", counts, "other warning")


def _starts(results: Sequence[Result]) -> Iterator[str]:
    attempts = (attempt for result in results for attempt in result.attempts if attempt.start_reason)
    slow = Counter(f"{attempt.start}: {attempt.start_reason}" for attempt in attempts)
    yield from _grouped("Attempts that could not start in the fastest way", slow)


def _why(result: Result) -> str:
    reason = one_line(result.reason, 200) or "no reason given"
    if result.entry:
        return f"{reason} [skiplist {one_line(result.entry.rpartition(':')[0])}]"
    return f"{reason} [requirement]" if result.skip_source == "requirement" else reason


def _want_of_gpus(run: Run) -> Iterator[str]:
    reasons = (
        each.reason for each in run.results if each.outcome == "skipped" and each.skip_source != "skiplist"
    )
    if run.info.machine and (needs := wanting_gpus(run.info.machine, reasons)):
        yield ""
        tests = counted(len(needs), "test")
        yield f"{tests} skipped for want of GPUs. To run here: --virtual-gpus {max(needs)}"


def _verification(run: Run) -> Iterator[str]:
    verified = [
        each for each in run.results if any(attempt.purpose == "verification" for attempt in each.attempts)
    ]
    firsts = (each.attempts[0] for each in run.results if each.attempts)
    warm = max(len(verified), sum(each.outcome == "passed" and each.warm for each in firsts))
    if verified or "--verify-cold" in run.info.arguments:
        failed = sum(result.fails_only_cold for result in verified)
        yield f"Verified cold: {len(verified):,} of {warm:,} that passed warm; {failed:,} failed."


def _section(title: str, lines: Sequence[str]) -> Iterator[str]:
    if lines:
        yield ""
        yield click.style(f"{title}:", bold=True)
        yield from (f"  {line}" for line in lines)


def _grouped(title: str, counts: Counter[str], other: str = "other reason") -> Iterator[str]:
    ranked = counts.most_common()
    lines = [f"{count:>4}  {one_line(reason)}" for reason, count in ranked[:_GROUPS]]
    if rest := ranked[_GROUPS:]:
        lines.append(f"{sum(count for _, count in rest):>4}  for {counted(len(rest), other)}")
    yield from _section(title, lines)


def _verdict(run: Run) -> Iterator[str]:
    counts = Counter(result.outcome for result in run.results)
    if run.info.machine:
        yield f"Machine: {one_line(run.info.machine.describe())}"
    if not run.finished:
        yield click.style("INTERRUPTED: the run did not finish.", fg="red", bold=True)
    elif counts.keys() == {"skipped"}:
        yield click.style("NOTHING WAS EXECUTED: every selected test was skipped.", fg="yellow", bold=True)
    tally = ", ".join(
        f"{counts[each]} {each.replace('_', ' ')}" for each in get_args(Outcome) if counts[each]
    )
    colour = "red" if any(result.fails_run for result in run.results) else "green"
    took = f" in {run.duration:.1f}s" if run.duration else ""
    yield click.style((tally or "no tests") + took, fg=colour, bold=True)


def wanting_gpus(machine: Machine, skip_reasons: Iterable[str]) -> list[int]:
    """For each skip that virtual GPUs would lift, how many it needs."""
    if machine.virtual_gpus or not can_have_virtual_gpus(machine):
        return []
    needs = (read_reason(reason).need for reason in skip_reasons)
    counts = range(machine.gpus, MAX_VIRTUAL_GPUS + 1)
    enough = (next((gpus for gpus in counts if need.holds({"gpus": gpus})), 0) for need in needs if need)
    return [gpus for gpus in enough if gpus > machine.gpus]
