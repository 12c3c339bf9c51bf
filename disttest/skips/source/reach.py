"""What a test's code names, and where it returns early, as conditions on the machine."""

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from disttest.skips.source.inventory import SourceSkips, may_hold_tests
from disttest.skips.source.modules import Function, Module, Modules, statements_in
from disttest.skips.source.skip import any_of
from disttest.skips.source.values import (
    Definition,
    Lineage,
    Locals,
    Values,
    body_of,
    both,
    member,
    members,
    negated,
)
from disttest.skips.source.wrappers import Gate, Wrappers, is_harness, perhaps, place_of

_HAS_SKIPS = re.compile(r"\bpytest\b|[sS]kipTest|\bunittest\.skip|TEST_SKIPS")
_LEAVES = re.compile(r"return( (lambda.*: )?None)?|(sys\.|os\._)?exit\(0?\)")
_MESSAGE = re.compile(r"""['"]|(print|log\w*\.\w+|warnings\.warn)\(""")
HARDWARE = re.compile(r"cuda|[gxh]pu|ccl|rocm|(?<![a-z])hip|accelerator|devices|device_count", re.IGNORECASE)
"""In a condition that cannot be read, these words show that it is about the machine."""


class Reach:
    """Follows a test's code further than `Wrappers` does: into all helpers that it names, and to its returns.

    What is only named may not run, so its gates leave a test unknown where they hold.
    """

    def __init__(self, skips: SourceSkips, values: Values, wrappers: Wrappers) -> None:
        self._modules, self._reader, self._values, self._wrappers = (
            skips.modules,
            skips.reader,
            values,
            wrappers,
        )
        self._names, self._steps = cache(self._read_names), cache(self._read_step)
        self.returns, self.assignments = cache(self._read_returns), cache(self._read_assignments)

    def doubts(
        self, roots: Sequence[Definition], lineage: Lineage, *, with_returns: bool = False
    ) -> Iterator[Gate]:
        queue, seen = list(roots), set(roots)
        for each in queue:
            named, gates = self._steps(each, lineage)
            queue += (x for x in named if x not in seen)
            seen.update(named)
            yield from map(perhaps, gates)
            if with_returns and each not in roots:
                yield from map(perhaps, self.returns(each, lineage, False))

    def helper(self, module: Module, name: ast.expr) -> Definition | None:
        """What a name stands for, unless that is in the library under test or in PyTorch's harness."""
        dotted = module.dotted(name) or ""
        is_torch = dotted.startswith("torch.") and not dotted.startswith("torch.testing._internal.")
        home, inner = (not is_torch and self._modules.definition(module, name)) or (None, "")
        return (
            definition_of(self._modules, f"{home.path}::{inner}")
            if home and _is_for_tests(home, module)
            else None
        )

    def _read_step(self, caller: Definition, lineage: Lineage) -> tuple[list[Definition], list[Gate]]:
        """The functions that some code names, and the gates of those that `Wrappers` does not go into."""
        named: list[Definition] = []
        gates: list[Gate] = []
        helpers, attributes = self._names(caller)
        for use, helper in helpers:
            if isinstance(helper.node, ast.ClassDef):
                inside = () if helper in lineage else members(helper.node).items()
                methods = [Definition(helper.module, x) for name, x in inside if not name.startswith("test")]
                named += (each for each in methods if isinstance(each.node, Function))
                gates += (gate for each in methods for gate in self._wrappers.of(each, ()))
                continue
            named.append(helper)
            if use and (helper.module is not caller.module or not isinstance(caller.node, Function)):
                is_call = isinstance(use, ast.Call) and not helper.node.col_offset
                found = (
                    self._applied(caller.module, use, lineage)
                    if is_call
                    else self._wrappers.of(helper, lineage)
                )
                name = getattr(helper.node, "name", "")
                gates += (
                    x._replace(label=x.label.lstrip("@") if is_call else f"{name} may skip it") for x in found
                )
        for name, is_super in attributes:
            homes = (member(lineage[at:], name) for at in range(len(lineage) if is_super else 1))
            named += (x for x in homes if x and isinstance(x.node, Function) and not is_harness(x.module))
        return list(dict.fromkeys(named)), gates

    def _read_names(
        self, code: Definition
    ) -> tuple[list[tuple[ast.expr | None, Definition]], list[tuple[str, bool]]]:
        """The helpers that it names, each with its use (None for a decorator), and its `self.` names."""
        module, node = code
        decorators = getattr(node, "decorator_list", [])
        is_class = isinstance(node, ast.ClassDef)
        queue: list[ast.AST] = (
            [*body_of(module, node)] if isinstance(node, Function) else [] if is_class else [node]
        )
        nodes = [each for statement in queue for each in ast.walk(statement)]
        local = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        local |= {x.arg for x in ast.walk(getattr(node, "args", ast.Pass())) if isinstance(x, ast.arg)}
        local -= {"self", "cls"} if isinstance(node, Function) else local
        # With an argument that is a local name, the function is read as if none were known.
        calls = {
            x.func: x
            for x in nodes
            if isinstance(x, ast.Call) and local.isdisjoint(getattr(y, "id", "") for y in ast.walk(x))
        }
        owners = {x.value for x in nodes if isinstance(x, ast.Attribute)}
        uses: list[tuple[ast.expr | None, ast.expr]] = [(None, getattr(x, "func", x)) for x in decorators]
        attributes = []
        for each in nodes:
            match each:
                case ast.Attribute(ast.Name("self" | "cls") | ast.Call(ast.Name("super")) as owner, name):
                    attributes.append((name, isinstance(owner, ast.Call)))
                case ast.Name(ctx=ast.Load()) | ast.Attribute() if each not in owners:
                    uses += [] if getattr(each, "id", "") in local else [(calls.get(each, each), each)]
                case ast.ImportFrom(source, aliases, level):
                    start = "." * (level or 0) + (f"{source}." if source else "")
                    uses += ((name, name) for name in (ast.Name(start + x.name) for x in aliases))
        found = {text: self.helper(module, ast.Name(text)) for text in {_text(x) for _, x in uses} if text}
        return [(use, x) for use, name in uses if (x := found.get(_text(name)))], attributes

    def _applied(self, module: Module, use: ast.expr, lineage: Lineage) -> list[Gate]:
        """The gates of a call, read with its arguments as a decorator is."""
        if (known := self._reader.read(module, use)) and known.decorator.action == "skip":
            label = f"{known.decorator.name}: skips if {any_of(known.causes).text}"
            return [Gate(any_of(known.causes).term, label, place_of(module, use))]
        bearer = ast.parse("class bearer: ...").body[0]
        bearer.decorator_list = [use]  # type: ignore[attr-defined]
        return self._wrappers.of(Definition(module, bearer), lineage)

    def _read_assignments(self, origin: str) -> list[tuple[Definition, Sequence[ast.expr]]]:
        """The statements like `test = decorator(test)` for a test or class, each with its guards."""
        file, _, name = origin.rpartition("::")
        outer, _, last = name.rpartition(".")
        module = self._modules.get(Path(file))
        if module is None or is_harness(module) or last not in _assigned_in(module):
            return []
        cls = definition_of(self._modules, f"{file}::{outer}") if outer else None
        return [
            (Definition(module, statement), guards)
            for scope, target in ((module.tree, name), (cls and cls.node, last))
            for statement, guards, _ in self._values.steps(module, getattr(scope, "body", ()), Locals())
            if isinstance(statement, ast.Assign) and target in map(_text, statement.targets)
        ]

    def wrapped(self, assignment: Definition, lineage: Lineage) -> Iterator[Gate]:
        value = getattr(assignment.node, "value", None)
        while isinstance(value, ast.Call):
            decorator = value.func if isinstance(value.func, ast.Call) else value
            yield from self._applied(assignment.module, decorator, lineage)
            value = value.args[0] if value.args else None

    def _read_returns(self, function: Definition, lineage: Lineage, is_test: bool) -> list[Gate]:
        module, node = function
        if not isinstance(node, Function) or not re.search(r"\bif\b", module.lines_of(node)):
            return []
        local = self._values.arguments(function, None, module, Locals(lineage))
        return list(self._returns(module, body_of(module, node), local, is_test, is_inner=False))

    def _returns(
        self, module: Module, body: Sequence[ast.stmt], local: Locals, is_first: bool, *, is_inner: bool
    ) -> Iterator[Gate]:
        """Where a test returns before it has done anything, that is a need. Later, it is a doubt."""
        acts = [each for each in body if not _is_idle(each)]
        # A test or a wrapper that is all one `if` does nothing without it.
        only = acts[0] if len(acts) == 1 and (is_first or is_inner) else None
        if not any(_leaves(x) for each in body for x in ast.walk(each)) and not isinstance(only, ast.If):
            inner = (each for each in statements_in(body) if isinstance(each, Function))
            yield from (
                x for each in inner for x in self._returns(module, each.body, local, False, is_inner=True)
            )
            return
        for statement, guards, nearest in self._values.steps(module, body, local):
            if isinstance(statement, Function):
                yield from self._returns(module, statement.body, local, False, is_inner=True)
            term = None
            if nearest and _leaves(statement):
                is_body = statement.lineno <= (nearest.body[-1].end_lineno or 0)
                term, text = both(*guards), self._reader.branch(module, nearest, is_body, local).text
            elif (
                statement is only
                and isinstance(only, ast.If)
                and not only.orelse
                and not _leaves(only.body[-1])
            ):
                term = negated(self._values.term(module, only.test, local))
                text = self._reader.branch(module, only, False, local).text
            if term and (is_about_machine(term) or (is_first and "rank" not in ast.unparse(term).lower())):
                gate = Gate(term, f"returns early if {text}", place_of(module, statement))
                yield gate if is_first else perhaps(gate)
            is_first = is_first and (
                _is_idle(statement) or isinstance(statement, ast.If) or _leaves(statement)
            )


def _leaves(node: ast.AST) -> bool:
    is_short = isinstance(node, ast.Return) or (
        isinstance(node, ast.Expr) and "exit" in _text(getattr(node.value, "func", node))
    )
    return is_short and bool(_LEAVES.fullmatch(ast.unparse(node)))


def _is_idle(statement: ast.stmt) -> bool:
    """Whether it tests nothing: it is a message, or binds a name and asks at most about the machine."""
    if isinstance(statement, ast.Expr):
        return bool(_MESSAGE.match(ast.unparse(statement)))
    calls = (_text(each.func) for each in ast.walk(statement) if isinstance(each, ast.Call))
    binds = isinstance(statement, ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom)
    return binds and all(map(HARDWARE.search, calls))


def is_about_machine(term: ast.expr) -> bool:
    """What is compared with a rank only chooses among the ranks."""
    match term:
        case ast.Name(name):
            return bool(HARDWARE.search(name)) if name.startswith("?") else True
        case ast.Compare(left, _, [right]) if any("rank" in _text(each).lower() for each in (left, right)):
            return False
    return any(is_about_machine(each) for each in ast.iter_child_nodes(term) if isinstance(each, ast.expr))


def _text(node: ast.AST) -> str:
    """A dotted name as it is written. Empty for anything else."""
    if isinstance(node, ast.Attribute):
        return (owner := _text(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


@cache
def _is_for_tests(home: Module, user: Module) -> bool:
    return not is_harness(home) and (
        may_hold_tests(home.path, user.path) or bool(_HAS_SKIPS.search(home.text))
    )


@cache
def _assigned_in(module: Module) -> set[str]:
    return set(re.findall(r"(\w+) = ", module.text))


def definition_of(modules: Modules, origin: str) -> Definition | None:
    file, _, name = origin.rpartition("::")
    module = modules.get(Path(file))
    node: Any = module.tree if module else None
    for part in name.split("."):
        node = _defined_in(node).get(part) if node and not isinstance(node, Function) else None
    return Definition(module, node) if module and node else None


@cache
def _defined_in(scope: ast.Module | ast.ClassDef) -> dict[str, ast.stmt]:
    """Also the functions and classes whose names are assigned to afterwards."""
    return {
        each.name: each for each in statements_in(scope.body) if isinstance(each, Function | ast.ClassDef)
    }
