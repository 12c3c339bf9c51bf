"""The imports by a computed name that a file may carry out while it is itself imported."""

import ast
import re

from disttest.skips.source.modules import Function, parse, statements_in

_BY_NAME = ("import_module", "__import__")
_BY_PATH = ("spec_from_file_location", "run_path", "run_module")


def computed_imports(data: bytes, *, is_helper: bool) -> set[str]:
    """How each such name starts, as `torch.` for `f"torch.{name}"`. An empty start fits any module.

    Methods do not count, and a test file's functions only if its top level leads to them.
    """
    try:
        tree = parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {""}
    functions = {each.name: each for each in statements_in(tree.body) if isinstance(each, Function)}
    nodes: list[ast.AST] = [tree, *(ast.Name(name) for name in functions if is_helper or "pytest_" in name)]
    starts = set()
    for node in nodes:
        nodes += (
            (*node.decorator_list, node.args) if isinstance(node, Function) else ast.iter_child_nodes(node)
        )
        match node:
            case ast.Name(name) if name in functions:
                nodes += (
                    each for each in ast.walk(functions.pop(name)) if isinstance(each, ast.Name | ast.Call)
                )
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments) if name in _BY_NAME + _BY_PATH:
                starts.add(_start_of(arguments[0]) if arguments and name in _BY_NAME else "")
    return starts


def _start_of(name: ast.expr) -> str:
    match name:
        case ast.Constant(str(text)):
            return re.split("[%{]", text)[0].lstrip(".")
        case ast.JoinedStr([first, *_]) | ast.BinOp(first, ast.Add() | ast.Mod()):
            return _start_of(first)
    return ""
