"""The literal lists and dicts that a Python file assigns. The file is parsed, and never executed."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from disttest.skips.lists.importers.found import FoundList

SEQUENCES = (ast.List, ast.Tuple, ast.Set)
_ADDING = ("append", "extend", "add", "update")


class _Change(NamedTuple):
    """What a statement does to a variable."""

    name: str
    value: ast.expr
    how: Literal["sets", "adds", "adds to a part", "may remove"]


def literal_variables(module: ast.Module) -> dict[str, list[ast.expr]]:
    """For each variable at the top level, its last literal and the values that are added to that."""
    variables: dict[str, list[ast.expr]] = {}
    for name, value, how in filter(None, map(_change, module.body)):
        if how == "sets" and not name.startswith("__"):
            if any(isinstance(part, (*SEQUENCES, ast.Dict)) for part in operands(value)):
                variables[name] = [value]
        elif how == "adds" and name in variables:
            variables[name].append(value)
    return variables


def report_other_changes(module: ast.Module, name: str, values: Sequence[ast.expr], found: FoundList) -> None:
    """Warn of additions that are not among the variable's `values`, and refuse what may remove names."""
    for node in ast.walk(module):
        if (change := _change(node)) and change.name == name and change.value not in values:
            line, statement = change.value.lineno, ast.unparse(node)
            if change.how.startswith("adds") or line < values[0].lineno:
                found.leave_out(
                    line, statement, "only unconditional additions to the last assignment are read"
                )
            else:
                why = f"may take tests out of {name}; import a copy that has only its final value"
                found.refuse(line, statement, why)


def text_constants(module: ast.Module) -> dict[str, str]:
    """The names that are given a text once, and so can be filled into an f-string."""
    changes = list(filter(None, map(_change, ast.walk(module))))
    counts = Counter(change.name for change in changes)
    return {name: text for name, value, _ in changes if counts[name] == 1 and (text := string_of(value))}


def operands(node: ast.expr) -> Iterator[ast.expr]:
    """The parts of `a + b`, seen through `set(...)` and its kin."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
            yield from operands(left)
            yield from operands(right)
        case ast.Call(ast.Name("set" | "frozenset" | "list" | "tuple" | "sorted"), [inner], []):
            yield from operands(inner)
        case _:
            yield node


def string_of(node: ast.AST | None) -> str | None:
    return node.value.strip() if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _change(node: ast.AST) -> _Change | None:
    match node:
        case ast.Assign([ast.Name(name), *_], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return _Change(name, value, "sets")
        case ast.Expr(ast.List() | ast.Set() | ast.Dict() as value):
            return _Change("(no name)", value, "sets")
        case ast.AugAssign(ast.Name(name), ast.Add() | ast.BitOr(), value):
            return _Change(name, value, "adds")
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method), [value])) if method in _ADDING:
            return _Change(name, value, "adds")
        case ast.Expr(ast.Call(ast.Attribute(part, method))):
            return _change_of_part(part, only_adds=method in (*_ADDING, "insert", "sort"))
        case ast.AugAssign(part, operator):
            return _change_of_part(part, only_adds=isinstance(operator, ast.Add | ast.BitOr))
        case ast.Assign([ast.Subscript() as part, *_]) | ast.Delete([ast.Subscript() as part, *_]):
            return _change_of_part(part, only_adds=False)
    return None


def _change_of_part(part: ast.expr, *, only_adds: bool) -> _Change | None:
    """A change of `a["x"]["y"]` is a change of `a`."""
    whole = part
    while isinstance(whole, ast.Subscript):
        whole = whole.value
    if not isinstance(whole, ast.Name):
        return None
    return _Change(whole.id, part, "adds to a part" if only_adds else "may remove")
