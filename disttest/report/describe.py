"""Runs and attempts in words, for every kind of report."""

from typing import NamedTuple

from disttest.core.dates import parse_time
from disttest.core.result import Attempt, RunInfo

_STARTS = {"module": "warm, from the test module", "libraries": "warm, from the libraries", "cold": "cold"}


class Fact(NamedTuple):
    label: str
    text: str
    whole: str = ""
    """Where `text` is shortened."""


def origin_facts(info: RunInfo) -> list[Fact]:
    origin = info.origin
    edited = ", edited" if origin.dirty else ""
    facts = (
        Fact("date", _moment(info.started), info.started),
        Fact("commit", origin.commit[:10] + edited if origin.commit else "", origin.commit or ""),
        Fact("branch", origin.branch or ""),
        Fact("torch commit", (origin.torch_commit or "")[:10], origin.torch_commit or ""),
    )
    return [fact for fact in facts if fact.text]


def origin_line(info: RunInfo) -> str:
    return ", ".join(f"{label} {text}".removeprefix("date ") for label, text, _ in origin_facts(info))


def _moment(text: str) -> str:
    moment = parse_time(text)
    return f"{moment:%Y-%m-%d %H:%M} UTC" if moment else text


def describe_attempt(number: int, attempt: Attempt) -> str:
    purpose = f" ({attempt.purpose})" if attempt.purpose else ""
    line = f"attempt {number}{purpose}: {attempt.outcome} in {attempt.duration:.2f} s"
    if attempt.start:
        line += f", started {_STARTS.get(attempt.start, attempt.start)}"
    return f"{line} ({attempt.start_reason})" if attempt.start_reason else line


def rank_output(attempt: Attempt) -> str:
    return "\n".join(
        f"--- {rank.name}{': ' if rank.status else ''}{rank.status} ---\n{rank.output}".rstrip()
        for rank in attempt.ranks
    )
