"""Importing a test file as `python FILE` does: with its folder on `sys.path`, and with its main block."""

import ast
import linecache
import os
import sys
from collections.abc import Generator
from contextlib import suppress
from types import ModuleType, coroutine
from typing import Any

import pytest

from disttest.core.pytorch_checkout import calls_run_tests, main_block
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


_PAUSE = "__disttest_pause__"
_paused: list[Any] = []
"""Main blocks that wait at `run_tests()`, so that a `with` or `try` around the call lasts for the tests."""


@coroutine
def _pause() -> Generator[None, None, None]:
    yield


class _UpToRunTests(ast.NodeTransformer):
    def __init__(self, *, asserts: bool) -> None:
        self.has_call, self._asserts = False, asserts

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if not calls_run_tests(node):
            return node
        self.has_call = True
        return ast.copy_location(ast.Expr(ast.Await(ast.Name(_PAUSE, ast.Load()))), node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        return node if self._asserts else ast.copy_location(ast.Pass(), node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        return node


def run_main_block(script: Script, module: ModuleType) -> None:
    """Do what stands before PyTorch's `run_tests()` under `if __name__ == "__main__"`.

    Its asserts are about a process that has imported no other test file, so they hold only there.
    """
    __tracebackhide__ = True
    found = main_block(ast.parse("".join(linecache.getlines(script.path))).body)
    block = (cut := _UpToRunTests(asserts=script.is_alone)).visit(ast.Module([found] if found else [], []))
    if not cut.has_call:
        return
    code = compile(ast.fix_missing_locations(block), script.path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    vars(module)[_PAUSE] = _pause()
    running = eval(code, vars(module))
    with suppress(StopIteration):
        running.send(None)
        if script.is_alone:
            _paused.append(running)
        else:
            running.close()
        return
    pytest.skip("its main block does not call run_tests() here", allow_module_level=True)
