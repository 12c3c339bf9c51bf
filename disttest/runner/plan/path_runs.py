"""Warnings for a run of paths that skiplists treat otherwise than a suite or a run from another folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.files import shown
from disttest.core.ids import split_variant
from disttest.core.patterns import Pattern
from disttest.core.plan import PlannedTest
from disttest.core.project import project_around
from disttest.core.roots import Roots
from disttest.core.skiplists import SkipIndex, Skiplist, SkipMatch, listings_in
from disttest.core.text import counted
from disttest.hardware.machine import Machine
from disttest.runner.inputs import Inputs
from disttest.runner.plan.decisions import facts_of


def skiplist_warnings(inputs: Inputs, tests: Sequence[PlannedTest], machine: Machine) -> Iterator[str]:
    if inputs.suites[0].manifest or not tests:
        return
    yield from _other_project(inputs, tests)
    for found in (dict(_only_from_here(inputs, tests)), dict(_for_variants(inputs, tests, machine))):
        for (entry, listed), problem in list(found.items())[:1]:
            others = f" ({counted(len(found), 'such pattern')} in all)" if len(found) > 1 else ""
            yield f"{shown(entry.path)}:{listed.line}: {listed.pattern} {problem}{others}"


def _other_project(inputs: Inputs, tests: Sequence[PlannedTest]) -> Iterator[str]:
    if not (inputs.spec.project or inputs.spec.skiplists):
        folder = Path(os.path.commonpath(list({test.source.path for test in tests})))
        theirs = project_around(folder.resolve())
        if theirs != inputs.project and theirs.own_files("skiplist"):
            name = shown(theirs.root)
            yield f"these tests are in the project {name}, whose skiplists apply only with -C {name}"


def _only_from_here(inputs: Inputs, tests: Sequence[PlannedTest]) -> Iterator[tuple[SkipMatch, str]]:
    """The winning patterns that fit their tests' ids, but none of their names in the project."""
    roots = Roots(root for each in inputs.skiplists for root in each.roots)
    for test in tests:
        if test.entry and test.listed and (names := roots.names_of(test.source.path)):
            file, rest = test.source.file, test.id.removeprefix(test.source.file)
            if file not in names and not any(
                Pattern.parse(test.listed.pattern).covers(n + rest) for n in names
            ):
                yield (test.entry, test.listed), f"applies only from this folder; call its file {names[0]}"


def _for_variants(
    inputs: Inputs, tests: Sequence[PlannedTest], machine: Machine
) -> Iterator[tuple[SkipMatch, str]]:
    """The patterns that miss a test only for its lack of a variant, which no path has."""
    whole: dict[SkipMatch, SkipMatch] = {}
    for entry, listed in listings_in(inputs.skiplists):
        node, variant = split_variant(listed.pattern)
        if variant:
            bare = replace(listed, pattern=node)
            whole[replace(entry, tests=(bare,)), bare] = entry, listed
    if not whole:
        return
    index = SkipIndex([Skiplist(Path(), tuple(entry for entry, _ in whole), roots=inputs.skiplists[0].roots)])
    for test in (test for test in tests if test.decision == "run"):
        if found := index.find(test.id, facts_of(test, machine), test.source.path):
            remedy = "give --suite, or use `when` in place of the @"
            yield whole[found], f"does not apply, since tests given by path have no variant; {remedy}"
