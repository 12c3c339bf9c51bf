"""Import some files from edited text, in which skips are lifted or traced, and not from the disk.

This file needs only the standard library, since our `sitecustomize` executes it in every
interpreter of the run. Lifted code is compiled anew at each import, and never meets a `.pyc`.
"""

from __future__ import annotations

import ast
import builtins
import copy
import json
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

_REWRITER = "_pytest.assertion.rewrite"


def trace(skip: Any, tag: str) -> Any:
    """The same mark or decorator, but the mark, or what the decorator returns, has the attribute `tag`."""
    if type(skip).__name__ == "MarkDecorator":
        skip = copy.copy(skip)  # Other places may use the same object.
        vars(skip)["mark"] = copy.copy(skip.mark)
        vars(skip.mark)[tag] = True
        return skip

    def decorate(target: Any) -> Any:
        made = skip(target)
        if hasattr(made, "__dict__"):
            setattr(made, tag, True)
        return made

    return decorate


def install(path: str) -> None:
    """The file has the edited text of each real path, and the builtin's name for `trace` if it is wanted."""
    with open(path, encoding="utf-8") as file:
        texts, trace_name = json.load(file)
    if trace_name:
        setattr(builtins, trace_name, trace)
    loader: Any = SourceFileLoader
    get_code, exec_module = loader.get_code, loader.exec_module

    def get_lifted_code(self: SourceFileLoader, name: str | None) -> Any:
        if (text := texts.get(os.path.realpath(self.path))) is None:
            return get_code(self, name)
        return compile(text, self.path, "exec", dont_inherit=True)

    def exec_and_look_for_pytest(self: SourceFileLoader, module: ModuleType) -> None:
        exec_module(self, module)
        _lift_in_pytest(module, texts)

    def prepare(self: SourceFileLoader, name: str, path: str) -> None:
        initialise(self, name, path)
        # Only this one loader is wrapped, since a frame in every import would move warnings' `stacklevel`.
        if name == _REWRITER:
            vars(self)["exec_module"] = lambda module: exec_and_look_for_pytest(self, module)

    initialise = loader.__init__
    loader.get_code, loader.__init__ = get_lifted_code, prepare
    if _REWRITER in sys.modules:  # A `.pth` file has imported it.
        _lift_in_pytest(sys.modules[_REWRITER], texts)


def _lift_in_pytest(rewrite: Any, texts: dict[str, str]) -> None:
    """pytest loads test files itself. It runs what `_read_pyc` gives, and then neither reads nor caches."""
    read_pyc = rewrite._read_pyc

    def read_lifted(source: os.PathLike[str], *arguments: Any, **options: Any) -> Any:
        path = os.fspath(source)
        if (text := texts.get(os.path.realpath(path))) is None:
            return read_pyc(source, *arguments, **options)
        tree = ast.parse(text, path)
        rewrite.rewrite_asserts(tree, text.encode(), path)
        return compile(tree, path, "exec", dont_inherit=True)

    rewrite._read_pyc = read_lifted
