"""The files by which a PyTorch checkout is known, and the main block of its test files."""

import ast
import copy
import os
from functools import cache
from pathlib import Path

RUN_TEST = "test/run_test.py"
"""PyTorch's own runner. The ids of its tests start beside it."""
DISCOVERY = "tools/testing/discover_tests.py"
"""Says which files that runner runs."""
PYTORCH_SUITE = "pytorch-distributed"


def is_run_test(path: Path) -> bool:
    return path.as_posix().endswith(f"/{RUN_TEST}")


def is_whole_checkout(folder: Path) -> bool:
    """Other projects have a `test/run_test.py` too."""
    return os.path.isfile(folder / RUN_TEST) and os.path.isfile(folder / DISCOVERY)


@cache
def is_among_pytorchs_tests(folder: Path) -> bool:
    """Whether it is, or lies in, the `test` folder of a checkout."""
    is_test = folder.name == "test" and is_whole_checkout(folder.parent)
    return is_test or (folder != folder.parent and is_among_pytorchs_tests(folder.parent))


def calls_run_tests(node: ast.AST) -> bool:
    called = getattr(node.value, "func", None) if isinstance(node, ast.Expr) else None
    return "run_tests" in (getattr(called, "id", ""), getattr(called, "attr", ""))


class _AsMain(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.copy_location(ast.Constant("__main__"), node) if node.id == "__name__" else node


def main_block(statements: list[ast.stmt]) -> ast.stmt | None:
    """The `if` under which only `python FILE` calls `run_tests()`, with `__name__` as it is there."""
    for each in statements:
        is_main = isinstance(each, ast.If) and "'__main__'" in ast.unparse(each.test)
        if is_main and any(map(calls_run_tests, ast.walk(each))):
            block: ast.stmt = _AsMain().visit(copy.deepcopy(each))
            return block
    return None
