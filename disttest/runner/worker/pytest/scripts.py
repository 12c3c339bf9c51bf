"""Importing a test file as `python FILE` does: with its folder on `sys.path`, and with its main block."""

import ast
import linecache
import os
import sys
from types import ModuleType

import pytest

from disttest.runner.protocol.requests import Script


class Neighbours:
    """Gives each script its own neighbours, also in a session that lists the tests of many."""

    def __init__(self) -> None:
        self._earlier: set[str] = set()

    def enter(self, script: Script) -> None:
        """Outside PyTorch the folder comes last, so that it hides nothing that pytest would import."""
        folder = os.path.dirname(script.path)
        sys.path[:] = [each for each in sys.path if each not in self._earlier]
        for name in os.listdir(folder) if self._earlier - {folder} else ():
            file = getattr(sys.modules.get(name := name.removesuffix(".py")), "__file__", None) or ""
            if name != "conftest" and os.path.dirname(file) in self._earlier - {folder}:
                del sys.modules[name]
        if folder not in sys.path:
            self._earlier.add(folder)
            sys.path.insert(0 if script.is_pytorchs else len(sys.path), folder)


class _Reached(BaseException):
    """The main block has come to `run_tests()`."""


class _UpToRunTests(ast.NodeTransformer):
    def __init__(self, *, asserts: bool) -> None:
        self.has_call, self._asserts = False, asserts

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        called = getattr(node.value, "func", None)
        if "run_tests" not in (getattr(called, "id", ""), getattr(called, "attr", "")):
            return node
        self.has_call = True
        return ast.copy_location(ast.Raise(ast.Name(_Reached.__name__, ast.Load())), node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return node if self._asserts else ast.copy_location(ast.Pass(), node)


def run_main_block(script: Script, module: ModuleType) -> None:
    """Do what stands before PyTorch's `run_tests()` under `if __name__ == "__main__"`.

    Its asserts are about a process that has imported no other test file, so they hold only there.
    """
    __tracebackhide__ = True
    path = script.path
    for statement in ast.parse("".join(linecache.getlines(path))).body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
            block = (cut := _UpToRunTests(asserts=script.is_alone)).visit(ast.Module(statement.body, []))
            if not cut.has_call:
                continue
            vars(module)[_Reached.__name__] = _Reached
            try:
                exec(compile(ast.fix_missing_locations(block), path, "exec"), vars(module))
            except _Reached:
                return
            finally:
                del vars(module)[_Reached.__name__]
            pytest.skip("its main block does not call run_tests() here", allow_module_level=True)
