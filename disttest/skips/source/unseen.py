"""The tests that a file has on another machine, and that its import did not give on this one."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from disttest.core.ids import split_id
from disttest.core.plan import CollectedFile, CollectedTest
from disttest.skips.source.conditions import Flags, holds
from disttest.skips.source.inventory import SourceSkips, WrittenTest
from disttest.skips.source.modules import Function, Module
from disttest.skips.source.values import Locals, Values, both, negated
from disttest.skips.source.wrappers import Gate, place_of

_DEVICES = ("cuda", "xpu", "hpu", "cpu")
_ABOUT_HARDWARE = re.compile(r"cuda|gpu|xpu|hpu|ccl|backends|device|rocm|hip|accelerator", re.IGNORECASE)


class _Layout(NamedTuple):
    """What decides whether a file's import defines a class or function."""

    absent: dict[str, Gate]
    """By name, for those under an `if` and those that PyTorch generates for a device."""
    devices: dict[str, dict[str, ast.expr]]
    """For each class that PyTorch copies for devices, the term under which it takes each."""


class Unseen:
    def __init__(self, skips: SourceSkips, values: Values) -> None:
        self._skips, self._values = skips, values
        self.layout = cache(self._read_layout)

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
        absent, devices = self.layout(module)
        # What the suite's variables alone rule out exists on no machine.
        variables = {name: value for name, value in flags.items() if name.startswith("$")}
        for test in self._skips.written.of(module.path):
            outer = (*test.classes, test.name)[0]
            if outer in devices:
                taken = [each for each, term in devices[outer].items() if holds(term, flags) is not False]
                # Where the machine has none of them, the first shows what is lost.
                for device in [each for each in taken if each in ("cpu", flags["device"])] or taken[:1]:
                    yield test._replace(classes=(outer + device.upper(),)), f"_{device}"
            elif outer not in absent:
                yield from [(test, "")] if is_whole else ()
            elif not holds(absent[outer].term, variables):
                names = (node.id for node in ast.walk(absent[outer].term) if isinstance(node, ast.Name))
                yield from [(test, "")] if is_whole or any(map(_ABOUT_HARDWARE.search, names)) else ()

    def _read_layout(self, module: Module) -> _Layout:
        layout = _Layout({}, {})

        def define(name: str, terms: Sequence[ast.expr], label: str, node: ast.stmt) -> None:
            others = [layout.absent[name].term] if name in layout.absent else []
            term = both(*others, negated(both(*terms)))
            layout.absent[name] = Gate(term, label, place_of(module, node))

        local = Locals()
        for statement, guards, nearest in self._values.steps(module, module.tree.body, local):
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
                        define(statement.name, guards, label, nearest)
                    else:
                        layout.absent.pop(statement.name, None)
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
