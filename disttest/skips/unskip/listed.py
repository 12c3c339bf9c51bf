"""`disttest unskip` for skiplists: collect the listed tests, judge them, and edit the lists."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.installed import is_installed
from disttest.core.patterns import Pattern
from disttest.core.skiplists import Skiplist
from disttest.runner.inputs import Inputs, read_inputs
from disttest.runner.plan.make import open_runner
from disttest.runner.suites.manifest import find_suite
from disttest.skips.ages import line_dates
from disttest.skips.editing import SavedText, diff
from disttest.skips.lists.edit import remove_tests
from disttest.skips.source.flags import flags_on
from disttest.skips.source.inventory import SourceSkips, names_in_ids
from disttest.skips.unskip.audit import Audit, Options, replace_text
from disttest.skips.unskip.findings import Finding
from disttest.skips.unskip.inventory import Inventory, WholeProject
from disttest.skips.unskip.journal import Journal, key_of
from disttest.skips.unskip.listed_tests import judge_listed_by_reports, survey_skiplists
from disttest.skips.unskip.reports import read_evidence
from disttest.skips.unskip.stale import StaleSearch, reach_of
from disttest.skips.unskip.trials import judge_by_reruns, rerun
from disttest.skips.unskip.verdicts import having

_INSTALLED = "this list is part of an installed package; copy it to skiplists/"
_MAX_SUGGESTIONS = 100
"""Each compares a name with all those of a file, and nobody reads more."""


def audit_skiplists(inputs: Inputs, options: Options, journal: Journal) -> Audit:
    saved = {each.path: SavedText.read(each.path) for each in inputs.skiplists if options.write}
    if saved:
        # The lists are loaded after their text is kept, so they either are that text or will not be written.
        inputs = read_inputs(inputs.spec)
    project, names = WholeProject(inputs), _files_with_listed_tests(inputs)
    sources, evidence = read_evidence(inputs.project, options.reports, names.values(), inputs.suites)
    files = None if options.reports else project.read_files()

    needed = [suite for suite, paths in project.inputs.files if not names.keys().isdisjoint(paths)]
    with open_runner(replace(inputs, suites=needed), None, journal.seed, definitions=True) as runner:
        inventory = project.take_inventory(runner, lambda source: source.path in names)
        search = StaleSearch(inventory, project.skips, set(_roots(project.inputs)))
        findings = survey_skiplists(inputs.skiplists, search, inputs.spec.repeat, options.trust_this_machine)
        if files:
            journal.recall(findings, files, inventory.machine)
            with journal.until_interrupted():
                rerun(runner, findings, journal)

    if options.reports:
        judge_listed_by_reports(findings, [report.under_ids(inventory.ids) for report in evidence])
    else:
        for finding in findings:
            judge_by_reruns(finding, journal.executions)
        _point_at_source_skips(findings, journal, inventory, project.skips)
    for finding in [each for each in findings if each.verdict == "stale"][:_MAX_SUGGESTIONS]:
        finding.suggestion = search.likely_name(finding.pattern, finding.files)

    _describe(findings, inputs.skiplists)

    positions = {entry: at for skiplist in inputs.skiplists for at, entry in enumerate(skiplist.entries)}

    def edit_list(path: Path, going: Sequence[Finding]) -> str:
        if going[0].read_only:
            return ""
        text = remove_tests(saved[path].text, path, {(positions[each.entry], each.name) for each in going})
        replace_text(path, saved[path], text)
        return diff(shown(path), saved[path].text, text)

    audit = Audit(findings, inventory.machine, sources, is_interrupted=journal.is_interrupted)
    if options.write and not audit.is_interrupted:
        audit.remove(edit_list)
    return audit


def _files_with_listed_tests(inputs: Inputs) -> dict[Path, str]:
    """Those that may hold one, each with its name in ids."""
    listed = (test for skiplist in inputs.skiplists for entry in skiplist.entries for test in entry.tests)
    patterns = {reach_of(pattern): pattern for pattern in (Pattern.parse(test.pattern) for test in listed)}
    return {
        path: name
        for path, name in names_in_ids(inputs.files)
        if any(pattern.may_cover_file(name) for pattern in patterns.values())
    }


def _roots(inputs: Inputs) -> Iterator[Path]:
    """Where the path of a listed test may start. A project's skiplists apply to the shipped suites too."""
    yield from (inputs.project.root, Path.cwd(), *(suite.root for suite in inputs.suites))
    for name in inputs.project.names("suite"):
        with suppress(InputError):
            yield find_suite(inputs.project, name).root


def _describe(findings: Sequence[Finding], skiplists: Sequence[Skiplist]) -> None:
    dates = {each.path: line_dates(each.path) for each in skiplists}
    installed = {each.path for each in skiplists if each.shipped or is_installed(str(each.path.resolve()))}
    for finding in findings:
        finding.since = dates[finding.entry.path].get(finding.line)
        finding.read_only = _INSTALLED if finding.entry.path in installed else ""


def _point_at_source_skips(
    findings: Sequence[Finding], journal: Journal, inventory: Inventory, skips: SourceSkips
) -> None:
    """Where a listed test is skipped in its source too, say where, and what lifts that."""
    unchecked = ((test, each) for each in findings if each.verdict == "unchecked" for test in each.on_trial)
    skipped = {each: test for test, each in unchecked if having("skipped", journal.executions[key_of(test)])}
    with_skips = skips.on_tests(skipped.values(), inventory.files)
    for finding, (test, covering) in zip(skipped, with_skips, strict=True):
        flags = flags_on(inventory.machine, test.settings.env)
        if skip := next((each for each in covering if each.lifting and each.keeps_off(flags)), None):
            finding.detail += f" ({skip.label} at {skip.place}, which `unskip --source` lifts)"
