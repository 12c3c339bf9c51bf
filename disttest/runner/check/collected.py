"""What a check finds once the tests are collected."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from disttest.core.files import shown
from disttest.core.ids import with_variant
from disttest.core.machine import Machine
from disttest.core.patterns import Pattern, PatternIndex, has_wildcard
from disttest.core.plan import CollectedFile
from disttest.core.skiplists import SkipIndex, Skiplist
from disttest.core.suite import Suite
from disttest.runner.check.findings import Findings
from disttest.runner.plan.decisions import decide
from disttest.runner.plan.selection import ids_in, no_such_test


def check_tests(
    findings: Findings,
    suites: Sequence[Suite],
    collected: Sequence[CollectedFile],
    machine: Machine,
    skiplists: Sequence[Skiplist],
) -> None:
    planned: set[str] = set()
    accounted: set[tuple[Path, str]] = set()
    # Suite by suite, since two that could not share a run are each still sound.
    for suite in suites:
        files = [file for file in collected if file.source.suite.manifest == suite.manifest]
        decided = findings.attempt(decide, files, machine, skiplists)
        for test in decided.tests if decided else ():
            planned.add(test.id)
            if test.import_error:
                findings.add_error(f"{shown(test.source.path)}: {test.import_error}")
        mentioned = PatternIndex((*suite.tests, *suite.exclude))
        for file in files:
            nodes = (test.node for test in file.tests)
            accounted |= {
                (file.source.path, n) for n in nodes if mentioned.covers(with_variant(n, file.source.variant))
            }
        findings.warnings += _idle_patterns(suite, files)

    everything = ((file.source.path, test.node) for file in collected for test in file.tests)
    findings.unselected = list(
        dict.fromkeys(node for path, node in everything if (path, node) not in accounted)
    )

    index = SkipIndex(skiplists)
    covered = Counter(listing for test_id in planned for listing in index.all(test_id))
    listings = ((entry, listed) for each in skiplists for entry in each.entries for listed in entry.tests)
    findings.wildcards = {
        listing: covered[listing] for listing in listings if has_wildcard(listing[1].pattern)
    }


def _idle_patterns(suite: Suite, files: Sequence[CollectedFile]) -> Iterator[str]:
    """Warnings for the overrides and exclusions that match no test."""
    overridden = [text for override in suite.overrides for text in override.tests]
    texts = [*overridden, *suite.exclude]
    index = PatternIndex(texts)
    deselected = (with_variant(node, file.source.variant) for file in files for node in file.deselected)
    used = {position for test_id in (*ids_in(files), *deselected) for position in index.find(test_id)}
    for position, text in enumerate(texts):
        pattern = Pattern.parse(text)
        near = [file for file in files if pattern.may_cover_file(file.source.file)]
        is_override = position < len(overridden)
        # An exclusion without `::` may have kept whole files from being collected.
        known = is_override or ("::" in pattern.node and near)
        if known and position not in used and not any(file.problem or file.ignored for file in near):
            place = suite.place("overrides" if is_override else "exclude", text)
            yield place + no_such_test(text, files)
