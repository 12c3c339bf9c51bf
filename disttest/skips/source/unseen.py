"""The tests that a file has on another machine, and that its import did not give on this one."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from disttest.core.ids import split_id
from disttest.core.plan import CollectedFile, CollectedTest
from disttest.core.pytorch_checkout import calls_run_tests, is_among_pytorchs_tests, main_block
from disttest.skips.source.conditions import Flags, holds
from disttest.skips.source.inventory import SourceSkips, WrittenTest
from disttest.skips.source.modules import Function, Module
from disttest.skips.source.values import Locals, Values, both, negated
from disttest.skips.source.wrappers import Gate, place_of

_DEVICES = ("cuda", "xpu", "hpu", "cpu")
_EXITS = re.compile(r"(sys\.)?exit\(")
_ABOUT_HARDWARE = re.compile(r"cuda|gpu|xpu|hpu|ccl|backends|device|rocm|hip|accelerator", re.IGNORECASE)


class _Layout(NamedTuple):
    """What decides whether a file's import defines a class or function."""

    absent: dict[str, Gate]
    """By qualified name, for those under an `if` and those that PyTorch generates for a device."""
    devices: dict[str, dict[str, ast.expr]]
    """For each class that PyTorch copies for devices, the term under which it takes each."""


class Unseen:
    def __init__(self, skips: SourceSkips, values: Values) -> None:
        self._skips, self._values = skips, values
        self._layout = cache(self._read_layout)
        self.main_gates = cache(self._read_main_block)

    def absences(self, module: Module, outer: str, origins: Sequence[str]) -> list[Gate]:
        """When a test is not defined. `outer` is its outermost class, or else its function."""
        file, _, method = origins[0].rpartition("::") if origins else ("", "", "")
        home = self._skips.modules.get(Path(file)) if "." in method else None
        found = (self._layout(module).absent.get(outer), home and self._layout(home).absent.get(method))
        return [each for each in found if each]

    def add(self, file: CollectedFile, flags: Flags, reported: Sequence[str]) -> CollectedFile:
        """`reported` are the file's nodes in reports, whose names are better than those in the source."""
        module, name = self._skips.modules.get(file.source.path), file.source.file
        if module is None or file.ignored:
            return file
        here = {*(test.node for test in file.tests), *file.deselected}
        written = [] if file.problem and not here else list(self._written(module, flags, is_whole=False))
        if not (written or here):
            written = list(self._written(module, flags, is_whole=True))
        if not written:
            found = [] if here else [CollectedTest(node, known_from="report") for node in reported]
            return replace(file, tests=(*file.tests, *found))

        def key(node: str) -> tuple[tuple[str, ...], str]:
            _, classes, function, _ = split_id(node)
            test = self._skips.written.find(module.path, classes, function)
            return classes, test.name if test else ""

        seen, in_reports = set(map(key, here)), defaultdict(list)
        for node in reported:
            in_reports[key(node)].append(node)
        found = []
        for test, suffix in written:
            if test[:2] not in seen:
                nodes = in_reports.get(test[:2])
                guess = CollectedTest(test.node(name) + suffix, origins=test.origins, known_from="source")
                found += [replace(guess, node=x, known_from="report") for x in nodes] if nodes else [guess]
        return replace(file, tests=(*file.tests, *found))

    def _written(self, module: Module, flags: Flags, *, is_whole: bool) -> Iterator[tuple[WrittenTest, str]]:
        """Each with its device's suffix. Unless `is_whole`, only those that depend on the hardware."""
        devices = self._layout(module).devices
        # What the suite's variables alone rule out exists on no machine.
        variables = {name: value for name, value in flags.items() if name.startswith("$")}
        for test in self._skips.written.of(module.path):
            outer = (*test.classes, test.name)[0]
            if outer in devices:
                taken = [each for each, term in devices[outer].items() if holds(term, flags) is not False]
                # Where the machine has none of them, the first shows what is lost.
                for device in [each for each in taken if each in ("cpu", flags["device"])] or taken[:1]:
                    yield test._replace(classes=(outer + device.upper(),)), f"_{device}"
                continue
            terms = [gate.term for gate in self.absences(module, outer, test.origins)]
            names = (node.id for term in terms for node in ast.walk(term) if isinstance(node, ast.Name))
            is_wanted = is_whole or any(map(_ABOUT_HARDWARE.search, names))
            if is_wanted and not any(holds(term, variables) for term in terms):
                yield test, ""

    def _read_main_block(self, module: Module) -> list[Gate]:
        """A file of PyTorch is skipped if that block does not come to `run_tests()`."""
        block = main_block(module.tree.body) if is_among_pytorchs_tests(module.path.parent) else None
        if block is None:
            return []
        goes_on: list[ast.expr] = []
        misses = []
        for statement, guards, _ in self._values.steps(module, [block], Locals()):
            if calls_run_tests(statement):
                misses.append(negated(both(*goes_on, *guards)))
            elif isinstance(statement, ast.Raise) or _EXITS.match(ast.unparse(statement)):
                goes_on.append(negated(both(*guards)))
        gate = Gate(
            both(*misses), "its main block calls run_tests() only on a condition", place_of(module, block)
        )
        return [] if holds(gate.term, {}) is False else [gate]

    def _read_layout(self, module: Module) -> _Layout:
        layout = _Layout({}, {})

        def define(name: str, terms: Sequence[ast.expr], label: str, node: ast.stmt) -> None:
            others = [layout.absent[name].term] if name in layout.absent else []
            term = both(*others, negated(both(*terms)))
            layout.absent[name] = Gate(term, label, place_of(module, node))

        local = Locals()
        scopes = [("", self._values.steps(module, module.tree.body, local))]
        for prefix, (statement, guards, nearest) in ((x, step) for x, steps in scopes for step in steps):
            if isinstance(statement, ast.ClassDef):
                scopes.append(
                    (f"{prefix}{statement.name}.", self._values.steps(module, statement.body, Locals()))
                )
            match statement:
                case ast.Expr(ast.Call(function, [ast.Name(name), *_]) as call) if (
                    module.dotted(function) or ""
                ).endswith("instantiate_device_type_tests"):
                    layout.devices[name] = self._devices(module, call, local)
                    for device, term in layout.devices[name].items():
                        present = (
                            ast.Name(f"TEST_{device.upper()}") if device != "cpu" else ast.Constant(True)
                        )
                        label = f"it is generated only for the device {device}"
                        define(name + device.upper(), (*guards, term, present), label, statement)
                case _ if isinstance(statement, Function | ast.ClassDef):
                    if nearest:
                        label = f"whether it is defined depends on `if {ast.unparse(nearest.test)}`"
                        define(prefix + statement.name, guards, label, nearest)
                    else:
                        layout.absent.pop(prefix + statement.name, None)
        return layout

    def _devices(self, module: Module, call: ast.Call, local: Locals) -> dict[str, ast.expr]:
        given = dict(zip(("except_for", "only_for"), call.args[2:], strict=False))
        given |= {each.arg: each.value for each in call.keywords if each.arg}
        terms = {key: self._values.term(module, value, local) for key, value in given.items()}

        def taken(device: str) -> ast.expr:
            parts = [terms.get("allow_xpu", ast.Constant(False))] if device == "xpu" else []
            for key, comparison in (("only_for", ast.In()), ("except_for", ast.NotIn())):
                if key in terms:
                    listed = ast.Compare(ast.Constant(device), [comparison], [terms[key]])
                    parts.append(ast.IfExp(terms[key], listed, ast.Constant(True)))
            return both(*parts)

        return {device: taken(device) for device in _DEVICES}
