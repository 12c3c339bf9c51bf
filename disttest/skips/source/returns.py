"""The `return`s by which a test passes on some machines without running its code.

These only correct a comparison's counts. They are no `SourceSkip`s, so nothing lifts or removes them.
A `return` is looked for in the test, and in the functions of its file, its class and its bases that the test
uses, if their names have `test` in them or calling one is all that the test does.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from disttest.core.files import shown
from disttest.skips.source.classes import origin
from disttest.skips.source.conditions import Resolver, holds, local_names, platforms_in, unknown
from disttest.skips.source.flags import Flags, flags_of
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.modules import Function, Module, blocks_of, check_limits, functions_in, parse

_BARE_RETURN = re.compile(r"\breturn(?: None)?\s*(?:#.*)?$", re.MULTILINE)
_ASSERTION = re.compile(r"\b(_?assert\w*|raises)$")
_NO_MACHINE = flags_of({}, {})


class Guard(NamedTuple):
    """A condition under which a statement is reached."""

    text: str
    term: ast.expr

    @property
    def is_about_machine(self) -> bool:
        """Unlike a rank, a parameter, or a mode that an environment variable switches on."""
        term = self.term
        has_flag = any(isinstance(node, ast.Name) and node.id[0] != "?" for node in ast.walk(term))
        is_open = has_flag and holds(term, _NO_MACHINE) is None
        return is_open or bool(platforms_in(term) or platforms_in(term, negated=True))


class Return(NamedTuple):
    place: str
    issue: str | None
    guards: tuple[Guard, ...]
    at_once: bool
    """Only a docstring, imports and the conditions of `if`s come before it, and nothing runs after it."""

    @property
    def condition(self) -> str:
        return " and ".join(guard.text for guard in self.guards)

    def is_taken(self, flags: Flags) -> bool | None:
        """None where the flags do not decide."""
        return holds(ast.BoolOp(ast.And(), [guard.term for guard in self.guards]), flags)


class _Step(NamedTuple):
    """A statement in a function."""

    statement: ast.stmt
    before: Sequence[ast.stmt]
    """The statements before it in its own block."""
    guards: tuple[Guard, ...]
    is_first: bool
    is_last: bool


class _Definition(NamedTuple):
    """A function or method of a file. Its node may lack its body, which `_parsed` gives."""

    module: Module
    origin: str
    node: Function

    @property
    def text(self) -> str:
        return self.module.lines_of(self.node)


class Returns:
    """Few functions have or reach such a `return`, so the text picks those that are worth parsing."""

    def __init__(self, skips: SourceSkips) -> None:
        self._skips, self._resolver = skips, Resolver(skips.modules)
        self._in_file, self._parsed = cache(self._definitions), cache(_parsed)
        self._returning, self._suspects = cache(self._names_that_return), cache(self._names_that_may_return)

    def any_in(self, path: Path) -> bool:
        """Whether a test file, or the file of a base class, has such a `return`."""
        return bool(self._suspects(path))

    def of(self, path: Path, classes: Sequence[str], name: str) -> list[Return]:
        module = self._skips.modules.get(path)
        test = module and self._skips.written.find(module, classes, name)
        if not (test and test.name in self._suspects(path)):
            return []
        home, *lineage = test.origins
        definition = self._method(lineage, test.name) or self._find(home)
        return list(self._follow(definition, lineage, set())) if definition else []

    def _names_that_may_return(self, path: Path) -> set[str]:
        """Those of the functions with such a `return`, and of all that mention one, however indirectly."""
        module = self._skips.modules.get(path)
        tests = self._skips.written.of(module) if module else ()
        files = {each.rpartition("::")[0] for test in tests for each in test.origins}
        names = new = {name for file in files for name in self._returning(file)}
        while new:
            mention = re.compile(rf"\b(?:{'|'.join(new)})\b")
            definitions = (each for file in files for each in self._in_file(file).values())
            new = {each.node.name for each in definitions if mention.search(each.text)} - names
            names = names | new
        return names

    def _names_that_return(self, file: str) -> set[str]:
        return {
            each.node.name
            for each in self._in_file(file).values()
            if _BARE_RETURN.search(each.text)
            for function in ast.walk(self._parsed(each))
            if isinstance(function, Function) and any(map(_skips_code, self._steps(each.module, function)))
        }

    def _follow(
        self, caller: _Definition, lineage: Sequence[str], followed: set[Function]
    ) -> Iterator[Return]:
        """`lineage` has the origins of the test's class and of each of its bases."""
        if caller.node in followed:
            return
        followed.add(caller.node)
        module = caller.module
        for step in self._steps(module, self._parsed(caller)):
            if _skips_code(step):
                line = step.statement.lineno
                issue = next((s.issue for s in self._skips.in_file(module.path) if s.line == line), None)
                yield Return(f"{shown(module.path)}:{line}", issue, step.guards, step.is_first)
            # Whatever else decides about a call, as a loop does, the call is taken to happen.
            guards = tuple(guard for guard in step.guards if guard.is_about_machine)
            for node, is_all in _uses(step):
                if callee := self._callee(node, caller, lineage):
                    for each in self._follow(callee, lineage, set(followed) if guards else followed):
                        yield each._replace(guards=guards + each.guards, at_once=each.at_once and is_all)

    def _callee(self, node: ast.expr, caller: _Definition, lineage: Sequence[str]) -> _Definition | None:
        own_class = caller.origin.rpartition(".")[0]
        match node:
            case ast.Name(name):
                inner = dict(functions_in(self._parsed(caller).body, "")).get(name)
                return caller._replace(node=inner) if inner else self._find(origin(caller.module, name))
            case ast.Attribute(ast.Name("self" | "cls"), name):
                return self._method(lineage, name)
            case ast.Attribute(ast.Call(ast.Name("super")), name) if own_class in lineage:
                return self._method(lineage[lineage.index(own_class) + 1 :], name)
            case ast.Attribute(base, name) if found := self._skips.modules.definition(caller.module, base):
                named = origin(*found)
                return self._method(lineage[lineage.index(named) :], name) if named in lineage else None
        return None

    def _method(self, classes: Sequence[str], name: str) -> _Definition | None:
        return next(filter(None, (self._find(f"{each}.{name}") for each in classes)), None)

    def _find(self, key: str) -> _Definition | None:
        return self._in_file(key.rpartition("::")[0]).get(key)

    def _definitions(self, file: str) -> dict[str, _Definition]:
        if not (module := self._skips.modules.get(Path(file))):
            return {}
        functions = functions_in(module.tree.body, origin(module, ""))
        return {key: _Definition(module, key, node) for key, node in functions}

    def _steps(self, module: Module, function: Function) -> Iterator[_Step]:
        local = cache(lambda: local_names(function))

        def guard(statement: ast.stmt, block: Sequence[ast.stmt]) -> tuple[Guard, ...]:
            if not isinstance(statement, ast.If):
                return () if isinstance(statement, ast.With) else (Guard("...", unknown("...")),)
            test = statement.test if block is statement.body else ast.UnaryOp(ast.Not(), statement.test)
            return (Guard(ast.unparse(test), self._resolver.term(module, test, local())),)

        def visit(
            block: Sequence[ast.stmt], guards: tuple[Guard, ...], first: bool, last: bool
        ) -> Iterator[_Step]:
            for place, statement in enumerate(block):
                ends = last and statement is block[-1]
                if isinstance(statement, Function | ast.ClassDef):
                    pass
                elif blocks := blocks_of(statement):
                    # A `return` also leaves out the other branches, and a loop's further rounds.
                    ends = ends and isinstance(statement, ast.If | ast.With) and len(blocks) == 1
                    starts = first and isinstance(statement, ast.If)
                    for inner in blocks:
                        yield from visit(inner, guards + guard(statement, inner), starts, ends)
                else:
                    yield _Step(statement, block[:place], guards, first, ends)
                first = first and _is_preamble(statement)

        return visit(function.body, (), first=True, last=True)


def _skips_code(step: _Step) -> bool:
    """A `return` whose own branch asserts is none: the test checks something else on that machine."""
    match step.statement:
        case ast.Return(None | ast.Constant(None)) if not step.is_last:
            return any(guard.is_about_machine for guard in step.guards) and not any(
                map(_asserts, step.before)
            )
    return False


def _uses(step: _Step) -> Iterator[tuple[ast.expr, bool]]:
    """The names worth following in a statement, each with whether its call is all that the function does."""
    match step.statement if step.is_first and step.is_last else None:
        case ast.Expr(ast.Call(called) | ast.Await(ast.Call(called))) | ast.Return(ast.Call(called)):
            yield called, True
    for node in ast.walk(step.statement):
        match node:
            case ast.Name(name) | ast.Attribute(_, name) if "test" in name:
                yield node, False


def _parsed(definition: _Definition) -> Function:
    """The function with its body, and with the line numbers that it has in its file."""
    node = definition.node
    opening = "\n" * (node.lineno - 2) + "if True:\n" if node.col_offset else "\n" * (node.lineno - 1)
    try:
        check_limits(tree := parse(opening + definition.text))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return node
    return next(function for _, function in functions_in(tree.body, ""))


def _is_preamble(statement: ast.stmt) -> bool:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, ast.Import | ast.ImportFrom)


def _asserts(statement: ast.stmt) -> bool:
    return any(
        isinstance(node, ast.Assert)
        or (isinstance(node, ast.Call) and _ASSERTION.search(ast.unparse(node.func)))
        for node in ast.walk(statement)
    )
