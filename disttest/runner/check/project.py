"""A check of a whole project: first each file, then the files together, and last the collected tests."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.core.patterns import EVERYTHING
from disttest.core.project import FOLDERS
from disttest.runner.check.collected import check_tests
from disttest.runner.check.entries import expiry_warnings, find_redundant, wrong_root
from disttest.runner.check.findings import Findings
from disttest.runner.check.orphans import find_orphans, may_be_ignored
from disttest.runner.inputs import Inputs, project_of, with_flags
from disttest.runner.spec import RunSpec
from disttest.runner.suites.discovery import suite_files
from disttest.runner.suites.manifest import find_suite


class ProjectCheck:
    """Checks the project's own files, and those that the spec names, as it is made."""

    def __init__(self, spec: RunSpec) -> None:
        self._spec = spec
        self.project = project = project_of(spec)

        def named(kind: str, names: Sequence[str | None]) -> list[Path]:
            return [project.locate(kind, name) for name in names if name]

        manifests = list(dict.fromkeys((*project.own_files("suite"), *named("suite", spec.suites))))
        lists = named("skiplist", spec.skiplists) or project.own_files("skiplist")
        machines = list(dict.fromkeys((*project.own_files("machine"), *named("machine", [spec.machine]))))
        self.findings = findings = Findings(checked=[*manifests, *lists, *machines])

        loaded = (findings.attempt(find_suite, project, path) for path in manifests)
        self._suites = [
            suite for suite in loaded if suite and findings.attempt(suite_files, suite) is not None
        ]
        self._skiplists = [
            each for path in lists for each in findings.attempt(project.skiplists, [path], self._suites) or ()
        ]
        for path in machines:
            findings.attempt(project.machine, path)
        for kind in FOLDERS:
            for path in project.own_files(kind):
                findings.attempt(project.locate, kind, path.stem)  # Refuses x.yaml beside x.yml.
        if project.defaults_file:
            findings.checked.append(project.defaults_file)
            findings.attempt(self._check_default_suites, project.defaults_file)
        if len(self._suites) == len(manifests):
            own = [suite for suite in self._suites if not suite.shipped]
            findings.orphans = findings.attempt(find_orphans, own) or []
        else:
            findings.warnings.append("orphans were not looked for, since a manifest has an error")
        self._check_entries()

    def _check_entries(self) -> None:
        entries = [entry for skiplist in self._skiplists for entry in skiplist.entries]
        self.findings.duplicates, self.findings.shadowed = find_redundant(self._skiplists)
        self.findings.warnings += expiry_warnings(entries)
        self.findings.warnings += (
            f"{shown(entry.path)}:{listed.line}: {problem}"
            for entry in entries
            for listed in entry.tests
            if (problem := wrong_root(listed.pattern, self.project.root, self._suites))
        )

    def _check_default_suites(self, defaults_file: Path) -> None:
        for name in self.project.defaults.suites:
            try:
                self.project.locate("suite", name)
            except InputError as error:
                raise InputError(f"{shown(defaults_file)}: suites: {error}") from None

    def collect(self) -> None:
        """Import the tests of the sound suites, and check the patterns against them."""
        from disttest.runner.plan.make import collect, open_runner  # Slow to import, for --no-collect.

        findings, project, spec = self.findings, self.project, self._spec
        if not self._suites:
            return
        assumed = findings.attempt(project.machine, spec.machine) if spec.machine else None
        # One job at a time stands in for the defaults where their file is the broken one.
        jobs = None if findings.attempt(lambda: project.defaults) else 1
        suites = [with_flags(suite, spec) for suite in self._suites]
        inputs = Inputs(RunSpec(jobs=jobs), project, suites, self._skiplists, assumed=assumed)
        with open_runner(inputs) as runner:
            machine, files, _ = collect(inputs, runner)
            check_tests(findings, inputs.suites, files, machine, inputs.skiplists)
            # A file that pytest itself leaves out is left out on purpose, and only pytest can tell.
            if doubtful := set(filter(may_be_ignored, findings.orphans)):
                roots = {suite.root: suite for suite in inputs.suites if not suite.shipped}
                whole = [replace(suite, tests=(EVERYTHING,), exclude=()) for suite in roots.values()]
                files = collect(
                    replace(inputs, suites=whole), runner, lambda source: source.path in doubtful
                ).files
                ignored = {file.source.path for file in files if file.ignored}
                findings.orphans = [path for path in findings.orphans if path not in ignored]
