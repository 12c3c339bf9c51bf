"""Terms for the values that needs are written with: counts of devices, constants, properties and helpers."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple

from disttest.core.accelerators import backends
from disttest.hardware.machine import Machine
from disttest.skips.source.conditions import Flags, Resolver, flags_on, unknown
from disttest.skips.source.modules import Function, Module, Modules, blocks_of, parse, statements_in

_MAX_NODES = 1000
"""A larger term is unknown. Each assignment to a name can double its size."""
_MAX_CALLS, _MAX_LINES = 6, 30
"""How deep calls are followed for their values, and the longest function that is read for one."""
_BACKEND = re.compile(r"torch\.distributed\.(?:distributed_c10d\.)?(?:is_(\w+)_available|Backend\.(\w+))")
_DEVICE_BACKENDS = {"cpu": "gloo", "cuda": "nccl", "xpu": "xccl"}


@cache
def flags_seen(machine: Machine, env: tuple[tuple[str, str], ...], gpus: int) -> Flags:
    """The flags for a test that sees so many of the machine's GPUs."""
    device = ("cuda" if machine.platform == "rocm" else machine.platform) if gpus else "cpu"
    flags = {**flags_on(machine, env), "gpus": gpus, "device": device}
    for kind in ("cuda", "xpu", "hpu"):
        flags[f"TEST_{kind.upper()}"] = kind == device
        flags[f"torch.{kind}.device_count()"] = gpus if kind == device else 0
    flags["TEST_MULTIGPU"] = device == "cuda" and gpus >= 2
    flags["backends"] = machine.backends
    return flags | {f"${name}": value for name, value in env}


def both(*terms: ast.expr) -> ast.expr:
    return ast.BoolOp(ast.And(), list(terms))


def negated(term: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), term)


class Definition(NamedTuple):
    module: Module
    node: ast.stmt


Lineage = tuple[Definition, ...]
"""A test's class and its bases, in the order in which Python looks for an attribute."""


class Locals(dict[str, ast.expr]):
    """The terms of a function's own names, and the class of its `self`."""

    def __init__(self, lineage: Lineage = ()) -> None:
        super().__init__()
        self.lineage = lineage


def member(lineage: Lineage, name: str) -> Definition | None:
    return next(
        (Definition(home, found[name]) for home, cls in lineage if name in (found := members(cls))), None
    )


@cache
def members(cls: ast.AST) -> dict[str, ast.stmt]:
    return {name: each for each in statements_in(getattr(cls, "body", ())) for name in bound_by(each)}


def bound_by(statement: ast.stmt) -> list[str]:
    return [statement.name] if isinstance(statement, Function | ast.ClassDef) else _stored(statement)


def _stored(statement: ast.stmt) -> list[str]:
    """The names that a statement binds, apart from those in its blocks."""
    parts = (part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr | ast.withitem))
    names = (node for part in parts for node in ast.walk(part) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def body_of(module: Module, function: Function) -> list[ast.stmt]:
    """Parsed anew, since a module keeps only the outline of its functions."""
    start = "\n" * (function.lineno - 2) + "if 1:\n" if function.col_offset else "\n" * (function.lineno - 1)
    tree = parse(start + module.lines_of(function))
    return next(node.body for node in ast.walk(tree) if isinstance(node, Function))


class Values(Resolver):
    """Also follows assignments under an `if`, the attributes of `self`, and what short functions return."""

    def __init__(self, modules: Modules) -> None:
        super().__init__(modules)
        self._open: list[object] = []
        self._constant, self.attribute = cache(self._read_constant), cache(self._read_attribute)

    def steps(
        self, module: Module, body: Sequence[ast.stmt], local: Locals, guards: tuple[ast.expr, ...] = ()
    ) -> Iterator[tuple[ast.stmt, tuple[ast.expr, ...], ast.If | None]]:
        """Each statement, the terms under which it runs, and its `if`. `local` follows the assignments."""
        for statement in body:
            yield statement, guards, None
            if isinstance(statement, Function | ast.ClassDef):
                continue
            self._assign(module, statement, local, guards)
            test = self.term(module, statement.test, local) if isinstance(statement, ast.If) else None
            for number, block in enumerate(blocks_of(statement)):
                if test:
                    inside = (*guards, negated(test) if number else test)
                else:
                    is_certain = isinstance(statement, ast.With | ast.Try) and not number
                    inside = guards if is_certain else (*guards, unknown("..."))
                for each, terms, nearest in self.steps(module, block, local, inside):
                    yield each, terms, nearest or (statement if isinstance(statement, ast.If) else None)

    def _assign(self, module: Module, statement: ast.stmt, local: Locals, guards: Sequence[ast.expr]) -> None:
        match statement:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if value:
                term = self.term(module, value, local)
                term = ast.IfExp(both(*guards), term, local.get(name, unknown(name))) if guards else term
                local[name] = unknown(name) if any(islice(ast.walk(term), _MAX_NODES, None)) else term
            case _:
                local.update((name, unknown(name)) for name in _stored(statement))

    def arguments(self, callee: Definition, call: ast.Call | None, caller: Module, outer: Locals) -> Locals:
        """The names with which a function starts. Without the call, its parameters are unknown."""
        assert isinstance(callee.node, Function)
        spec, local = callee.node.args, Locals(outer.lineage)
        local.update((each.arg, unknown(each.arg)) for each in ast.walk(spec) if isinstance(each, ast.arg))
        # In `test = decorator(test)`, the argument's value is the call itself, which must not be read again.
        if call and call not in self._open and not any(isinstance(each, ast.Starred) for each in call.args):
            self._open.append(call)
            names = [each.arg for each in (*spec.posonlyargs, *spec.args) if each.arg not in ("self", "cls")]
            defaults = [
                *zip(reversed(names), reversed(spec.defaults), strict=False),
                *zip((each.arg for each in spec.kwonlyargs), spec.kw_defaults, strict=True),
            ]
            if all(each.arg for each in call.keywords):
                local.update((name, self.term(callee.module, value)) for name, value in defaults if value)
            given = [*zip(names, call.args, strict=False), *((x.arg, x.value) for x in call.keywords)]
            local.update((name, self.term(caller, value, outer)) for name, value in given if name)
            self._open.pop()
        return local

    def _term(
        self, module: Module, node: ast.expr, local: Mapping[str, ast.expr], depth: int, parts: Iterator[int]
    ) -> ast.expr:
        def inner(part: ast.expr) -> ast.expr:
            return self._term(module, part, local, depth + 1, parts)

        own = local if isinstance(local, Locals) else Locals()
        name = module.dotted(node.func if isinstance(node, ast.Call) else node) or ""
        match node:
            case ast.IfExp(test, first, second):
                return ast.IfExp(inner(test), inner(first), inner(second))
            case ast.Attribute(ast.Name("self" | "cls"), attribute) if own.lineage:
                return self.attribute(own.lineage, attribute)
            case ast.Subscript(variables, ast.Constant(key)) if module.dotted(variables) == "os.environ":
                return ast.Name(f"${key!s}")
            case ast.Subscript(ast.Attribute(owner, table), ast.Constant() as key):
                if entry := self._entry(module, owner, f"{table}[{key.value!r}]"):
                    return entry
            case ast.Call(_, [], []) if name == "set":
                return ast.Tuple([])
            case ast.Call(_, [ast.Constant(key), *_]) if name in ("os.getenv", "os.environ.get"):
                return ast.Name(f"${key!s}")
            case ast.Call(_, values, []) if name in ("min", "max", "int"):
                return ast.Call(ast.Name(name), [*map(inner, values)], [])
            case ast.Call(ast.Attribute(_, "device_count")):
                is_of_one_kind = re.fullmatch(r"torch\.(cuda|xpu|hpu)\.device_count", name)
                return ast.Name(f"{name}()" if is_of_one_kind else "gpus")
            case ast.Call() if name == "torch.accelerator.is_available":
                return ast.Compare(ast.Name("gpus"), [ast.Gt()], [ast.Constant(0)])
            case ast.Call() if name == "torch.distributed.is_available":
                return ast.Constant(True)
            case ast.Call(_, [device]) if name == "torch.distributed.get_default_backend_for_device":
                term = unknown(name)
                for kind, backend in _DEVICE_BACKENDS.items():
                    is_kind = ast.Compare(inner(device), [ast.Eq()], [ast.Constant(kind)])
                    term = ast.IfExp(is_kind, ast.Constant(backend), term)
                return term
            case _ if (found := _BACKEND.fullmatch(name)) and (found[1] or found[2].lower()) in backends():
                if found[2]:
                    return ast.Constant(found[2].lower())
                return ast.Compare(ast.Constant(found[1]), [ast.In()], [ast.Name("backends")])
        term = super()._term(module, node, local, depth, parts)
        if not (isinstance(term, ast.Name) and term.id.startswith("?")) or name.partition(".")[0] in local:
            return term
        home, defined = self._modules.definition(
            module, node.func if isinstance(node, ast.Call) else node
        ) or (
            None,
            "",
        )
        if home is None or (statement := home.definitions.get(defined)) is None:
            return term
        if isinstance(node, ast.Call):
            return self._returned(Definition(home, statement), node, module, own) or term
        return self._constant(home, defined) or term

    def _read_constant(self, module: Module, name: str) -> ast.expr | None:
        """A name of a module that is assigned several times, or under an `if`."""

        def about(body: Sequence[ast.stmt]) -> list[ast.stmt]:
            return [each for each in body if any(name in _stored(part) for part in statements_in([each]))]

        if (module, name) in self._open or re.search(rf"\bglobal .*\b{name}\b", module.text):
            return None
        self._open.append((module, name))
        try:
            list(self.steps(module, about(module.tree.body), local := Locals()))
        finally:
            self._open.pop()
        return local.get(name)

    def _entry(self, module: Module, owner: ast.expr, target: str) -> ast.expr | None:
        """An item that a class's body sets once, as in PyTorch's `DistTestCases.backend_feature["ddp"]`."""
        home, name = self._modules.definition(module, owner) or (module, "")
        body = cls.body if isinstance(cls := home.definitions.get(name), ast.ClassDef) else []
        assignments = (each for each in statements_in(body) if isinstance(each, ast.Assign))
        match [each for each in assignments if ast.unparse(each.targets[0]) == target]:
            case [only] if only in body and isinstance(only.value, ast.Set | ast.Call):
                return self.term(home, only.value)
        return None

    def _read_attribute(self, lineage: Lineage, name: str) -> ast.expr:
        assigned = re.compile(rf"\b(self|cls)\.{name}\b(: [^=\n]+)? ?=(?!=)")
        found, term = member(lineage, name), None
        if found and not any(assigned.search(home.lines_of(cls)) for home, cls in lineage):
            match found.node:
                case ast.Assign([ast.Name()], value) | ast.AnnAssign(_, _, ast.expr() as value):
                    term = self.term(found.module, value)
                case ast.FunctionDef(decorator_list=[only]) if ast.unparse(only).endswith("property"):
                    term = self._returned(found, None, found.module, Locals(lineage))
        return term or unknown(f"self.{name}")

    def _returned(
        self, callee: Definition, call: ast.Call | None, caller: Module, outer: Locals
    ) -> ast.expr | None:
        module, function = callee
        if not isinstance(function, Function) or module.lines_of(function).count("\n") > _MAX_LINES:
            return None
        if callee in self._open or len(self._open) > _MAX_CALLS or (call and function.decorator_list):
            return None
        local = self.arguments(callee, call, caller, outer)
        self._open.append(callee)
        try:
            ends = [
                (both(*guards), self.term(module, each.value or ast.Constant(None), local))
                for each, guards, _ in self.steps(module, body_of(module, function), local)
                if isinstance(each, ast.Return)
            ]
        finally:
            self._open.pop()
        term = unknown(function.name)
        for when, value in reversed(ends):
            term = ast.IfExp(when, value, term)
        return term
