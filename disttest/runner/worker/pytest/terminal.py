"""What pytest and its plugins write to the terminal, kept for the runner to show."""

import contextlib
import io
from collections.abc import Iterator

from disttest.runner.protocol.events import Printed
from disttest.runner.worker.agent import agent
from disttest.runner.worker.error_text import clip


class Screen(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self) -> None:
        self._parts: list[str] = []

    def write(self, text: str) -> int:
        self._parts.append(text)
        return len(text)

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        length = len(self._parts)
        yield
        del self._parts[length:]

    def take(self) -> str:
        text = "".join(self._parts)
        self._parts.clear()
        return text.strip("\n") if text.strip() else ""

    def say(self) -> None:
        if self._parts and (text := self.take()):
            agent.tell(Printed(clip(text, 1 << 24)))
