"""What every executor starts from: a run with its identity, its folder, and outputs that can be written."""

import hashlib
import json
import os
import re
import socket
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from disttest.core.config.flags import Role
from disttest.core.environment import Environment
from disttest.core.errors import CannotRun, InputError, RunStopped
from disttest.core.files import is_stream
from disttest.core.git import GitFailed, Repository, plain_branch
from disttest.core.pytest_options import Wishes, lasting, without_incidental
from disttest.core.result import Origin, Rerun, Run, RunInfo
from disttest.core.suite import Suite
from disttest.hardware.machine import Machine
from disttest.report.journal import JOURNAL_NAME, JournalReader
from disttest.report.junit import write_junit
from disttest.report.output import check_output_files, may_replace, refuse_overwriting, warn
from disttest.report.rerun import as_argument
from disttest.report.runs import (
    JUNIT_NAME,
    is_foreign_journal,
    is_foreign_junit,
    new_run_id,
    remember_run,
    run_folder,
)
from disttest.runner.environment import installed_versions, steering_variables, torch_commit
from disttest.runner.inputs import Inputs
from disttest.runner.spec import Invocation, RunSpec

_MOST_IDS_IN_A_RERUN = 10
"""JUnit repeats the rerun command for each file, so more ids give way to the folder that holds them."""


@dataclass(frozen=True)
class PreparedRun:
    inputs: Inputs
    call: Invocation
    info: RunInfo
    folder: Path
    earlier: JournalReader | None
    """The journal that `--resume` goes on with."""
    variables: Mapping[str, str]
    """As the user gave them, before disttest adds its own."""

    def environment_on(self, machine: Machine) -> Environment:
        return {**installed_versions(machine, self.inputs.project.root), **self.variables}

    def write_reports(self, run: Run) -> None:
        spec = self.inputs.spec
        write_junit(run, *filter(None, (spec.junit, self.folder / JUNIT_NAME)))
        if spec.html:
            from disttest.report.run_page import write_run_html

            write_run_html(run, spec.html)


class RunEnd(NamedTuple):
    run: Run
    stopped: RunStopped | None = None
    """The error with which a test or a hook ended the run. It is raised once the run has been shown."""
    wishes: Wishes | None = None
    """Those that pytest has found in its options and its settings, where this process has heard them."""


def prepare_run(inputs: Inputs, call: Invocation, earlier: JournalReader | None = None) -> PreparedRun:
    """From here on it is the project's latest run, even if it is killed."""
    spec, project = inputs.spec, inputs.project
    own_tests = [path for suite, files in inputs.files if not suite.shipped for path in files]
    info = RunInfo(
        new_run_id(),
        datetime.now(timezone.utc).isoformat(timespec="seconds"),
        suites=tuple(suite.name for suite in inputs.suites),
        only_listed=spec.only_listed,
        lift=spec.lift,
        arguments=tuple(spec.arguments()),
        directory=os.getcwd(),
        origin=find_origin(project.repository(inputs.suites), own_tests),
        selection=selection_digest(spec, inputs.ids),
        reruns=tuple(rerun_of(inputs, suite) for suite in inputs.suites),
        serial=spec.jobs == 1 and not (spec.isolation or spec.shard or spec.executor or earlier),
    )
    folder = call.out or run_folder(project.root, info.id)
    _check_outputs(spec, folder, [*inputs.paths(), *filter(None, [call.ids_from])])
    if call.out and not call.split_file:
        remember_run(project.root, earlier.run().info.id if earlier else info.id, folder)
    return PreparedRun(inputs, call, info, folder, earlier, steering_variables())


def selection_digest(spec: RunSpec, ids: Sequence[str] = ()) -> str:
    """Stands for the ids and flags that narrow the suites, which may be too long to repeat in JUnit."""
    narrowing = [sorted(ids), sorted(spec.only), spec.keyword or "", spec.only_listed]
    narrowing += without_incidental(spec.settings().get("pytest_args", ()))
    return hashlib.sha256(json.dumps(narrowing).encode()).hexdigest()[:16] if any(narrowing) else ""


def rerun_of(inputs: Inputs, suite: Suite) -> Rerun:
    spec, project = inputs.spec, inputs.project
    flags = replace(spec.part(Role.REPRODUCES), pytest_args=())
    if suite.manifest:
        names = spec.suites or project.defaults.suites
        name = next(name for name in names if project.locate("suite", name) == suite.manifest)
        flags = replace(flags, suites=(name,))
    root = "" if suite.manifest or suite.root == Path.cwd() else str(suite.root)
    ids = list(inputs.ids) if len(inputs.ids) <= _MOST_IDS_IN_A_RERUN and len(inputs.suites) == 1 else []
    if not (spec.ids or suite.manifest):
        ids = []  # They came from `testpaths`, and will again.
    elif not (ids or suite.manifest):
        ids = [os.path.commonpath(suite.tests) or "."]
    whole = [*RunSpec(keyword=spec.keyword).arguments(), *(as_argument(root, each) for each in ids)]
    for_pytest = (*(() if suite.manifest else suite.settings.pytest_args), *lasting(spec.pytest_args))
    start = None if suite.shipped else os.path.relpath(suite.root, project.root)
    return Rerun(suite.name, tuple(flags.arguments()), root, for_pytest, tuple(whole), start)


def _check_outputs(spec: RunSpec, folder: Path, inputs: list[Path]) -> None:
    """An output that cannot be written is refused now, and not after hours of tests."""
    journal, junit = folder / JOURNAL_NAME, folder / JUNIT_NAME
    # Whoever names the folder's own report with --junit has asked for it to be replaced.
    named = spec.junit is not None and spec.junit.resolve() == junit.resolve()
    refuse_overwriting([spec.junit, spec.html, journal, None if named else junit], inputs)
    check_output_files({"junit": spec.junit, "html": spec.html})
    if (foreign := is_foreign_journal(journal)) or (not named and is_foreign_junit(junit)):
        path = journal if foreign else junit
        raise InputError(f"{path} was not written by disttest; move it, or give the run another --out")
    for path in filter(None, (spec.junit, spec.html)):
        try:
            if path.is_dir() or path.is_char_device():
                with path.open("wb", buffering=0) as device:
                    device.write(b"")
            elif not is_stream(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryFile(dir=path.parent, buffering=0) as file:
                    file.write(bytes(4096))
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None


def remove_stale_reports(junit: Path | None, html: Path | None = None) -> None:
    """If this run is killed, an earlier one's green report must not pass for its own."""
    for output_format, path in (("junit", junit), ("html", html)):
        if path and path.is_file() and not path.is_symlink() and may_replace(path, output_format):
            path.unlink()


class _CiSystem(NamedTuple):
    """The variables in which a CI system describes its job."""

    commit: str
    branches: tuple[str, ...]
    """The first that is set counts, so a pull request's own branch comes first."""
    job_url: str


_CI_SYSTEMS = (
    _CiSystem(
        "GITHUB_SHA",
        ("GITHUB_HEAD_REF", "GITHUB_REF_NAME"),
        "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}",
    ),
    _CiSystem("CI_COMMIT_SHA", ("CI_COMMIT_REF_NAME",), "{CI_JOB_URL}"),  # GitLab
    _CiSystem("BUILDKITE_COMMIT", ("BUILDKITE_BRANCH",), "{BUILDKITE_BUILD_URL}#{BUILDKITE_JOB_ID}"),
    _CiSystem("CIRCLE_SHA1", ("CIRCLE_BRANCH",), "{CIRCLE_BUILD_URL}"),
    _CiSystem("GIT_COMMIT", ("CHANGE_BRANCH", "BRANCH_NAME", "GIT_BRANCH"), "{BUILD_URL}"),  # Jenkins
)
_PULL_REQUEST_VARIABLES = (
    "GITHUB_HEAD_REF",
    *("CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID"),  # GitLab
    "BUILDKITE_PULL_REQUEST",  # It is `false` in other builds.
    "CIRCLE_PR_NUMBER",
    *("CHANGE_ID", "CHANGE_BRANCH"),  # Jenkins
    *("ghprbPullId", "gitlabMergeRequestIid", "GERRIT_CHANGE_NUMBER"),  # Its plugins
    "SYSTEM_PULLREQUEST_PULLREQUESTID",  # Azure
)


def find_origin(repository: Repository | None, test_files: Sequence[Path]) -> Origin:
    """What is being tested, and where. None of it can be found out later."""
    try:
        checkout = repository.checkout(test_files) if repository else None
    except GitFailed as error:
        warn([f"git cannot say what code this run has, so it has no baseline and will be none: {error}"])
        checkout = Origin(dirty=True)
    origin = origin_of(checkout, os.environ)
    return replace(origin, torch_commit=torch_commit(), host=socket.gethostname())


def origin_of(checkout: Origin | None, env: Mapping[str, str]) -> Origin:
    """What git says, with CI's variables filling in for a detached head or a copy without `.git`."""
    origin = checkout or Origin()
    commit, branch = origin.commit, origin.branch
    job_url = None
    for system in _CI_SYSTEMS:
        built = env.get(system.commit, "")
        # The tests may lie in another repository than the one that CI built.
        if re.fullmatch(r"[0-9a-f]{40,64}", built) and (checkout is None or commit == built):
            commit = built
            branch = branch or next(map(plain_branch, filter(None, map(env.get, system.branches))), None)
        if not job_url and all(map(env.get, re.findall(r"{(\w+)}", system.job_url))):
            job_url = system.job_url.format_map(env)
    flags = (env.get(name, "") for name in _PULL_REQUEST_VARIABLES)
    pull_request = any(value not in ("", "false") for value in flags) or None
    return replace(origin, commit=commit, branch=branch, job_url=job_url, pull_request=pull_request)
