"""What a run records about its origin, since none of it can be found out later."""

import os
import re
import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from disttest.core.accelerators import installed_build
from disttest.core.git import Checkout, GitFailed, Repository, plain_branch
from disttest.core.result import Origin
from disttest.report.output import warn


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
    try:
        checkout = repository.checkout(test_files) if repository else None
        parents = repository.parents(checkout.commit) if repository and checkout and checkout.commit else None
    except GitFailed as error:
        warn([f"git cannot say what code this run has, so it has no baseline and will be none: {error}"])
        checkout, parents = Checkout(None, None, dirty=True), None
    return replace(
        origin_of(checkout, os.environ, _torch_commit(), socket.gethostname()), parents=parents or None
    )


def origin_of(
    checkout: Checkout | None, env: Mapping[str, str], torch_commit: str | None, host: str | None
) -> Origin:
    """What git says, with CI's variables filling in for a detached head or a copy without `.git`."""
    commit, branch, dirty = checkout or (None, None, None)
    job_url = None
    for system in _CI_SYSTEMS:
        built = env.get(system.commit, "")
        # The tests may lie in another repository than the one that CI built.
        if re.fullmatch(r"[0-9a-f]{40,64}", built) and (checkout is None or commit == built):
            commit = built
            branch = branch or next(map(plain_branch, filter(None, map(env.get, system.branches))), None)
        if not job_url and all(map(env.get, re.findall(r"{(\w+)}", system.job_url))):
            job_url = system.job_url.format_map(env)
    is_pull_request = any(env.get(name, "") not in ("", "false") for name in _PULL_REQUEST_VARIABLES)
    return Origin(commit, branch, dirty, torch_commit, host, job_url, is_pull_request or None)


def _torch_commit() -> str | None:
    commit = installed_build().get("git_version")
    return commit if isinstance(commit, str) and commit != "Unknown" else None
