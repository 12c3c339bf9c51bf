"""Going on from an earlier run: `--resume` and `--last-failed`."""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

from disttest.core.config.flags import Role
from disttest.core.environment import MACHINE_NAMES, differences, in_brief, merged
from disttest.core.errors import InputError, NothingSelected
from disttest.core.files import shown
from disttest.core.ids import is_session_end, session_end_id, split_id
from disttest.core.plan import Plan
from disttest.core.pytest_options import followed_by, lasting, value_of, without_incidental
from disttest.core.result import Result, RunInfo
from disttest.core.suite import Suite
from disttest.core.text import counted, some_of
from disttest.hardware.machine import told_apart
from disttest.report.journal import Digests, JournalReader, is_run_folder, read_journal
from disttest.report.output import tell
from disttest.report.runs import latest_run
from disttest.runner.inputs import Inputs, project_of
from disttest.runner.spec import Invocation, RunSpec


@dataclass(frozen=True)
class Work:
    """A plan, and what an earlier part of the run has done of it."""

    plan: Plan
    planned: Mapping[str, str]
    """Each id that must end with a result, with its suite. On resuming, the plan may lack some."""
    settled: Mapping[str, Result] = field(default_factory=dict)
    unsettled: Mapping[str, Result] = field(default_factory=dict)
    """The results that still await a retry or a confirmation."""
    outdated: Mapping[str, str] = field(default_factory=dict)
    """The ids, with their suites, whose results are those of a file that has changed."""


def continued(spec: RunSpec, call: Invocation) -> tuple[RunSpec, Invocation, JournalReader | None]:
    """What `--resume` or `--last-failed` makes of a request, and the journal that is resumed.

    Either moves this process to the earlier run's directory, from which that run's paths start.
    """
    if call.resume:
        if call.last_failed:
            raise InputError("--resume runs the tests that the run planned; leave out --last-failed")
        if call.out and call.out.resolve() != call.resume.resolve():
            raise InputError("--resume goes on in the run's own folder; leave out --out")
        folder = call.resume.absolute()
        spec, journal = _resumed(spec, folder)
        return spec, call._replace(out=folder), journal
    if call.last_failed:
        call = call._replace(out=call.out and call.out.absolute())
        spec = _last_failed(spec, call.out)
    return spec, call, None


def _resumed(spec: RunSpec, folder: Path) -> tuple[RunSpec, JournalReader]:
    """The earlier run's spec, with what is given anew."""
    journal = _reopen(folder, "--resume")
    stored = _stored_spec(journal)
    stored = replace(stored, executor=stored.executor or "local")
    spec = _on_top(spec, stored, journal)
    if _selection(spec) != _selection(stored):
        raise InputError(f"--resume runs the tests that {folder} planned; leave out what selects others")
    if spec.executor != stored.executor:
        raise InputError(f"{folder} was run with --executor {stored.executor}, which must stay")
    return spec, journal


def _selection(spec: RunSpec) -> RunSpec:
    return replace(spec.part(Role.SELECTS), pytest_args=without_incidental(spec.pytest_args))


def _last_failed(spec: RunSpec, out: Path | None) -> RunSpec:
    """As in pytest, it selects all tests where none has failed. Before any run of ours, it is pytest's."""
    folder = out if out and is_run_folder(out) else latest_run(project_of(spec).root)
    if folder is None:
        return replace(spec, pytest_args=(*spec.pytest_args, "--lf"))
    journal = _reopen(folder, "--last-failed")
    failed = [each for each in journal.run().results if each.fails_run or each.outcome == "failed"]
    if not failed:
        if value_of(spec.pytest_args, "--lfnf", "--last-failed-no-failures") == "none":
            raise NothingSelected(f"nothing failed in the last run ({folder})")
        tell(f"--last-failed: nothing failed in the last run ({shown(folder)}), so all tests are selected")
    if not spec.ids and not spec.suites:
        last = _stored_spec(journal)
        # --cold belongs to one try at a failure, and the next may be warm again.
        stored = replace(last.part(Role.REPRODUCES), ids=last.ids, suites=last.suites, cold=False)
        spec = _on_top(spec, replace(stored, pytest_args=lasting(stored.pytest_args)), journal)
    if spec.verify_cold is None and any(each.fails_only_cold for each in failed):
        spec = replace(spec, verify_cold=100)  # It failed only cold, so a warm pass shows nothing.
    return replace(
        spec, only=tuple(dict.fromkeys(id_ for each in failed for id_ in _tests_behind(each.id, journal)))
    )


def _tests_behind(test_id: str, journal: JournalReader) -> list[str]:
    """The tests to run for this id: itself, or for the end of a session all the tests of that session."""
    if not is_session_end(test_id):
        return [test_id]
    return [
        other
        for other, suite in journal.planned.items()
        if not is_session_end(other) and test_id in map(session_end_id, (suite, split_id(other).file))
    ]


def _stored_spec(journal: JournalReader) -> RunSpec:
    arguments = journal.run().info.arguments
    try:
        return RunSpec.from_arguments(arguments) if journal.spec is None else RunSpec.from_json(journal.spec)
    except InputError as error:
        raise InputError(f"{journal.path}: {error}") from None
    except (AttributeError, KeyError, StopIteration, TypeError, ValueError):
        raise InputError(f"{journal.path}: its record of the flags is damaged; start a new run") from None


def _reopen(folder: Path, flag: str) -> JournalReader:
    if not is_run_folder(folder):
        raise InputError(f"{flag}: {folder} is not the folder of a run; it has no journal")
    return read_journal(folder)


def _on_top(spec: RunSpec, stored: RunSpec, journal: JournalReader) -> RunSpec:
    """`stored` with what `spec` gives anew. It moves to the earlier run's directory."""
    given: dict[str, Any] = {
        name: each.absolute() if isinstance(each, Path) else each for name, each in spec.given().items()
    }
    # Were `-W error` to take the place of `--runslow`, the failed tests would skip.
    given["pytest_args"] = followed_by(stored.pytest_args, spec.pytest_args)
    if os.path.isdir(directory := journal.run().info.directory):
        os.chdir(directory)
    return replace(stored, **given)


def continued_info(now: RunInfo, earlier: JournalReader) -> RunInfo:
    """A resumed run keeps its id. If it goes on at another commit, it counts as one of uncommitted code."""
    first = earlier.run().info
    info = replace(now, id=first.id, started=first.started, warnings=first.warnings)
    if not any(map(earlier.is_settled, earlier.planned)):
        return info
    origin = replace(now.origin, dirty=first.origin.dirty or now.origin.dirty)
    for what, old, new in (
        ("commit", first.origin.commit, origin.commit),
        ("torch's commit", first.origin.torch_commit, origin.torch_commit),
    ):
        if old and new and old != new:
            origin = replace(origin, dirty=True)
            warning = f"the run began at {what} {old[:10]} and went on at {new[:10]}; it has results of both"
            info = replace(info, warnings=(*info.warnings, warning))
    return replace(info, origin=origin)


def with_earlier_environment(now: RunInfo, earlier: JournalReader) -> RunInfo:
    """A run with results from before it was resumed has had both environments."""
    if not any(map(earlier.is_settled, earlier.planned)):
        return now
    first = earlier.run().info.known_environment
    both = merged([first, now.environment])
    # Another machine and another commit of torch have their own warnings.
    news = {each.name for each in differences(first, both)} - {*MACHINE_NAMES, "torch_commit"}
    changed = [each for each in differences(first, now.environment) if each.name in news]
    warnings = [f"the run has results from before and after a change: {in_brief(changed)}"] if changed else []
    return replace(now, environment=both, warnings=(*now.warnings, *warnings))


def refuse_changed_shard(inputs: Inputs, journal: JournalReader, digests: Digests) -> None:
    """A shard cannot plan changed files anew, since the other shards keep the old split."""
    is_shard = journal.info is not None and journal.info.shard is not None
    if is_shard and journal.digests and (changed := _changed_files(inputs.suites, journal.digests, digests)):
        raise InputError(
            f"{_names(changed)} changed since the run began, so its shards would not add up; "
            "undo the change, or start a new run"
        )


def work_left(inputs: Inputs, plan: Plan, earlier: JournalReader, digests: Digests) -> Work:
    """What is left to do. The first plan stands, except that changed files are planned and run anew."""
    first = earlier.run().info
    suites = {suite.name: suite for suite in inputs.suites}
    changed = _changed_files(inputs.suites, earlier.digests, digests) if earlier.digests else set()

    @cache
    def has_changed(suite: str, file: str) -> bool:
        if not changed or suite not in suites:
            return False
        return not changed.isdisjoint(defining_files(suites[suite], suites[suite].root / file))

    outdated = {
        id_: suite
        for id_, suite in earlier.planned.items()
        if changed and all(has_changed(suite, split_id(each).file) for each in _tests_behind(id_, earlier))
    }
    standing = {id_: suite for id_, suite in earlier.planned.items() if id_ not in outdated}
    anew = {t.id for t in plan.unsharded if has_changed(t.source.suite.name, t.source.file)}
    tests = [test for test in plan.unsharded if test.id in anew or test.id in standing]
    planned = {**{test.id: test.source.suite.name for test in tests}, **standing} if changed else standing

    warnings = list(plan.warnings)
    if outdated or anew:
        dropped = counted(sum(map(earlier.is_settled, outdated)), "earlier result")
        warnings.append(
            f"{_names(changed)} changed since the run began: dropped {dropped}, "
            f"and planned {counted(len(anew), 'test')} anew"
        )
    elif not earlier.digests and (newer := _newer_files(inputs, first)):
        warnings.append(
            f"{_names(newer)} may have changed since the run began, which its journal is too old to tell; "
            "its earlier results were kept"
        )
    if first.machine and first.machine.facts() != plan.machine.facts():
        warnings.append(f"the run began on another machine: {told_apart((first.machine, plan.machine))[0]}")
    return Work(
        replace(plan, tests=tests, shard=first.shard, warnings=tuple(warnings)),
        planned,
        settled={test_id: earlier.results[test_id] for test_id in standing if earlier.is_settled(test_id)},
        unsettled={test_id: earlier.results[test_id] for test_id in earlier.provisional & standing.keys()},
        outdated={test_id: suite for test_id, suite in outdated.items() if test_id in earlier.results},
    )


def _newer_files(inputs: Inputs, info: RunInfo) -> Sequence[Path]:
    """The files saved since the run began, for a journal of version 0.1.0, which has no digests."""
    try:
        began = datetime.fromisoformat(info.started).timestamp() + 1
        return [path for _, files in inputs.files for path in files if path.stat().st_mtime > began]
    except (OSError, ValueError):
        return []


def _names(paths: Collection[Path]) -> str:
    return some_of(sorted(map(shown, paths)), 5)


def digests_of(inputs: Inputs) -> Digests:
    """Of the files that define the run's tests, so that `--resume` sees which have changed."""
    digests: Digests = {}
    for suite, files in inputs.files:
        for path in {each for file in files for each in defining_files(suite, file)}:
            with suppress(OSError):
                digest = hashlib.blake2s(path.read_bytes(), digest_size=8).hexdigest()
                # From the root, so that a project may move between two jobs.
                digests.setdefault(suite.name, {})[os.path.relpath(path, suite.root)] = digest
    return {suite: dict(sorted(files.items())) for suite, files in digests.items()}


def defining_files(suite: Suite, test_file: Path) -> list[Path]:
    """The files that decide which tests a test file has. Some of them may not exist."""
    conftests = (folder / "conftest.py" for folder in test_file.parents)
    return [test_file, *conftests, *filter(None, [suite.manifest])]


def _changed_files(suites: Collection[Suite], before: Digests, now: Digests) -> set[Path]:
    """The files that were edited, added or removed."""
    return {
        Path(os.path.normpath(suite.root / name))
        for suite in suites
        for name, _ in before.get(suite.name, {}).items() ^ now.get(suite.name, {}).items()
    }
