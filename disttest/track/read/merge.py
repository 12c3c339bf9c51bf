"""Merge the tables of several documents, so that each test has one result.

The worst of a test's results counts, unless the user says that they are retries.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, reduce

from disttest.core.ids import is_session_end
from disttest.core.result import RankReport
from disttest.track.read.junit import Document
from disttest.track.table import Case, Record, Records, Scope, Table, add, as_case, badness, retried, worse

# `result.rank0.xml`, `local_rank_0/`, and torchrun's `attempt_0/0/`.
_RANK = re.compile(
    r"(?:(?<![a-z])(?:local|global)?ranks?[-_.= ]?|attempt_\d+/(?=\d+/))(\d{1,9})", re.IGNORECASE
)
_NO_FILE = "tests that name no file occur in several reports, and each was taken for one test ({})"
_NO_RETRIES = (
    "tests that failed in one report and passed in a later one count as failed ({}); "
    "if those were retries, give --as-retries"
)

_Results = Sequence[tuple[str, Record]]
"""One test's results in the order of time, each after the name of its document."""


def merge(documents: Sequence[Document], *, as_retries: bool) -> tuple[Table, list[str]]:
    """The table, and warnings. Uses up the tables of the documents."""
    scopes: dict[Scope, dict[str, list[tuple[str, Records]]]] = {}
    for document in documents:
        for suite, part in document.tables.items():
            for scope, tests in part.items():
                scopes.setdefault(scope, {}).setdefault(suite, []).append((document.name, tests))
    table: Table = {}
    doubts: dict[str, list[str]] = {_NO_FILE: [], _NO_RETRIES: []}
    for scope, suites in scopes.items():
        merged = {suite: _merge_tests(scope, parts, doubts, as_retries) for suite, parts in suites.items()}
        _keep_suites_apart(scope, merged, table)
    return table, [text.format(f"{len(ids):,}, such as {ids[0]}") for text, ids in doubts.items() if ids]


def _merge_tests(
    scope: Scope, parts: Sequence[tuple[str, Records]], doubts: dict[str, list[str]], as_retries: bool
) -> Records:
    if len(parts) == 1:
        return parts[0][1]
    by_name: dict[str, list[tuple[str, Record]]] = {}
    for document, tests in parts:
        for name, record in tests.items():
            by_name.setdefault(name, []).append((document, record))
    merged = {name: results[0][1] for name, results in by_name.items()}
    for name, results in by_name.items():
        if len(results) > 1:
            merged[name] = case = _worst(_after_retries(results) if as_retries else results)
            if not scope.file and "." not in "".join(scope.classes) and not is_session_end(name):
                doubts[_NO_FILE].append(scope.id(name))
            if case.outcome == "failed" and _worst(_after_retries(results)).outcome == "flaky":
                doubts[_NO_RETRIES].append(scope.id(name))
    return merged


def _keep_suites_apart(scope: Scope, suites: dict[str, Records], table: Table) -> None:
    """Equal names in differently named suites are different tests, so the suite becomes a variant."""
    groups = list(suites.values())
    united = {name: record for tests in groups for name, record in tests.items()} if groups[1:] else groups[0]
    if len(united) == sum(map(len, groups)):
        table[scope] = united
        return
    for suite, tests in suites.items():
        value = re.sub(r"[,@\[\]:/]", "_", suite)
        variant = tuple(sorted((*scope.variant, ("testsuite", value)))) if suite else scope.variant
        known = table.setdefault(scope._replace(variant=variant), {})
        for name, record in tests.items():
            add(known, name, record)


def _worst(results: _Results) -> Case:
    """Another runner's failure shows what each of the documents said, as if they were ranks."""
    cases = [as_case(record) for _, record in results]
    worst = reduce(worse, cases)
    if len(cases) == 1 or worst.outcome != "failed" or not worst.attempts or worst.result:
        return worst
    shown = max(cases, key=badness)
    reports = tuple(
        RankReport(f"rank {_rank(name)}" if _rank(name) else name, case.outcome, _output(case, case is shown))
        for (name, _), case in zip(results, cases, strict=True)
    )
    return worst._replace(attempts=(replace(worst.attempts[0], ranks=reports), *worst.attempts[1:]))


def _after_retries(results: _Results) -> _Results:
    """A result for each rank, since one rank is never the retry of another."""
    ranks: dict[str, tuple[str, Record]] = {}
    for document, record in results:
        earlier = ranks.get(rank := _rank(document))
        ranks[rank] = document, retried(earlier[1], record) if earlier else record
    return list(ranks.values())


@lru_cache(maxsize=4096)
def _rank(document: str) -> str:
    """Empty where the document's path does not say."""
    return ".".join(str(int(number)) for number in _RANK.findall(document))


def _output(case: Case, is_shown: bool) -> str:
    """The case's traceback and output. That of the result which is shown anyway has no traceback."""
    if not case.attempts:
        return ""
    first = case.attempts[0]
    texts = ("" if is_shown else first.details or first.message, *(rank.output for rank in first.ranks))
    return "\n".join(filter(None, texts))
