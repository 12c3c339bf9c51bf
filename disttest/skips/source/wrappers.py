"""The conditions under which a function skips its test: by its decorators, in its body, or in what it calls.

These are for `list` and `plan`. Most state a need, so they are no skips that `unskip` could lift.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from disttest.core.files import shown
from disttest.skips.source.conditions import unknown
from disttest.skips.source.decorators import NO_MODULE, CallReader, Decorator, Use
from disttest.skips.source.modules import Function, Module, Modules, statements_in
from disttest.skips.source.skip import ALWAYS, any_of
from disttest.skips.source.values import (
    Definition,
    Lineage,
    Locals,
    Values,
    body_of,
    both,
    bound_by,
    member,
    negated,
)

_NEEDS = {
    each.name: each
    for each in (
        Decorator("skip_if_lt_x_gpu", ("x", "allow_cpu"), "gpus < x and not (allow_cpu and gpus == 0)"),
        Decorator("onlyCUDA", (), "device_type != 'cuda'"),
        Decorator("onlyCPU", (), "device_type != 'cpu'"),
    )
}
"""PyTorch's decorators whose own source says it in a roundabout way. All others are read."""
_SKIPS = re.compile(r"(.*\.)?(skipTest|SkipTest)|pytest\.(skip(\.Exception)?|importorskip)")
_MAY_SKIP = re.compile(r"[sS]kip|SKIP|\brequires?_(?!grad)")
_SOUNDS_LIKE_A_NEED = re.compile(r"skip|require|needs?_|^only|gpu", re.IGNORECASE)
"""For a decorator whose source cannot be read, such as a mark that a hook acts on."""
_MENTIONED = re.compile(r"(\bself\.|\bcls\.|\)\.)?\b(\w+)")
_MAX_CALLS = 8


class Gate(NamedTuple):
    """A test skips where the term holds."""

    term: ast.expr
    label: str
    place: str
    message: str = ""
    """Its own words, for where it is certain to skip."""


def place_of(module: Module, node: ast.expr | ast.stmt) -> str:
    return f"{shown(module.path)}:{node.lineno}"


@cache
def is_harness(module: Module) -> bool:
    """Its classes only carry out the skips that tests ask for."""
    names = ("utils", "distributed", "device_type")
    return any(module.path.match(f"torch/testing/_internal/common_{name}.py") for name in names)


class Wrappers:
    def __init__(self, modules: Modules, reader: CallReader, values: Values) -> None:
        self._modules, self._reader, self._values = modules, reader, values
        self._open: list[Definition] = []
        self._may_skip: dict[tuple[Definition, Lineage], bool] = {}
        self._decorators: dict[tuple[Module, str, Lineage, bool], list[Gate]] = {}
        self._body_of = cache(body_of)

    def of(self, definition: Definition, lineage: Lineage) -> list[Gate]:
        """For a class, or a function that is called with unknown arguments."""
        return list(self._function(definition, None, definition.module, Locals(lineage), wraps=False))

    def _function(
        self, callee: Definition, call: ast.Call | None, caller: Module, outer: Locals, *, wraps: bool
    ) -> Iterator[Gate]:
        """`wraps` says that it is a decorator, so that the functions which it defines or names will run."""
        module, node = callee
        if callee in self._open or not isinstance(node, Function | ast.ClassDef):
            return
        if len(self._open) == _MAX_CALLS:
            yield Gate(unknown("..."), f"what {node.name} calls", place_of(module, node))
            return
        is_read = isinstance(node, Function) and self._can_skip(callee, outer.lineage)
        local = self._values.arguments(callee, call, caller, outer) if is_read else outer
        self._open.append(callee)
        try:
            for decorator in node.decorator_list:
                yield from self._decorator(module, decorator, outer.lineage)
            if is_read and isinstance(node, Function):
                yield from self._block(module, node.name, self._body_of(module, node), local, wraps)
        finally:
            self._open.pop()

    def _decorator(self, module: Module, node: ast.expr, lineage: Lineage) -> list[Gate]:
        text = module.written(node)
        if (key := (module, text, lineage, len(self._open) > 1)) not in self._decorators:
            name = f"@{text}" if len(text) < 60 else f"@{text.partition('(')[0]}(...)"
            read = self._expression if isinstance(node, ast.IfExp) else self._use
            self._decorators[key] = [
                gate._replace(label=f"{name}: {gate.label}" if gate.label else name)
                for gate in read(module, node, Locals(lineage), wraps=True)
            ]
        return [gate._replace(place=place_of(module, node)) for gate in self._decorators[key]]

    def _can_skip(self, function: Definition, lineage: Lineage) -> bool:
        """By its text and that of the functions which it names. It spares parsing most bodies."""
        if (key := (function, lineage)) not in self._may_skip:
            queue = [function]
            for module, node in queue:
                if _MAY_SKIP.search(text := module.lines_of(node)):
                    break
                for dot, name in dict.fromkeys(_MENTIONED.findall(text)):
                    homes = [member(lineage[at:], name) for at in range(len(lineage) if dot == ")." else 1)]
                    own = module.definitions.get(name)
                    named = Definition(module, own) if own else _base_called(name, lineage)
                    for each in homes if dot else [named]:
                        is_new = each and isinstance(each.node, Function | ast.ClassDef) and each not in queue
                        if each and is_new and not (dot and is_harness(each.module)):
                            queue.append(each)
            else:
                self._may_skip[key] = any(
                    ast.unparse(decorator) not in ("property", "staticmethod", "classmethod")
                    for each in queue[1:]
                    for decorator in getattr(each.node, "decorator_list", ())
                )
        return self._may_skip.setdefault(key, True)

    def _block(
        self, module: Module, name: str, body: Sequence[ast.stmt], local: Locals, wraps: bool
    ) -> Iterator[Gate]:
        goes_on: list[ast.expr] = []
        for statement, guards, nearest in self._values.steps(module, body, local):
            for gate in self._statement(module, name, statement, local, wraps):
                label = gate.label
                if nearest and not label:
                    is_first = statement.lineno <= (nearest.body[-1].end_lineno or 0)
                    label = f"skips if {self._reader.branch(module, nearest, is_first, local).text}"
                yield Gate(
                    both(*goes_on, *guards, gate.term), label, gate.place or place_of(module, statement)
                )
            # `return partial(itself, ...)` only comes back with the test.
            if isinstance(statement, ast.Return) and not re.search(rf"\b{name}\b", ast.unparse(statement)):
                goes_on.append(negated(both(*guards)))

    def _statement(
        self, module: Module, name: str, statement: ast.stmt, local: Locals, wraps: bool
    ) -> Iterator[Gate]:
        if isinstance(statement, Function):
            inner = Locals(local.lineage)
            inner.update(local | self._values.arguments(Definition(module, statement), None, module, local))
            gates = [
                x for each in statement.decorator_list for x in self._use(module, each, local, wraps=True)
            ]
            gates += self._block(module, name, statement.body, inner, wraps)
            yield from gates if wraps else map(perhaps, gates)
        elif not isinstance(statement, ast.ClassDef):
            for part in ast.iter_child_nodes(statement):
                yield from self._expression(module, part, local, wraps) if not _is_block(part) else ()

    def _expression(self, module: Module, node: ast.AST, local: Locals, wraps: bool) -> Iterator[Gate]:
        parts = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call | ast.Name | ast.Attribute):
            gates = self._use(module, node, local, wraps=wraps, is_named=True)
            # A function that is only handed on may never be called.
            yield from gates if wraps or isinstance(node, ast.Call) else map(perhaps, gates)
            if isinstance(node, ast.Call) and module.dotted(node.func):
                parts.remove(node.func)
        if isinstance(node, ast.IfExp):
            test = self._values.term(module, node.test, local)
            for branch, term in ((node.body, test), (node.orelse, negated(test))):
                found = self._expression(module, branch, local, wraps)
                yield from (gate._replace(term=both(term, gate.term)) for gate in found)
        elif not isinstance(node, ast.Attribute):
            gates = (gate for part in parts for gate in self._expression(module, part, local, wraps))
            is_certain = isinstance(node, ast.Call | ast.keyword | ast.withitem | ast.Await)
            yield from gates if is_certain else map(perhaps, gates)

    def _use(
        self, module: Module, node: ast.expr, local: Locals, *, wraps: bool, is_named: bool = False
    ) -> Iterator[Gate]:
        """For a decorator, or under `is_named` for any call or name in a function's body."""
        function, call = (node.func, node) if isinstance(node, ast.Call) else (node, None)
        name = module.dotted(function) or ""
        last = name.rpartition(".")[2]
        if name == "pytest.importorskip":
            yield Gate(unknown(name), ast.unparse(node), "")
        elif _SKIPS.fullmatch(name) or (name == "sys.exit" and "skip" in ast.unparse(node).lower()):
            yield Gate(ast.Constant(True), "", "")
        elif callee := self._method(module, function, local.lineage):
            yield from self._function(callee, call, module, local, wraps=False)
        elif name.partition(".")[0] in local or (is_named and not self._is_worth_reading(module, name)):
            return
        elif use := self._reader.read(module, node):
            # The skips on a test itself are in the inventory.
            if use.decorator.action == "skip" and (is_named or len(self._open) > 1):
                yield self._known(use, call, module, local)
        elif last in _NEEDS and name.startswith("torch."):
            yield Gate(self._filled_in(_NEEDS[last], call, module, local), "", "")
        else:
            home, inner = self._modules.definition(module, function) or (module, "")
            found = home.definitions.get(inner)
            if wraps and found and not is_harness(home) and _may_skip_unread(home, inner):
                yield Gate(unknown(name), "", "")
            elif isinstance(found, Function):
                # A decorator without brackets is called with the test alone.
                call = call or (None if is_named else ast.Call(function, [unknown("test")], []))
                yield from self._function(Definition(home, found), call, module, local, wraps=wraps)
            elif found and (value := home.value_of(inner)) and Definition(home, found) not in self._open:
                self._open.append(Definition(home, found))
                gates = list(self._expression(home, value, Locals(local.lineage), wraps))
                self._open.pop()
                yield from gates
            elif _SOUNDS_LIKE_A_NEED.search(last) and (not is_named or (wraps and call)):
                yield Gate(unknown(name), "", "")

    def _known(self, use: Use, call: ast.Call | None, module: Module, local: Locals) -> Gate:
        """A decorator that the inventory knows, in a function whose names its arguments may use."""
        decorator, cause = use.decorator, any_of(use.causes)
        if not call and "condition" in decorator.parameters and cause.text == ALWAYS.text:
            return Gate(unknown(decorator.name), "", "")  # As in `partial(skipIf, ...)`.
        is_plain = call and not decorator.when and not decorator.device
        term = self._filled_in(decorator, call, module, local) if is_plain else cause.term
        return Gate(term, "" if cause.text == ALWAYS.text else f"skips if {cause.text}", "")

    def _is_worth_reading(self, module: Module, name: str) -> bool:
        """A body calls the library that is being tested, which need not be read."""
        is_own = isinstance(module.definitions.get(name), Function)
        return is_own or bool(re.match(r"_?(skip|requires?_(?!grad))", name.rpartition(".")[2]))

    def _method(self, module: Module, function: ast.expr, lineage: Lineage) -> Definition | None:
        match function:
            case ast.Attribute(ast.Name("self" | "cls"), name):
                found = member(lineage, name)
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                homes = (member(lineage[at:], name) for at in range(len(lineage)))
                found = next((each for each in homes if each and each not in self._open), None)
            case ast.Attribute(ast.Name(owner), name):
                own = module.definitions.get(owner)
                cls = _base_called(owner, lineage) or (
                    isinstance(own, ast.ClassDef) and Definition(module, own)
                )
                found = (
                    member(lineage[lineage.index(cls) :] if cls in lineage else (cls,), name) if cls else None
                )
            case _:
                return None
        return found if found and not is_harness(found.module) else None

    def _filled_in(
        self, decorator: Decorator, call: ast.Call | None, module: Module, local: Locals
    ) -> ast.expr:
        given = dict(zip(decorator.parameters, call.args if call else (), strict=False))
        given |= {each.arg: each.value for each in (call.keywords if call else ()) if each.arg}
        terms: dict[str, ast.expr] = {name: ast.Name(name) for name in ("gpus", "device_type")}
        terms["allow_cpu"] = ast.Constant(False)
        terms |= {key: self._values.term(module, value, local) for key, value in given.items()}
        return self._values.term(NO_MODULE, ast.parse(decorator.condition, mode="eval").body, terms)


def _base_called(name: str, lineage: Lineage) -> Definition | None:
    bases = (each for each in lineage if not is_harness(each.module))
    return next((each for each in bases if getattr(each.node, "name", "") == name), None)


@cache
def _may_skip_unread(module: Module, name: str) -> bool:
    """For a decorator that is a class, or has several definitions, of which we cannot follow one."""
    found = [each for each in statements_in(module.tree.body) if name in bound_by(each)]
    is_followed = len(found) == 1 and (isinstance(found[0], Function) or module.value_of(name))
    return not is_followed and any(_MAY_SKIP.search(module.lines_of(each)) for each in found)


def _is_block(node: ast.AST) -> bool:
    return isinstance(node, ast.stmt | ast.excepthandler | ast.match_case)


def perhaps(gate: Gate) -> Gate:
    return gate._replace(term=both(unknown("..."), gate.term))
