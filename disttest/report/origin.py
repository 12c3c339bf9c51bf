"""When a run was, and what it tested, in words."""

from datetime import datetime, timezone
from typing import NamedTuple

from disttest.core.result import RunInfo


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
    try:
        moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
        if moment.tzinfo is None:
            return f"{moment:%Y-%m-%d %H:%M}"
        return f"{moment.astimezone(timezone.utc):%Y-%m-%d %H:%M} UTC"
    except (ValueError, OverflowError):
        return text
