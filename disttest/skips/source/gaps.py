"""What the tests' source says about gaps: which line made a skip, and which passes were early returns.

A test returns early where a condition on the machine leaves it nothing to run, or leads to a bare `return`
with nothing in place of the rest. That only corrects a comparison's counts. It is no `SourceSkip`, so nothing
lifts or removes it. It is looked for in the test, and in the functions of its file, its class and its bases
that the test uses, if their names have `test` in them or calling one is all that the test does.
"""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from disttest.core.files import shown
from disttest.skips.source.conditions import Flags, flags_of, holds, local_names, names_a_platform, unknown
from disttest.skips.source.inventory import SourceSkips, origin
from disttest.skips.source.modules import Function, Module, blocks_of, check_limits, functions_in, parse
from disttest.skips.source.skip import Cause, SourceSkip, all_of
from disttest.track.checkout import AT_ONCE, EARLY, EarlyReturn, Facts, SkipLine
from disttest.track.table import Test

_MAY_END_EARLY = re.compile(
    r"\breturn(?: None| True| False| 0)?\s*(?:#.*)?$|^([ \t]+)if\b(?![\s\S]*?^\1(?!el(?:if|se)\b)\w)",
    re.MULTILINE,
)
"""A `return` without a result, or an `if` after which no line of code has the same indentation."""
_TESTS_NOTHING = frozenset(("print", "debug", "info", "warn", "warning", "error", "destroy_process_group"))
"""The calls that only print, log or tidy up. Any other may be a check."""
_BARE = ("return", "return None")
_NO_MACHINE = flags_of({}, {})


def _is_about_machine(guard: Cause) -> bool:
    """Unlike a rank, a parameter, or a mode that an environment variable switches on."""
    has_flag = any(isinstance(node, ast.Name) and node.id[0] != "?" for node in ast.walk(guard.term))
    return (has_flag and holds(guard.term, _NO_MACHINE) is None) or names_a_platform(guard.term)


class _Return(NamedTuple):
    place: str
    issue: str | None
    guard: Cause
    """The condition under which it is reached."""
    at_once: bool
    """Nothing runs before it or after it, not even a call that only logs."""
    is_bare: bool
    """Unlike `return False` or a function's end, which count only where they come at once."""

    def is_taken(self, flags: Flags) -> bool | None:
        """None where the flags do not decide."""
        return holds(self.guard.term, flags)


class _Step(NamedTuple):
    """A statement in a function."""

    statement: ast.stmt
    before: Sequence[ast.stmt]
    """The statements before it in its own block."""
    guards: tuple[Cause, ...]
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


class GapSource:
    """The `SourceReader` of a checkout."""

    def __init__(self, skips: SourceSkips) -> None:
        self._skips, self._by_function = skips, cache(self._skips_by_function)
        self._in_file, self._parsed = cache(self._definitions), cache(_parsed)
        # Few functions have or reach such a `return`, so the text picks those that are worth parsing.
        self._returning, self._suspects = cache(self._names_that_return), cache(self._names_that_may_return)

    def may_return_early(self, path: Path) -> bool:
        return bool(self._suspects(path))

    def early_returns(self, path: Path, test: Test, facts: Facts) -> list[EarlyReturn]:
        return [
            EarlyReturn(AT_ONCE if each.at_once else EARLY, each.place, each.guard.text, bool(is_taken))
            for each in self._returns(path, test[0].classes, test[1])
            if (is_taken := each.is_taken(flags_of(facts, {}))) is not False
        ]

    def skip_line(self, path: Path, test: Test, message: str, facts: Facts) -> SkipLine | None:
        (scope, name), flags = test, flags_of(facts, {})
        if message in (AT_ONCE, EARLY):
            taken = (each for each in self._returns(path, scope.classes, name) if each.is_taken(flags))
            return next((SkipLine(each.place, each.issue, is_need=False) for each in taken), None)
        skip = _responsible(self._skips.covering(path, scope._replace(variant=()).id(name)), message, flags)
        if skip is None and scope.classes and not self._skips.written.of(path):
            # Its class is made at import, so only the function's name and the message tie it to a skip.
            alike = [each for each in self._by_function(path).get(name, ()) if _says(each, message)]
            skip = alike[0] if len(alike) == 1 else None
        return SkipLine(skip.place, skip.issue, skip.is_need) if skip else None

    def _skips_by_function(self, path: Path) -> dict[str, list[SourceSkip]]:
        named: dict[str, list[SourceSkip]] = {}
        for skip in self._skips.within_reach(path):
            for target in skip.targets:
                named.setdefault(target.rpartition(".")[2], []).append(skip)
        return named

    def _returns(self, path: Path, classes: Sequence[str], name: str) -> list[_Return]:
        test = self._skips.written.find(path, classes, name)
        if not (test and test.name in self._suspects(path)):
            return []
        home, *lineage = test.origins
        definition = self._method(lineage, test.name) or self._find(home)
        found = self._follow(definition, lineage, set()) if definition else ()
        return [each for each in found if each.is_bare or each.at_once]

    def _names_that_may_return(self, path: Path) -> set[str]:
        """Those of the functions with such a `return`, and of all that mention one, however indirectly."""
        files = {each.rpartition("::")[0] for test in self._skips.written.of(path) for each in test.origins}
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
            if _MAY_END_EARLY.search(each.text)
            for function in ast.walk(self._parsed(each))
            if isinstance(function, Function) and any(map(_skips_code, self._steps(each.module, function)))
        }

    def _follow(
        self, caller: _Definition, lineage: Sequence[str], followed: set[Function]
    ) -> Iterator[_Return]:
        """`lineage` has the origins of the test's class and of each of its bases."""
        if caller.node in followed:
            return
        followed.add(caller.node)
        module = caller.module
        for step in self._steps(module, self._parsed(caller)):
            if _skips_code(step):
                line = step.statement.lineno
                issue = next((s.issue for s in self._skips.in_file(module.path) if s.line == line), None)
                place, is_bare = f"{shown(module.path)}:{line}", ast.unparse(step.statement) in _BARE
                yield _Return(place, issue, all_of(step.guards), step.is_first, is_bare)
            # Whatever else decides about a call, as a loop does, the call is taken to happen.
            guards = list(filter(_is_about_machine, step.guards))
            for node, is_all in _uses(step):
                if callee := self._callee(node, caller, lineage):
                    for each in self._follow(callee, lineage, set(followed) if guards else followed):
                        yield each._replace(
                            guard=all_of([*guards, each.guard]), at_once=each.at_once and is_all
                        )

    def _callee(self, node: ast.expr, caller: _Definition, lineage: Sequence[str]) -> _Definition | None:
        own_class = caller.origin.rpartition(".")[0]
        match node:
            case ast.Name(name):
                inner = dict(functions_in(self._parsed(caller).body)).get(name)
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
        local = cache(lambda: self._local_terms(module, function))

        def guard(statement: ast.stmt, block: Sequence[ast.stmt]) -> tuple[Cause, ...]:
            match statement:
                case ast.If(_, body):
                    return (self._skips.reader.branch(module, statement, block is body, local()),)
                case ast.With(body=body) | ast.For(body=body) | ast.Try(body=body) if block is body:
                    return ()
            return (Cause("...", unknown("...")),)

        def idle_ends(block: Sequence[ast.stmt], guards: tuple[Cause, ...]) -> Iterator[_Step]:
            """Where all that runs is under one `if`, a branch that runs nothing stands for a `return`."""
            match list(filter(_runs, block)):
                case [ast.If() as only]:
                    for inner in (only.body, only.orelse):
                        if _is_about_machine((reached := guards + guard(only, inner))[-1]):
                            if not any(map(_runs, inner)):
                                yield _Step(
                                    ast.copy_location(ast.Return(ast.Constant(...)), only),
                                    (),
                                    reached,
                                    True,
                                    False,
                                )
                            yield from idle_ends(inner, reached)

        def visit(
            block: Sequence[ast.stmt], guards: tuple[Cause, ...], first: bool, last: bool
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
                is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
                first = first and not (is_call or _runs(statement))

        yield from visit(function.body, (), first=True, last=True)
        yield from idle_ends(function.body, ())

    def _local_terms(self, module: Module, function: Function) -> dict[str, ast.expr]:
        """A local name is unknown, unless it is set once, to a condition on the machine."""
        names, terms = local_names(function), {}
        nodes = (node for node in ast.walk(function) if isinstance(node, ast.Name))
        stores = Counter(node.id for node in nodes if isinstance(node.ctx, ast.Store))
        for statement in function.body:
            match statement:
                case ast.Assign([ast.Name(name)], value) if stores[name] == 1:
                    terms[name] = self._skips.reader.resolver.term(module, value, names)
        return names | {name: term for name, term in terms.items() if _is_about_machine(Cause(name, term))}


def _skips_code(step: _Step) -> bool:
    """A `return` whose own branch runs something is none: the test checks that on this machine instead."""
    match step.statement:
        case ast.Return(None | ast.Constant()) if not step.is_last:
            return any(map(_is_about_machine, step.guards)) and not any(map(_runs, step.before))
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
    return next(function for _, function in functions_in(tree.body))


def _runs(statement: ast.stmt) -> bool:
    """Whether it may test something. Conditions, definitions, plain assignments and logging do not."""
    match statement:
        case ast.If(_, body, orelse):
            return any(map(_runs, (*body, *orelse)))
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(_, name))):
            return name not in _TESTS_NOTHING
        case ast.Assign() | ast.AnnAssign():
            return any(isinstance(node, ast.Call) for node in ast.walk(statement))
        case ast.Expr(ast.Constant()) | ast.Return(None | ast.Constant()):
            return False
    return not isinstance(statement, ast.Pass | ast.Import | ast.ImportFrom | Function | ast.ClassDef)


def _responsible(covering: Sequence[SourceSkip], message: str, flags: Flags) -> SourceSkip | None:
    """The message counts first, since it is what happened. A condition is what this checkout would do."""
    skipping = [skip for skip in covering if skip.action == "skip"]
    if telling := [skip for skip in skipping if _says(skip, message)]:
        return next((skip for skip in telling if skip.applies(flags)), telling[0])
    # One that has a reason of its own, and did not give it, is not what skipped the test.
    return next((skip for skip in skipping if not skip.reason and skip.applies(flags)), None)


def _says(skip: SourceSkip, message: str) -> bool:
    first_line = skip.reason.partition("\n")[0]
    return bool(first_line and first_line in message) or message.startswith(f"{skip.decorator}:")
