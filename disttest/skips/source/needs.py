"""What the source says of a test on a machine: it skips, its needs are met, or that cannot be told."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from disttest.core.gc_pause import gc_paused
from disttest.core.ids import split_id
from disttest.core.plan import CollectedFile, CollectedTest, PlannedTest
from disttest.core.text import counted
from disttest.hardware.machine import MAX_VIRTUAL_GPUS, Machine
from disttest.skips.source.conditions import Flags, holds, unknown
from disttest.skips.source.fixtures import Fixtures
from disttest.skips.source.inventory import SourceSkips
from disttest.skips.source.modules import Function, Module, statements_in
from disttest.skips.source.reach import Reach, definition_of
from disttest.skips.source.skip import SourceSkip, any_of
from disttest.skips.source.unseen import Unseen
from disttest.skips.source.values import (
    Definition,
    Lineage,
    Values,
    both,
    flags_seen,
    member,
)
from disttest.skips.source.wrappers import Gate, Wrappers, is_harness, perhaps

_SET_UP = ("setUpClass", "setUp", "setup_class", "setup_method", "asyncSetUp")
_SET_UP_OF_FILE = ("setUpModule", "setup_module")
_LAPTOP = Machine("cpu", backends=("gloo",), name="cpu")
_DEVICE_CLASS = re.compile(r"(CPU|CUDA|XPU|HPU)$")


class Needs:
    def __init__(self, skips: SourceSkips) -> None:
        """`skips` must not have read a file yet."""
        skips.reader.resolver = values = Values(skips.modules)
        self._skips, self._unseen = skips, Unseen(skips, values)
        self._wrappers = Wrappers(skips.modules, skips.reader, values)
        self._gates_of, self._written = cache(self._wrappers.of), cache(self._read_origins)
        self._reach = Reach(skips, values, self._wrappers)
        self._fixtures = Fixtures(skips.modules, self._reach, self._gates_of)

    def with_unseen(self, file: CollectedFile, machine: Machine, reported: Sequence[str]) -> CollectedFile:
        """The file with the tests that it has on the machine, and not on this one."""
        flags = flags_seen(machine, file.source.settings.env, machine.gpus)
        with gc_paused():
            return self._unseen.add(file, flags, reported)

    def predicted(
        self, tests: Sequence[PlannedTest], files: Sequence[CollectedFile], machine: Machine
    ) -> list[PlannedTest]:
        """The plan, in which a test that is certain to skip itself is a skip. It is only for showing."""
        collected = {(file.source, test.node): (file, test) for file in files for test in file.tests}
        with gc_paused():
            return [
                self._judged(test, machine, *collected.get((test.source, test.node), (None, None)))
                for test in tests
            ]

    def _judged(
        self, test: PlannedTest, machine: Machine, file: CollectedFile | None, found: CollectedTest | None
    ) -> PlannedTest:
        test = replace(test, known_from=found.known_from) if found else test
        if test.decision == "skip":
            return test
        device = _DEVICE_CLASS.search("".join(split_id(test.node).classes))

        def flags(gpus: int) -> Flags:
            seen = flags_seen(machine, test.settings.env, gpus)
            return {**seen, "device_type": device[1].lower()} if device else seen

        gpus = machine.gpus if test.settings.gpus is None else min(test.settings.gpus, machine.gpus)
        gates = list(self._gates(test, found.origins if found else (), file))
        verdicts = [holds(gate.term, flags(gpus)) for gate in gates]
        if True in verdicts:
            term, label, place, message = gates[verdicts.index(True)]
            reason = message or label
            counts = range(gpus + 1, MAX_VIRTUAL_GPUS + 1) if gpus else ()
            if enough := next((each for each in counts if holds(term, flags(each)) is False), None):
                reason = f"needs {counted(enough, 'GPU')}; found {gpus} ({reason})"
            return replace(test, decision="skip", reason=reason, skip_source="test", place=place)
        if None in verdicts:
            gate = gates[verdicts.index(None)]
            return replace(test, doubt=gate.label, place=gate.place or None)
        return replace(test, states_needs=bool(gates))

    def _gates(self, test: PlannedTest, origins: Sequence[str], file: CollectedFile | None) -> Iterator[Gate]:
        path, (_, classes, name, _) = test.source.path, split_id(test.node)
        covering = self._skips.covering(path, test.node, origins)
        is_imported = bool(file and not file.problem)
        for skip in covering:
            if skip.action == "skip" and (gate := _gate(skip, is_imported)):
                yield gate
        module = self._skips.modules.get(path)
        outer = (*classes, name.partition("[")[0])[0]
        absent = self._unseen.absences(module, outer, origins) if module else []
        in_main = self._unseen.main_gates(module) if module else []
        yield from (*absent, *in_main)
        if module is None and path.suffix == ".py":
            yield Gate(unknown("..."), "its source cannot be read", "")
        yield from self._written(tuple(origins), path)
        if test.known_from != "import" and file and (why := _unexplained(file, covering, absent, in_main)):
            yield Gate(unknown(why), why, "")

    def _read_origins(self, origins: tuple[str, ...], path: Path) -> list[Gate]:
        """The gates of a test's function, classes, set-up, fixtures and hooks, and of all that they name."""
        found = [each for origin in origins if (each := definition_of(self._skips.modules, origin))]
        functions = [each for each in found if isinstance(each.node, Function)]
        lineage: Lineage = tuple(each for each in found if each not in functions)
        set_up = [each for name in _SET_UP if (each := member(lineage, name))]
        if module := self._skips.modules.get(path):
            names = (*_SET_UP_OF_FILE, *(() if lineage else ("setup_function",)))
            set_up += (Definition(module, module.definitions[x]) for x in names if x in module.definitions)
        around = [
            x
            for x in (*lineage, *set_up, *self._fixtures.fixtures(found, lineage, path))
            if not is_harness(x.module)
        ]
        own = [each for each in functions if not is_harness(each.module)]
        gates = [gate for each in (*around, *own) for gate in self._gates_of(each, lineage)]
        for assignment, guards in (x for each in origins for x in self._reach.assignments(each)):
            own.append(assignment)
            gates += (
                x._replace(term=both(*guards, x.term)) for x in self._reach.wrapped(assignment, lineage)
            )
        gates += (gate for each in functions for gate in self._reach.returns(each, lineage, True))
        gates += self._reach.doubts(own, lineage, with_returns=True)
        gates += self._reach.doubts([*around, *(_calls_at_import(module) if module else ())], lineage)
        gates += self._fixtures.hook_gates(found, path)
        return [gate._replace(label=gate.label or "a skip in its body or set-up") for gate in gates]


@cache
def _calls_at_import(module: Module) -> list[Definition]:
    body = [each for each in module.tree.body if "__main__" not in module.line(each.lineno)]
    return [Definition(module, each) for each in statements_in(body) if isinstance(each, ast.Expr)]


def _gate(skip: SourceSkip, is_imported: bool) -> Gate | None:
    term = any_of(skip.causes).term
    label = f"{skip.label}: skips if {skip.condition}" if skip.condition else skip.label
    gate = Gate(term, label, skip.place, skip.reason and f"{skip.label}: {skip.reason}")
    if skip.level == "body" or (skip.level == "function" and not skip.is_exact):
        # `Wrappers` reads these with the test's class, and knows which of its helpers a test calls.
        return gate if skip.is_exact and not skip.condition else None
    if skip.level == "module" and is_imported and skip.condition.startswith(("no module ", "except")):
        return None  # The machines are taken to have the packages that this one has.
    return gate if skip.is_exact else perhaps(gate)


def _unexplained(
    file: CollectedFile, covering: Sequence[SourceSkip], absent: Sequence[Gate], in_main: Sequence[Gate]
) -> str:
    """Why a test is missing here, unless the source gives a cause that can be judged for other machines."""
    if not file.problem:
        return "" if absent else "its file does not define it here"
    flags = flags_seen(_LAPTOP, file.source.settings.env, 0)
    leaves = (skip for skip in covering if skip.level == "module" and skip.applies(flags) is not False)
    is_explained = file.problem.outcome == "skipped" and (
        any(leaves) or any(holds(x.term, flags) for x in in_main)
    )
    return "" if is_explained else f"its file does not load here: {file.problem.message}"
