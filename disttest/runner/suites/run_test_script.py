"""What a PyTorch checkout's `test/run_test.py` would do on some machine, found without importing torch.

The script's top-level statements are carried out one by one, with stand-ins for what it imports. So its lists
mean what Python makes of them, and a statement that needs more than the stand-ins is known by its line.
"""

import __future__

import argparse
import ast
import builtins
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from disttest.core.accelerators import device_type
from disttest.core.errors import InputError
from disttest.core.files import read_text, shown
from disttest.core.pytorch_checkout import DISCOVERY
from disttest.hardware.machine import Machine

_PURE = "all any bool dict enumerate filter frozenset int len list map max min range set sorted str tuple zip"
_DISCOVER = (
    "import json, runpy, sys; sys.path.insert(0, sys.argv[1]); "
    "found = list(runpy.run_path(sys.argv[2])['TESTS']); print(); print(json.dumps(found))"
)
_DISCOVERY_SECONDS = 120
_CHANGING = ("append", "extend", "insert", "remove", "pop", "clear", "add", "update", "setdefault")
_BEFORE_EACH_FILE = ("main", "run_test_module", "run_test")


class NotImported(BaseException):
    """No `except ImportError` may take it for a missing module, and go on with less."""


def _refuse_import(name: str, *_: Any) -> None:
    raise NotImported(name)


class Script:
    """The text of `run_test.py`, and the names of all tests that the checkout's own discovery finds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.statements = ast.parse(read_text(path)).body
        except (SyntaxError, ValueError) as error:
            line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
            raise InputError(f"{shown(path)}:{line}: {cause}") from None
        self.functions = {each.name: each for each in self.statements if isinstance(each, ast.FunctionDef)}
        for function in self.functions.values():
            function.decorator_list.clear()  # They come from imports, and no function that we call has any.
        self.tests = _discover(path.parent.parent)
        self.reach = cache(self._reach)

    def _reach(self, statement: ast.stmt) -> set[str]:
        """The names that it may change: by itself, in the functions that it calls, or by handing them on."""
        if isinstance(statement, ast.FunctionDef):
            return set()
        calls = [
            x.value for x in ast.walk(statement) if isinstance(x, ast.Expr) and isinstance(x.value, ast.Call)
        ]
        called = filter(None, (self.functions.get(getattr(each.func, "id", "")) for each in calls))
        handing = (each for each in calls if getattr(each.func, "attr", "") not in _CHANGING)
        handed = {getattr(argument, "id", "") for each in handing for argument in each.args}
        return handed.union(changed_by(statement), *map(changed_by, called))

    def place(self, node: ast.AST) -> str:
        return f"{shown(self.path)}:{getattr(node, 'lineno', 1)}"


def _discover(checkout: Path) -> list[str]:
    script = checkout / DISCOVERY
    if not script.is_file():
        raise InputError(f"{shown(script)}, which says what PyTorch runs, is missing; give the tests' paths")
    command = [sys.executable, "-I", "-B", "-c", _DISCOVER, str(checkout), str(script)]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_DISCOVERY_SECONDS
        )
        return list(map(str, json.loads(done.stdout.splitlines()[-1])))
    except subprocess.TimeoutExpired:
        cause = f"it took over {_DISCOVERY_SECONDS} s"
    except (ValueError, IndexError, TypeError):
        cause = done.stderr.strip().rpartition("\n")[2] or "it exited"
    raise InputError(f"{shown(script)}: cannot get its list `TESTS`: {cause}")


class Values:
    """The script's names as they would be on one machine, under `--distributed-tests`."""

    def __init__(self, script: Script, machine: Machine) -> None:
        self._script, self._environment = script, dict(os.environ)
        self.names: dict[str, Any] = _stand_ins(machine, self._environment) | {"TESTS": list(script.tests)}
        self.failures: dict[ast.stmt, str] = {}
        """The statements that could not be carried out, and why."""
        for statement in script.statements:
            if isinstance(statement, ast.ImportFrom):
                replaced = (name for name in changed_by(statement) - {"TESTS"} if self._is_collection(name))
                self.failures.update((statement, f"{name} is imported") for name in replaced)
            elif not isinstance(statement, ast.Import | ast.ClassDef):
                self._carry_out(statement)

    def _is_collection(self, name: str) -> bool:
        return isinstance(self.names.get(name), list | tuple | set | dict)

    def _carry_out(self, statement: ast.stmt) -> None:
        try:
            module = ast.Module([statement], [])
            exec(compile(module, "", "exec", __future__.annotations.compiler_flag), self.names)
        except (Exception, NotImported) as error:
            self.failures[statement] = f"{type(error).__name__}: {error}"

    def needed(self, name: str, kind: type) -> Any:
        """A value without which tests could be left out."""
        parts = {name}
        for statement in reversed(self._script.statements):
            if parts & self._script.reach(statement):
                parts |= set(filter(self._is_collection, names_in(statement)))
        for statement, why in self.failures.items():
            if parts & self._script.reach(statement):
                raise InputError(f"{self._script.place(statement)}: cannot work out {name}: {why}")
        if not isinstance(value := self.names.get(name), kind):
            raise self.error(f"found no {kind.__name__} called {name}")
        return value

    def error(self, message: str) -> InputError:
        return InputError(f"{shown(self._script.path)}: {message}")

    def variables(self) -> dict[str, str]:
        """Those that it sets for every file. A statement that fails at that joins `failures`."""
        self.names |= {"options": self._options(), "env": self._environment}
        for function in filter(None, map(self._script.functions.get, _BEFORE_EACH_FILE)):
            for statement in _setting_variables(function.body):
                self._carry_out(statement)
        return {name: str(value) for name, value in self._environment.items() if os.getenv(name) != value}

    def python_options(self) -> list[str] | None:
        """Those with which it starts Python. None where it does not tell, or starts something else."""
        try:
            python, *options = self.names["get_executable_command"](self._options())
        except (Exception, NotImported):
            return None
        return list(map(str, options)) if python == sys.executable else None

    def _options(self) -> argparse.Namespace:
        """The defaults of its flags. One that cannot be worked out is absent, and fails where it is used."""
        parser = argparse.ArgumentParser(conflict_handler="resolve")
        function = self._script.functions.get("parse_args")
        for call in ast.walk(function) if function else ():
            if isinstance(call, ast.Call) and getattr(call.func, "attr", "") == "add_argument":
                with suppress(Exception, NotImported):
                    kept = (each for each in call.keywords if each.arg in ("action", "default", "dest"))
                    keywords = {str(each.arg): self._value(each.value) for each in kept}
                    parser.add_argument(*map(self._value, call.args), **keywords)
        return parser.parse_known_args(["--distributed-tests"])[0]

    def _value(self, node: ast.expr) -> Any:
        return eval(compile(ast.Expression(node), "", "eval"), self.names)


def _stand_ins(machine: Machine, environment: dict[str, str]) -> dict[str, Any]:
    def devices(kind: str | None) -> SimpleNamespace:
        count = machine.gpus if kind == device_type(machine.platform) else 0
        return SimpleNamespace(device_count=lambda: count, is_available=lambda: count > 0)

    class Distributed:
        def __getattr__(self, name: str) -> Any:
            if not (name.startswith("is_") and name.endswith("available")):
                raise AttributeError(f"dist.{name} is not known without torch")
            backend = name.removeprefix("is_").removesuffix("available").rstrip("_")
            return lambda: not backend or backend in machine.backends

    own = device_type(machine.platform)
    torch = SimpleNamespace(
        **{kind: devices(kind) for kind in ("cuda", "xpu", own) if kind},
        accelerator=devices(own),
        distributed=Distributed(),
        version=SimpleNamespace(cuda=machine.cuda, hip=machine.rocm),
    )
    return {
        "__builtins__": {name: getattr(builtins, name) for name in _PURE.split()}
        | {"__import__": _refuse_import, "print": lambda *_, **__: None},
        "__name__": "run_test",
        "argparse": argparse,
        "os": SimpleNamespace(environ=environment, getenv=environment.get),
        "sys": SimpleNamespace(
            platform=sys.platform, version_info=sys.version_info, executable=sys.executable
        ),
        "torch": torch,
        "dist": torch.distributed,
        "IS_CI": bool(os.getenv("CI")),
        "IS_MACOS": False,
        "IS_WINDOWS": False,
        "TEST_CUDA": torch.cuda.is_available(),
        "TEST_XPU": torch.xpu.is_available(),
        "TEST_WITH_ROCM": machine.platform == "rocm",
    }


def _changes(statement: ast.AST) -> Iterator[ast.expr]:
    """What it assigns to, or calls a method of that is made for changing."""
    for node in ast.walk(statement):
        is_assigned = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        if isinstance(node, ast.expr) and (is_assigned or getattr(node, "attr", "") in _CHANGING):
            yield node


def names_in(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def changed_by(statement: ast.stmt) -> set[str]:
    """The names whose values the statement may change."""
    roots = {each.asname or each.name for each in ast.walk(statement) if isinstance(each, ast.alias)}
    for node in _changes(statement):
        while isinstance(node, ast.Subscript | ast.Attribute):
            node = node.value
        roots.add(getattr(node, "id", ""))
    return roots


def variables_set_by(statement: ast.stmt) -> list[str]:
    """Their names, with an empty one where the text does not tell."""
    return [
        str(node.slice.value)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant)
        else ""
        for node in _changes(statement)
        if isinstance(node, ast.Subscript | ast.Attribute)
        and ast.unparse(node.value) in ("os.environ", "env")
    ]


def _setting_variables(statements: Sequence[ast.stmt]) -> list[ast.stmt]:
    """Only the statements that set a variable, each under its conditions."""
    kept: list[ast.stmt] = []
    for each in filter(variables_set_by, statements):
        if isinstance(each, ast.If):
            body = _setting_variables(each.body) or [ast.Pass()]
            pruned = ast.copy_location(ast.If(each.test, body, _setting_variables(each.orelse)), each)
            kept.append(ast.fix_missing_locations(pruned))
        else:
            kept += _setting_variables(each.body) if isinstance(each, ast.Try | ast.With) else [each]
    return kept
