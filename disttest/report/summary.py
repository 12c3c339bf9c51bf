"""The end of a run on a terminal: failures, warnings, skips by reason, and the count."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice

from disttest.core.pytest_options import Wishes
from disttest.core.result import Attempt, Result, Run
from disttest.core.skip_reasons import read_reason
from disttest.core.text import counted, one_line, printable
from disttest.hardware.machine import MAX_VIRTUAL_GPUS, can_have_virtual_gpus
from disttest.report.describe import commonest, is_all_skipped, tally
from disttest.report.folding import folded, without_echoes
from disttest.report.outline import bold
from disttest.report.rerun import hunt_command, rerun_command

# These limits keep a run in which everything broke from flooding the terminal. The report has the rest.
_FULL_FAILURES = 20
_DETAIL_LINES = 200
_OUTPUT_LINES = 12
_REASONS = 15
_ATTEMPTS = 12
_CUT = "[... the report has the rest ...]"
_NO_RANK = re.compile(r"variable (RANK|WORLD_SIZE) expected|KeyError: '((LOCAL_)?RANK|WORLD_SIZE)'")


def summary_lines(run: Run, repeated: bool = False, wishes: Wishes | None = None) -> Iterator[str]:
    """`repeated` says that tests ran several times on purpose, and adds their failure rates."""
    results, wishes = run.results, wishes or Wishes()
    troubled = [result for result in results if result.outcome in ("failed", "flaky", "xpassed")]
    troubled.sort(key=lambda result: not result.fails_run)
    for number, result in enumerate(troubled):
        command = rerun_command(run.info, result, on_terminal=True)
        in_full = wishes.shows_tracebacks and number < _FULL_FAILURES and result.fails_run
        yield from _trouble(result, command, hunt_command(run.info, result), wishes, in_full=in_full)
    cut_short = [each for each in results if each.attempts and each.attempts[-1].outcome == "not_run"]
    for number, result in enumerate(cut_short):
        yield from ("", f"{bold('NOT RUN', 'red')} {one_line(result.id)}")
        yield f"  {one_line(result.attempts[-1].message)}"
        if wishes.shows_tracebacks and number < _FULL_FAILURES:
            yield from detail_lines(result.attempts[-1], whole=wishes.shows_all_frames)
    yield from _section("Failure rates", _failure_rates(results) if repeated else ())
    of_tests = (f"{each.id}: {text}" for each in results for text in each.warnings)
    yield from _section("Warnings", map(one_line, (*run.info.warnings, *of_tests)))
    # Each text counts once for a test, however often the test ran.
    texts = (dict.fromkeys(text for a in each.attempts for text in a.warnings) for each in results)
    if wishes.shows_warnings:
        yield from _counts("Python's warnings", chain.from_iterable(texts), "warning")
    slow = (f"{a.start}: {a.start_reason}" for each in results for a in each.attempts if a.start_reason)
    yield from _counts("Attempts that could not start in the fastest way", slow)
    for outcome, title in (("skipped", "Skipped"), ("xfailed", "Failed as expected"), ("not_run", "Not run")):
        yield from _counts(title, (_reason(each) for each in results if each.outcome == outcome))
    lifted = (each.outcome for each in results if each.lifted)
    yield from _counts("With a skip in their source lifted", lifted)
    yield from _virtual_gpu_advice(run)
    yield ""
    yield from _verification(run)
    yield from _verdict(run)


def _trouble(result: Result, command: str, hunt: str, wishes: Wishes, *, in_full: bool) -> Iterator[str]:
    failure = result.failure
    label = result.outcome.upper() + (f" ({failure.kind})" if failure and failure.kind else "")
    if result.tolerated:
        label += ", tolerated by " + ("a flaky entry" if result.action == "flaky" else "retries")
    yield ""
    yield f"{bold(label, 'red' if result.fails_run else 'yellow')} {one_line(result.id)}"
    if failure is None:
        yield f"  passed, but is expected to fail: {one_line(result.reason)}"
        if result.entry:
            yield f"  remove it from {one_line(result.entry)}"
    else:
        yield f"  {one_line(failure.message)}"
        if in_full:
            yield from detail_lines(failure, whole=wishes.shows_all_frames)
            yield from _last_words(failure, whole=wishes.shows_all_frames) if wishes.shows_output else ()
        if _NO_RANK.search(failure.message) and [rank.name for rank in failure.ranks] in ([], ["main"]):
            yield "  If it is written for torchrun, add --world-size N, or `launch: ranks` to its manifest."
    if len(result.attempts) > 1:
        yield "  attempts: " + _attempts(result.attempts)
    if command:
        yield f"  rerun: {printable(command)}"
    if hunt:
        yield f"  look for a race: {printable(hunt)}"


def _attempts(attempts: Sequence[Attempt]) -> str:
    words = []
    for word, alike in groupby(attempts, _attempt):
        count = len(list(alike))
        words += [word] * count if count <= 3 else [f"{word} {count:,} times"]
    if len(words) > _ATTEMPTS:
        words[_ATTEMPTS - 4 : -3] = [_CUT]
    return ", ".join(words)


def _attempt(attempt: Attempt) -> str:
    notes = " ".join(filter(None, ("cold" if attempt.start == "cold" else "", attempt.purpose)))
    return attempt.outcome + (f" ({notes})" if notes else "")


def detail_lines(failure: Attempt, *, whole: bool = False) -> Iterator[str]:
    details = failure.details if whole else folded(failure.details)
    lines = printable(details.removeprefix(failure.message)).strip("\n").splitlines()
    if len(lines) > _DETAIL_LINES and not whole:
        lines = [*lines[: _DETAIL_LINES - 40], _CUT, *lines[-40:]]
    if failure.details.startswith(failure.message + " ("):
        lines[0] = lines[0].strip()
    if lines:
        yield ""
        yield textwrap.indent("\n".join(line[:1000] for line in lines), "    ")
        yield ""


def _last_words(failure: Attempt, *, whole: bool) -> Iterator[str]:
    """Where the details are silent, as after a crash, the last words of the ranks are what there is."""
    ranks = (rank for rank in failure.ranks if rank.status != "passed")
    outputs = ((x, x.output if whole else without_echoes(x.output, failure.details)) for x in ranks)
    for rank, output in islice(((rank, output) for rank, output in outputs if output.strip()), 4):
        end = printable(output).strip("\n").splitlines()[-_OUTPUT_LINES:]
        yield f"  end of the output of {rank.name}" + (f" ({rank.log}):" if rank.log else ":")
        yield from (f"    {line[:300]}" for line in end)


def _failure_rates(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        if executed := [attempt for attempt in result.attempts if attempt.outcome != "skipped"]:
            failed = sum(attempt.outcome in ("failed", "xfailed") for attempt in executed)
            yield f"{failed}/{len(executed)} failed ({failed / len(executed):.0%})  {one_line(result.id)}"


def _reason(result: Result) -> str:
    reason = one_line(result.reason, 200) or "no reason given"
    if result.entry:
        return f"{reason} [skiplist {result.entry.rpartition(':')[0]}]"
    return f"{reason} [requirement]" if result.skip_source == "requirement" else reason


def _virtual_gpu_advice(run: Run) -> Iterator[str]:
    machine = run.info.machine
    if not machine or machine.virtual_gpus or not can_have_virtual_gpus(machine):
        return
    skipped = (each for each in run.results if each.outcome == "skipped" and each.skip_source != "skiplist")
    needs = filter(None, (read_reason(each.reason).need for each in skipped))
    possible = range(machine.gpus, MAX_VIRTUAL_GPUS + 1)
    enough = (next((gpus for gpus in possible if need.holds({"gpus": gpus})), 0) for need in needs)
    if more := [gpus for gpus in enough if gpus > machine.gpus]:
        yield ""
        tests = counted(len(more), "test")
        yield f"{tests} skipped for want of GPUs. To run here: --virtual-gpus {max(more)}"


def _verification(run: Run) -> Iterator[str]:
    verified = [
        each for each in run.results if any(attempt.purpose == "verification" for attempt in each.attempts)
    ]
    firsts = (each.attempts[0] for each in run.results if each.attempts)
    warm = max(len(verified), sum(each.outcome == "passed" and each.warm for each in firsts))
    if verified or "--verify-cold" in run.info.arguments:
        failed = sum(result.fails_only_cold for result in verified)
        yield f"Verified cold: {len(verified):,} of {warm:,} that passed warm; {failed:,} failed."


def _section(title: str, lines: Iterable[str]) -> list[str]:
    indented = [f"  {line}" for line in lines]
    return ["", bold(f"{title}:"), *indented] if indented else []


def _counts(title: str, texts: Iterable[str], noun: str = "reason") -> list[str]:
    rows = commonest(texts, _REASONS, noun)
    return _section(title, (f"{count:>4}  {one_line(text)}" for count, text in rows))


def _verdict(run: Run) -> Iterator[str]:
    if run.info.machine:
        yield f"Machine: {one_line(run.info.machine.describe())}"
    if not run.finished:
        yield bold("INTERRUPTED: the run did not finish.", "red")
    elif is_all_skipped(run):
        yield bold("NOTHING WAS EXECUTED: every selected test was skipped.", "yellow")
    took = f" in {run.duration:.1f}s" if run.duration else ""
    yield bold(tally(run) + took, "red" if any(result.fails_run for result in run.results) else "green")
