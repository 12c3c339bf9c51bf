"""The suite `pytorch-distributed`: what `run_test.py --distributed-tests` runs in a PyTorch checkout."""

import ast
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from disttest.core.accelerators import CPU, backends, platforms
from disttest.core.config.conditions import parse_condition
from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.patterns import literal
from disttest.core.pytorch_checkout import PYTORCH_SUITE
from disttest.core.skiplists import Entry, ListedTest, Skiplist
from disttest.core.suite import Override, Settings, Suite
from disttest.core.text import some_of
from disttest.hardware.machine import Machine
from disttest.runner.protocol.names import OPTIONS_VARIABLE
from disttest.runner.suites.run_test_script import Script, Values, changed_by, names_in, variables_set_by

_PREFIX = "distributed"
_FILES, _BACKENDS, _HANDLERS = "DISTRIBUTED_TESTS", "DISTRIBUTED_TESTS_CONFIG", "CUSTOM_HANDLERS"
_NOT_AT_ONCE = {"RUN_PARALLEL_BLOCKLIST": {"parallel": False}, "CI_SERIAL_LIST": {"alone": True}}
_OTHER_SYSTEMS = ("WINDOWS_BLOCKLIST", "S390X_BLOCKLIST")
_USUAL, _EACH_TEST, _EACH_BACKEND = "run_test", "run_test_with_subprocess", "test_distributed"
_OF_EACH_BACKEND = {"", "BACKEND", "TEMP_DIR", "TEST_REPORT_SOURCE_OVERRIDE"}
"""What that handler is known to set. The last one only names the folder of its reports."""
_TIMEOUT = 900.0  # What PyTorch allows a test that has its own process.


def pytorch_suite(path: Path) -> Suite:
    """`path` is that of `run_test.py`, which stands for the suite's manifest."""
    script = Script(path)
    values = {platform: Values(script, _equipped(platform)) for platform in platforms()}
    names: list[str] = sorted({name for each in values.values() for name in each.needed(_FILES, list)})
    if not names:
        raise InputError(f"{shown(path)}: {_FILES} is empty")
    usual = values[CPU]
    handlers = {
        name: getattr(handler, "__name__", repr(handler))
        for name, handler in usual.needed(_HANDLERS, dict).items()
        if name in names
    }
    with_matrix = _files(name for name in names if handlers.get(name) == _EACH_BACKEND)
    # A backend that a machine lacks keeps its variant, whose tests skip there. Their file must still import.
    fallbacks = {key: env for each in values.values() for key, env in _backends(each).items()}

    @cache
    def for_machine(machine: Machine) -> tuple[Override, ...]:
        here = _backends(Values(script, machine))
        elsewhere = {"requires": (parse_condition({"platform": f"!={machine.platform}"}),)}
        return tuple(
            Override(
                tuple(f"{file}@backend={backend}" for file in with_matrix),
                _backend_settings(backend, here.get(backend, env)) | ({} if backend in here else elsewhere),
            )
            for backend, env in fallbacks.items()
        )

    options = usual.python_options()
    env = usual.variables() | ({OPTIONS_VARIABLE: " ".join(options)} if options else {})
    warnings = list(_unknown_parts(script, values.values(), names, handlers))
    if options is None:
        warnings.append(f"{shown(path)}: cannot tell how `get_executable_command` starts Python")
    isolated = _files(name for name, handler in handlers.items() if handler != _USUAL)
    return Suite(
        name=PYTORCH_SUITE,
        root=path.parent,
        tests=_files(names),
        matrix={"backend": tuple(fallbacks)} if with_matrix and fallbacks else {},
        settings=Settings(env=tuple(sorted(env.items())), timeout=_TIMEOUT),
        overrides=(
            Override(isolated, {"isolation": "test"}),
            *(
                Override(_files(name for name in names if name in _list(usual, listing)), changes)
                for listing, changes in _NOT_AT_ONCE.items()
            ),
        ),
        description="What run_test.py --distributed-tests runs",
        manifest=path,
        places={("tests", file): shown(path) for file in _files(names)},
        with_matrix=frozenset(with_matrix),
        for_machine=for_machine,
        folder=path.parent,
        skiplists=(Skiplist(path, tuple(_blocklists(script, values, names))),),
        warnings=tuple(dict.fromkeys(warnings)),
    )


def _equipped(platform: str) -> Machine:
    """A machine of the platform on which the script would use every backend that it can."""
    return Machine(platform, gpus=0 if platform == CPU else 2, backends=backends())


def _files(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"{literal(name)}.py" for name in names)


def _list(values: Values, name: str) -> list[str]:
    found = values.names.get(name)
    return list(map(str, found)) if isinstance(found, list | tuple | set | frozenset) else []


def _backends(values: Values) -> dict[str, Mapping[str, Any]]:
    found = values.needed(_BACKENDS, dict)
    if not all(isinstance(key, str) and key.isidentifier() and isinstance(found[key], dict) for key in found):
        raise values.error(f"{_BACKENDS} is not a dict of backends with their variables")
    return dict(found)


def _backend_settings(backend: str, variables: Mapping[str, Any]) -> dict[str, Any]:
    # The file only asks whether TEMP_DIR is set. Each test's `setUp` gives it and INIT_METHOD new values.
    env = {"BACKEND": backend, "TEMP_DIR": tempfile.gettempdir(), **{k: str(v) for k, v in variables.items()}}
    size = env.get("WORLD_SIZE", "")
    return {
        "env": tuple(env.items()),
        "ignore_env": ("INIT_METHOD", "TEMP_DIR"),
        "world_size": (int(size) or None) if size.isdecimal() else None,
    }


def _blocklist_of(platform: str) -> str:
    return f"{platform.upper()}_BLOCKLIST"


def _blocklists(script: Script, values: Mapping[str, Values], names: list[str]) -> Iterator[Entry]:
    """An entry for each platform."""
    for platform, own in values.items():
        listing = _blocklist_of(platform)
        statements = [each for each in script.statements if listing in changed_by(each)]
        lines = {node.value: node.lineno for each in statements for node in _texts(each)}
        tests = [
            ListedTest(_pattern(start, names), lines.get(start, statements[0].lineno))
            for start in dict.fromkeys(_list(own, listing))
            if start.startswith(_PREFIX)
        ]
        if tests:
            when = (parse_condition({"platform": platform}),)
            yield Entry(listing, tuple(tests), script.path, statements[0].lineno, when=when)


def _pattern(start: str, names: list[str]) -> str:
    """A name in a blocklist covers all the files whose names start with it."""
    return literal(start) + (
        "*" if any(name != start and name.startswith(start) for name in names) else ".py"
    )


def _texts(statement: ast.stmt) -> Iterator[Any]:
    return (each for each in ast.walk(statement) if isinstance(getattr(each, "value", None), str))


def _unknown_parts(
    script: Script, all_values: Iterable[Values], names: list[str], handlers: Mapping[str, str]
) -> Iterator[str]:
    """A warning for each part of the script that bears on these files, and that the suite does not follow."""
    failures = {statement: why for each in all_values for statement, why in each.failures.items()}
    followed = {_FILES, _HANDLERS, *_NOT_AT_ONCE, *map(_blocklist_of, platforms())}
    known = followed.union(_OTHER_SYSTEMS)
    # A list such as FSDP_TEST counts through those that use it.
    for statement in reversed(script.statements):
        if not isinstance(statement, ast.FunctionDef) and known & changed_by(statement):
            known |= names_in(statement)
    for statement, why in failures.items():
        if variables_set_by(statement):
            yield f"{script.place(statement)}: a variable that it may set here is left as it is ({why})"
        elif (lists := followed & changed_by(statement)) and not _names_only_others(statement):
            yield f"{script.place(statement)}: its change to {min(lists)} is not followed ({why})"
    for statement in script.statements:
        is_known = not isinstance(statement, ast.FunctionDef) and known & changed_by(statement)
        texts = (node for node in _texts(statement) if node.value.startswith(f"{_PREFIX}/"))
        named = [node for node in texts if any(name.startswith(node.value) for name in names)]
        if named and not is_known:
            files = some_of([node.value for node in named], 3)
            yield f"{script.place(named[0])}: what it does here with {files} is not followed"
    for name, handler in handlers.items():
        function = script.functions.get(handler)
        place = script.place(function) if function else shown(script.path)
        if handler not in (_USUAL, _EACH_TEST, _EACH_BACKEND):
            yield f"{place}: `{handler}` is not followed; each test of {name} gets a process of its own"
        elif function and handler != _USUAL and (own := set(variables_set_by(function)) - _OF_EACH_BACKEND):
            yield f"{place}: `{handler}` sets {', '.join(sorted(own))}, which disttest leaves as it is"


def _names_only_others(statement: ast.stmt) -> bool:
    """Whether all that it adds to a list is written out, and is not among the distributed tests."""
    added: list[ast.expr] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Assign | ast.AugAssign):
            added.append(node.value)
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            added += node.value.args
    items = (item for each in added for item in getattr(each, "elts", [each]))
    return all(isinstance(x, ast.Constant) and not str(x.value).startswith(_PREFIX) for x in items)
