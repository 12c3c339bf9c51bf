"""A literal list or dict of names in a Python file, which is parsed and never executed.

BLOCKLIST = ["distributed/test_x", "test_y.py::TestY::test_z"]
SKIPS = {"TestY.test_z": "the reason", "test_x.py": ("test_a", "test_b"), "test_w.py": None}
"""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from disttest.model.errors import InputError
from disttest.skiplists.importers.found import Findings, FoundTest, When
from disttest.skiplists.importers.names import pattern_for, pattern_in, python_file
from disttest.support.spelling import suggest

BareNames = Literal["files", "tests"]
_SEQUENCES = (ast.List, ast.Tuple, ast.Set)
_UNNAMED = "(no name)"


@dataclass(frozen=True)
class _Scope:
    """What the keys of the surrounding dicts say about the names inside."""

    file: str | None = None
    cls: str | None = None
    when: When | None = None


def holds_literal(module: ast.Module) -> bool:
    return bool(_variables(module))


def read_python(
    module: ast.Module, place: str, tags: Mapping[str, When], variable: str | None, bare: BareNames | None
) -> Findings:
    variables = _variables(module)
    names = ", ".join(variables)
    if not variables:
        raise InputError(f"{place}: no literal list or dict of names is assigned at the top level")
    if variable is None and len(variables) > 1:
        raise InputError(f"{place} holds several lists ({names}); choose one with --variable")
    variable = variable or next(iter(variables))
    if variable not in variables:
        raise InputError(f"{place} has no list named {variable}{suggest(variable, variables)}")

    values = variables[variable]
    strings = [text for value in values for node in ast.walk(value) if (text := _string(node))]
    # PyTorch's run_test.py names files without `.py`, so there `test_nn` is a file.
    like_run_test = any(re.fullmatch(r"\w+(/\w+)+", text) for text in strings)
    reader = _Reader(tags, bare or ("files" if like_run_test else "tests"))
    for value in values:
        reader.read(value, _Scope())
    if reader.met_bare_name and not bare:
        reader.findings.notes.append(
            f"names such as {reader.met_bare_name} were read as {reader.bare} (see --bare-names)"
        )

    carried = {id(value) for value in values}
    for node in ast.walk(module):
        change = _change(node)
        if change and change[0] == variable and id(change[1]) not in carried:
            why = "only unconditional additions to the last assignment are read"
            reader.findings.leave_out(change[1].lineno, ast.unparse(node), why)
    return reader.findings


def _change(node: ast.AST) -> tuple[str, ast.expr, str] | None:
    """The variable that a statement changes, the value, and whether it `sets`, `adds` or does `other`."""
    match node:
        case ast.Assign([ast.Name(name), *_], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value, "sets"
        case ast.AugAssign(ast.Name(name), operator, value):
            return name, value, "adds" if isinstance(operator, (ast.Add, ast.BitOr)) else "other"
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method), [value, *_])):
            return name, value, "adds" if method in ("append", "extend", "add", "update") else "other"
        case ast.Assign([ast.Subscript(ast.Name(name)), *_], value):
            return name, value, "other"
        case ast.Expr(ast.List() | ast.Set() | ast.Dict() as value):
            return _UNNAMED, value, "sets"
    return None


def _variables(module: ast.Module) -> dict[str, list[ast.expr]]:
    variables: dict[str, list[ast.expr]] = {}
    for name, value, how in filter(None, map(_change, module.body)):
        if how == "sets" and not name.startswith("__"):
            if any(isinstance(part, (*_SEQUENCES, ast.Dict)) for part in _parts(value)):
                variables[name] = [value]
        elif how == "adds" and name in variables:
            variables[name].append(value)
    return variables


def _parts(node: ast.expr) -> Iterator[ast.expr]:
    """The operands of `a + b`, seen through `set(...)` and its kin."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
            yield from _parts(left)
            yield from _parts(right)
        case ast.Call(ast.Name("set" | "frozenset" | "list" | "tuple" | "sorted"), [inner], []):
            yield from _parts(inner)
        case _:
            yield node


def _string(node: ast.AST | None) -> str | None:
    return node.value.strip() if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


class _Reader:
    def __init__(self, tags: Mapping[str, When], bare: BareNames) -> None:
        self.tags, self.bare = tags, bare
        self.findings = Findings()
        self.met_bare_name = ""

    def read(self, value: ast.expr, scope: _Scope) -> None:
        for node in _parts(value):
            if isinstance(node, _SEQUENCES):
                for element in node.elts:
                    self._element(element, scope)
            elif isinstance(node, ast.Dict):
                for key, inner in zip(node.keys, node.values, strict=True):
                    self._item(key, inner, scope)
            else:
                self._name(node, scope)

    def _element(self, node: ast.expr, scope: _Scope) -> None:
        match node:
            case ast.Tuple([name, ast.Constant(str(reason))]) if pattern_for(reason) is None:
                self._name(name, scope, reason)
            case _:
                self._name(node, scope)

    def _item(self, key: ast.expr | None, value: ast.expr, scope: _Scope) -> None:
        name = _string(key)
        if key is None or name is None:
            self._leave_out(key or value, "not a literal string")
        elif isinstance(value, ast.Constant) and value.value is False:
            self._leave_out(key, "its value is False")
        elif isinstance(value, ast.Constant):
            self._name(key, scope, _string(value) or "")
        elif name.lower() in self.tags and scope.when is None:
            self.read(value, replace(scope, when=self.tags[name.lower()]))
        elif scope.file is None and re.search(r"/|\.py$|^test_", name) and (file := python_file(name)):
            self.read(value, replace(scope, file=file))
        elif scope.cls is None and re.fullmatch(r"[A-Z]\w*", name) and "Test" in name:
            self.read(value, replace(scope, cls=name))
        else:
            self._leave_out(key, "this key, with all under it, is no file, class or known tag (see --tag)")

    def _name(self, node: ast.expr, scope: _Scope, reason: str = "") -> None:
        name = _string(node)
        if name is None:
            self._leave_out(node, "not a literal string")
        elif pattern := self._pattern(name, scope):
            when = [scope.when] if scope.when else []
            self.findings.tests.append(FoundTest(pattern, node.lineno, reason, when=when))
        else:
            self._leave_out(node, "not the name of a test or a file")

    def _pattern(self, name: str, scope: _Scope) -> str | None:
        if scope.cls:
            return pattern_in(scope.file or "*", f"{scope.cls}::{name}")
        is_bare = re.fullmatch(r"test\w*(\[.*\])?", name)
        if scope.file:
            # The star stands for the class, if the test has one.
            return pattern_in(f"{scope.file}*" if is_bare else scope.file, name)
        if is_bare:
            self.met_bare_name = self.met_bare_name or name
        return python_file(name) if is_bare and self.bare == "files" else pattern_for(name)

    def _leave_out(self, node: ast.expr, why: str) -> None:
        self.findings.leave_out(node.lineno, _string(node) or ast.unparse(node), why)
