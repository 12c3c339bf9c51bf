"""The elements inside a testcase, and the message and attempt that each stands for."""

import re

from disttest.core.result import Attempt, FailureKind, RankReport
from disttest.report.junit.size import MESSAGE_LIMIT, TEXT_LIMIT, clip

# pytest gives every file that did not import one of these messages, and the cause only in the text.
COLLECTION = ("collection failure", "collection skipped")
_SKIP_TUPLE = re.compile(r""", \d+, ['"](?:Skipped: )?""")
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception)\b")


class Child:
    """An element of a testcase."""

    __slots__ = ("attributes", "size", "tag", "text")

    def __init__(self, tag: str, attributes: dict[str, str]) -> None:
        self.tag = tag
        self.attributes = attributes
        self.text: list[str] = []
        self.size = 0

    def append(self, text: str) -> None:
        self.text.append(text)
        self.size += len(text)
        if self.size > 4 * TEXT_LIMIT:
            whole = "".join(self.text)
            self.text = [whole[: TEXT_LIMIT // 2], "\n[...]\n", whole[-TEXT_LIMIT // 2 :]]
            self.size = TEXT_LIMIT

    def message(self) -> str:
        if message := self.attributes.get("message"):
            if message in COLLECTION and (cause := self.collection_cause()):
                message = f"{message}: {cause}"
            return clip(message, MESSAGE_LIMIT)
        lines = "".join(self.text).strip().splitlines() or [""]
        # Python names the error below its traceback, and other languages above.
        return lines[-1 if lines[0].startswith("Traceback") else 0].strip()[:MESSAGE_LIMIT]

    def collection_cause(self) -> str:
        text = "".join(self.text).strip()
        if self.tag == "skipped":
            start = _SKIP_TUPLE.search(text)  # ('test_x.py', 2, 'Skipped: why')
            return text[start.end() : -2] if start else ""
        raised = [line[1:].strip() for line in text.splitlines() if line.startswith("E  ")]
        return next((line for line in reversed(raised) if _EXCEPTION.match(line)), "".join(raised[:1]))

    def attempt(self, duration: float, ranks: tuple[RankReport, ...] = ()) -> Attempt:
        kind: FailureKind = "error" if self.tag.endswith("rror") else "assertion"
        return Attempt("failed", duration, kind, self.message(), "".join(self.text).strip(), ranks=ranks)
