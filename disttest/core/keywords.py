"""`-k` expressions, in pytest's syntax.

    either: both ('or' both)*
    both:   single ('and' single)*
    single: 'not' single | '(' either ')' | word

A word holds if it is part of the test's id or of a mark's name, in any letter case.
"""

import re
from collections.abc import Callable, Iterable

from disttest.core.errors import InputError

MAX_DEPTH = 100

_Check = Callable[[str], bool]


class Keyword:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        self._tokens = [(match[0], match.start()) for match in re.finditer(r"[()]|[^\s()]+", expression)]
        self._tokens.append(("", len(expression)))
        self._tokens.reverse()
        self._check = self._either(0) if expression.strip() else lambda text: True
        if self._tokens[-1][0]:
            raise self._error("'and', 'or' or the end")

    def holds(self, test_id: str, marks: Iterable[str] = ()) -> bool:
        return self._check(" ".join((test_id, *marks)).lower())

    def _either(self, depth: int) -> _Check:
        parts = [self._both(depth)]
        while self._accept("or"):
            parts.append(self._both(depth))
        return parts[0] if len(parts) == 1 else lambda text: any(part(text) for part in parts)

    def _both(self, depth: int) -> _Check:
        parts = [self._single(depth)]
        while self._accept("and"):
            parts.append(self._single(depth))
        return parts[0] if len(parts) == 1 else lambda text: all(part(text) for part in parts)

    def _single(self, depth: int) -> _Check:
        if depth > MAX_DEPTH:
            raise InputError(f"-k: nested deeper than the limit of {MAX_DEPTH} levels")
        if self._accept("not"):
            negated = self._single(depth + 1)
            return lambda text: not negated(text)
        if self._accept("("):
            inner = self._either(depth + 1)
            if not self._accept(")"):
                raise self._error("')'")
            return inner
        if self._tokens[-1][0] in ("", ")", "and", "or"):
            raise self._error("a word, 'not' or '('")
        word = self._tokens.pop()[0].lower()
        return lambda text: word in text

    def _accept(self, token: str) -> bool:
        return self._tokens[-1][0] == token and bool(self._tokens.pop())

    def _error(self, expected: str) -> InputError:
        token, position = self._tokens[-1]
        found = repr(token) if token else "the end"
        return InputError(
            f"-k {self._expression!r}: column {position + 1}: expected {expected}, found {found}"
        )
