"""The tests that a literal list or dict in a Python file names. The file is never executed.

BLOCKLIST = ["distributed/test_x", "test_y.py::TestY::test_z"]
SKIPS = {"TestY.test_z": "the reason", "test_x.py": ("test_a", "test_b"), "test_w.py": None}
FAMILIES = {"common": {"nn": ["test_a"]}, "gfx942": {"nn": ["test_b"]}}
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from disttest.core.errors import InputError
from disttest.core.text import counted, suggest
from disttest.skips.lists.importers.found import (
    TO_RUN,
    BareName,
    FoundList,
    FoundTest,
    ListFlags,
    When,
    pattern_for,
    pattern_in,
    python_file,
)

_SEQUENCES = (ast.List, ast.Tuple, ast.Set)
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
            if any(isinstance(part, (*_SEQUENCES, ast.Dict)) for part in _operands(value)):
                variables[name] = [value]
        elif how == "adds" and name in variables:
            variables[name].append(value)
    return variables


def _report_other_changes(
    module: ast.Module, name: str, values: Sequence[ast.expr], found: FoundList
) -> None:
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


def _text_constants(module: ast.Module) -> dict[str, str]:
    """The names that are given a text once, and so can be filled into an f-string."""
    changes = list(filter(None, map(_change, ast.walk(module))))
    counts = Counter(change.name for change in changes)
    return {name: text for name, value, _ in changes if counts[name] == 1 and (text := _string_of(value))}


def _operands(node: ast.expr) -> Iterator[ast.expr]:
    """The parts of `a + b`, seen through `set(...)` and its kin."""
    match node:
        case ast.BinOp(left, ast.Add() | ast.BitOr(), right):
            yield from _operands(left)
            yield from _operands(right)
        case ast.Call(ast.Name("set" | "frozenset" | "list" | "tuple" | "sorted"), [inner], []):
            yield from _operands(inner)
        case _:
            yield node


def _string_of(node: ast.AST | None) -> str | None:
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


_WHAT_NONE_MEANS = "say with --none run or --none skip whether None means that all their tests run or none"
_WHAT_GROUPS_MEAN = "give --key-file 'test_{}.py' if they stand for files, or --key-file '*' if not"
_PATH = re.compile(r"\w+(/\w+)+")
"""PyTorch's run_test.py names files so, without `.py`."""


@dataclass(frozen=True)
class _OuterKeys:
    """What the keys of the surrounding dicts say about the names inside."""

    file: str | None = None
    cls: str | None = None
    when: When | None = None
    group: str = ""
    """A key that is no file, class or tag, such as the `nn` that stands for test_nn.py."""


def read_python(module: ast.Module, place: str, flags: ListFlags) -> FoundList:
    variables = literal_variables(module)
    variable = _chosen(variables, flags.variable, place)
    values = variables[variable]
    # Among paths without `.py`, a name such as `test_nn` is a file too.
    has_paths = any(_PATH.fullmatch(_string_of(node) or "") for value in values for node in ast.walk(value))
    bare = flags.bare_names or ("files" if has_paths and flags.match in (None, "exact") else "tests")
    reader = _LiteralReader(replace(flags, bare_names=bare), _text_constants(module))
    for value in values:
        reader.read(value, _OuterKeys())
    found = reader.found
    for advice, keys in reader.unclear_keys.items():
        line, name = keys[0]
        found.warn(
            line, f"left out {counted(len(keys), 'key')} such as {name!r}, with all under them: {advice}"
        )
    if reader.bare_name and not flags.bare_names:
        if bare == "files" and any("::" in test.pattern for test in found.tests):
            raise InputError(f"{place}: {reader.bare_name} may be a file or a test; give --bare-names")
        found.notes.append(f"names such as {reader.bare_name} were read as {bare} (see --bare-names)")
    _report_other_changes(module, variable, values, found)
    return found


def _chosen(variables: Collection[str], wanted: str | None, place: str) -> str:
    names = ", ".join(variables)
    if not variables:
        raise InputError(f"{place}: no literal list or dict of names is assigned at the top level")
    if wanted and wanted not in variables:
        raise InputError(f"{place} has no list named {wanted}{suggest(wanted, variables)}")
    if not wanted and len(variables) > 1:
        raise InputError(f"{place} holds several lists ({names}); choose one with --variable")
    if not wanted and TO_RUN.search(names):
        raise InputError(f"{place}: {names} may be the tests to run; if it is not, give --variable {names}")
    return wanted or names


class _LiteralReader:
    """Walks a literal, and collects the tests that it names."""

    def __init__(self, flags: ListFlags, constants: Mapping[str, str]) -> None:
        self.flags, self.constants = flags, constants
        self.found = FoundList(names_may_be_partial=True)
        self.bare_name = ""
        """The first name that may be a file or a test."""
        self.unclear_keys: dict[str, list[tuple[int, str]]] = defaultdict(list)
        """The lines and keys whose meaning only a flag could have told, by the advice to give."""

    def read(self, value: ast.expr, scope: _OuterKeys) -> None:
        for node in _operands(value):
            if isinstance(node, _SEQUENCES):
                for element in node.elts:
                    match element:
                        case ast.Tuple([name, ast.Constant(str(reason))]) if pattern_for(reason) is None:
                            self._name(name, scope, reason)
                        case _:
                            self._name(element, scope)
            elif isinstance(node, ast.Dict):
                last = {self._text(key): key for key in node.keys}
                for key, inner in zip(node.keys, node.values, strict=True):
                    if key and self._text(key) and last[self._text(key)] is not key:
                        self._leave_out(key, "the key is repeated, and only its last value counts")
                    else:
                        self._item(key, inner, scope)
            else:
                self._name(node, scope)

    def _item(self, key: ast.expr | None, value: ast.expr, scope: _OuterKeys) -> None:
        """One key of a dict, which may be a test, a tag, a file, a class or a group."""
        name = self._text(key)
        if key is None or name is None:
            return self._leave_out(key or value, "not a literal string")
        path_like = "::" not in name and re.search(r"/|\.py$|^test_", name)
        file = python_file(name) if path_like and scope.file is None else None
        is_class = scope.cls is None and re.fullmatch(r"[A-Z]\w*", name) and "Test" in name
        when = self.flags.tag(name) if scope.when is None else None
        if isinstance(value, ast.Constant):
            is_file = file and (re.search(r"/|\.py$", name) or self.flags.bare_names == "files")
            self._constant(key, name, value.value, scope, holds_tests=bool(is_class or is_file))
        elif when is not None:
            self.read(value, replace(scope, when=when))
        elif file:
            self.read(value, replace(scope, file=file))
        elif is_class:
            self.read(value, replace(scope, cls=name))
        elif self._is_group(name, value, scope):
            if not (template := self.flags.key_file):
                return self.unclear_keys[_WHAT_GROUPS_MEAN].append((key.lineno, name))
            file = template.replace("{}", name) if template != "*" else None
            self.read(value, replace(scope, file=file, group=name))
        else:
            self._leave_out(key, "this key, with all under it, is no file, class or known tag (see --tag)")

    def _is_group(self, name: str, value: ast.expr, scope: _OuterKeys) -> bool:
        """Outside a tag, an unknown key may be a tag itself, and must not come to mean everywhere."""
        is_free = not (scope.file or scope.cls or scope.group) and re.fullmatch(r"[\w/]+", name)
        named_as_files = self.flags.key_file and not isinstance(value, ast.Dict)
        return bool(is_free and (scope.when is not None or named_as_files))

    def _constant(
        self, key: ast.expr, name: str, value: object, scope: _OuterKeys, *, holds_tests: bool
    ) -> None:
        """A key whose value is no collection. `holds_tests` says that the key is a file or a class."""
        may_be_listed = holds_tests or self.flags.match or "test" in name.lower() or not name.isidentifier()
        if not isinstance(value, str | None):
            self._leave_out(key, f"its value {value!r} is no reason, and does not tell if it is to be listed")
        elif value and not may_be_listed:
            self.found.refuse(key.lineno, name, "is no test, and may change what the list means; remove it")
        elif value is None and holds_tests and self.flags.none != "skip":
            if not self.flags.none:
                self.unclear_keys[_WHAT_NONE_MEANS].append((key.lineno, name))
        elif holds_tests and value and pattern_for(value):
            # `("test_a")` is a tuple that lost its comma, and no reason to skip the whole file.
            self._leave_out(key, f"its value {value!r} may be a reason or its one test; put it in a list")
        else:
            self._name(key, scope, (value or "").strip())

    def _name(self, node: ast.expr, scope: _OuterKeys, reason: str = "") -> None:
        text = self._text(node)
        if text is None:
            return self._leave_out(node, "not a literal string")
        pattern = self._pattern(text, scope)
        in_scope = scope.file or scope.cls or scope.group or self.flags.bare_names == "tests"
        is_name = in_scope and not re.search(r"::|\s\(|^[\w.]*[A-Z]\w*\.test|/|\.py$", text.partition("[")[0])
        is_name = is_name and not (pattern or "").endswith(".py")
        loose = self.flags.match in ("substring", "regex") or self.flags.device
        if not pattern and not (is_name and loose):
            return self._leave_out(node, "not the name of a test or a file")
        name = BareName(text, scope.file, scope.cls) if is_name and (loose or text[:4] != "Test") else None
        when = [scope.when] if scope.when else []
        comment = "" if scope.file else scope.group
        self.found.tests.append(FoundTest(pattern or "", node.lineno, reason, "", when, comment, name=name))

    def _pattern(self, name: str, scope: _OuterKeys) -> str | None:
        if scope.cls:
            return pattern_in(scope.file or "*", f"{scope.cls}::{name}")
        is_bare = re.fullmatch(r"test\w*(\[.*\])?", name)
        if scope.file:
            # The star stands for the class, if the test has one.
            return pattern_in(f"{scope.file}*" if is_bare else scope.file, name)
        if is_bare and not scope.group:
            self.bare_name = self.bare_name or name
            if self.flags.bare_names == "files":
                return python_file(name)
        return pattern_for(name) or (python_file(name) if _PATH.fullmatch(name) else None)

    def _text(self, node: ast.AST | None) -> str | None:
        match node:
            case ast.Name(name) | ast.FormattedValue(ast.Name(name), -1, None):
                return self.constants.get(name)
            case ast.JoinedStr(parts):
                texts = [self._text(part) for part in parts]
                return None if None in texts else "".join(filter(None, texts))
        return _string_of(node)

    def _leave_out(self, node: ast.expr, why: str) -> None:
        self.found.leave_out(node.lineno, _string_of(node) or ast.unparse(node), why)
