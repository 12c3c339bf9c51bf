"""Passes that prove nothing, because a `return` in the test's source skipped it on that machine."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from disttest.core.files import find_file
from disttest.core.text import counted
from disttest.skips.source.conditions import flags_of
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.modules import Function, Module, blocks_of
from disttest.skips.source.skip import SourceSkip
from disttest.track.join import Test
from disttest.track.parity.compare import Candidate, Comparison, Side, passes
from disttest.track.table import Case, Scope, Table, as_case

AT_ONCE = "returns at once, and so tests nothing"
EARLY = "returns early, and so tests less than on the reference"

_ASSERTION = re.compile(r"\b(_?assert\w*|raises)$")


class _Return(NamedTuple):
    skip: SourceSkip
    at_once: bool
    """Only a docstring, imports and the conditions of its `if`s come before it."""


class EarlyReturns:
    """Turns such passes into skips. `roots` are the folders that a report's ids may start from."""

    def __init__(self, skips: SourceSkips, roots: Sequence[Path]) -> None:
        self._skips, self._roots = skips, roots
        self._file = cache(self._file_with_returns)
        self._places = cache(_returns_that_skip)

    def mark_reference(self, reference: Side) -> None:
        flags, table = flags_of(reference.facts, {}), reference.report.table
        for test, returns in self._passes(table, lambda *test: test):
            if any(each.at_once and each.skip.applies(flags) for each in returns):
                _skip(table, test, AT_ONCE)

    def mark_candidate(self, candidate: Candidate, comparison: Comparison) -> None:
        side, joined = candidate.side, candidate.joined
        flags, reference_flags = flags_of(side.facts, {}), flags_of(comparison.reference.facts, {})
        undecided = []
        for table, spelled in ((joined.table, candidate.spelling), (joined.rest, lambda *test: test)):
            for test, returns in self._passes(table, spelled):
                own = [each for each in returns if not each.skip.applies(reference_flags)]
                counting = (each for each in returns if each.at_once or each in own)
                if taken := [each for each in counting if each.skip.applies(flags)]:
                    _skip(table, test, AT_ONCE if any(each.at_once for each in taken) else EARLY)
                else:
                    undecided += [each.skip for each in own if each.skip.applies(flags) is None][:1]
        if not undecided:
            return
        doubt = (
            f"{side.label}: {counted(len(undecided), 'passed test')} may have returned early, "
            f"as at {undecided[0].place}"
        )
        if side.facts.get("platform"):
            comparison.warnings.append(
                f"{doubt}; the machine's facts do not decide `{undecided[0].condition}`"
            )
        else:
            comparison.holes.append(f"{doubt}; its platform is unknown, so give --machine {side.label}=NAME")

    def _passes(
        self, table: Table, spelled: Callable[[Scope, str], Test]
    ) -> Iterator[tuple[Test, list[_Return]]]:
        """The passed tests that have such a `return`, whatever its condition."""
        for scope, tests in table.items():
            if not (tests and (path := self._file(spelled(scope, next(iter(tests)))[0].file))):
                continue
            for name in (name for name, record in tests.items() if passes(record)):
                own, own_name = spelled(scope, name)
                returns = [
                    _Return(skip, skip.is_exact and places[skip.line])
                    for skip in self._skips.covering(path, own._replace(variant=()).id(own_name))
                    if skip.action == "return" and skip.line in (places := self._places(skip.module))
                ]
                if returns:
                    yield (scope, name), returns

    def _file_with_returns(self, file: str) -> Path | None:
        path = find_file(file, self._roots) if file.endswith(".py") else None
        # Only the file and those of its base classes are read for this, not all that it imports.
        skips = self._skips.tests_under([(path, file)]) if path else ()
        return path if any(skip.action == "return" for skip in skips) else None


def _skip(table: Table, test: Test, message: str) -> None:
    scope, name = test
    table[scope][name] = Case("skipped", as_case(table[scope][name]).duration, message)


def _returns_that_skip(module: Module) -> dict[int, bool]:
    """The line of each `return` that leaves code out, and whether nothing can have run before it.

    One whose own branch asserts is not among them: the test checks something else on that machine.
    """
    found = {}

    def visit(block: Sequence[ast.stmt], is_first: bool, is_last: bool) -> None:
        for place, statement in enumerate(block):
            ends = is_last and statement is block[-1]
            if isinstance(statement, ast.Return) and not ends and not any(map(_asserts, block[:place])):
                found[statement.lineno] = is_first
            is_new, is_if = isinstance(statement, Function), isinstance(statement, ast.If)
            # A `return` also leaves out the other branches, and a loop's further rounds.
            goes_straight = isinstance(statement, ast.If | ast.With) and len(blocks_of(statement)) == 1
            for inner in blocks_of(statement):
                visit(inner, is_new or (is_first and is_if), is_new or (ends and goes_straight))
            is_first = is_first and _is_preamble(statement)

    # The module's own tree has lost its functions' bodies.
    visit(Module(module.path, module.data).tree.body, is_first=True, is_last=True)
    return found


def _is_preamble(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)


def _asserts(statement: ast.stmt) -> bool:
    return any(
        isinstance(node, ast.Assert)
        or (isinstance(node, ast.Call) and _ASSERTION.search(ast.unparse(node.func)))
        for node in ast.walk(statement)
    )
