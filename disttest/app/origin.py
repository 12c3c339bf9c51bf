"""What a run records about its origin, since none of it can be found out later."""

import os
import re
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from disttest.hardware.detect import installed_build
from disttest.model.result import Origin
from disttest.model.suite import Suite

_GIT_SECONDS = 20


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


class Checkout(NamedTuple):
    commit: str | None
    branch: str | None
    dirty: bool


def find_origin(project_root: Path, suites: Sequence[Suite]) -> Origin:
    folders = dict.fromkeys((*(suite.root for suite in suites if not suite.shipped), project_root))
    checkout = next(filter(None, map(_checkout, folders)), None)
    return origin_of(checkout, os.environ, _torch_commit(), socket.gethostname())


def origin_of(
    checkout: Checkout | None, env: Mapping[str, str], torch_commit: str | None, host: str | None
) -> Origin:
    """git has the last word. CI fills in what a detached head, or a container without git, leaves open."""
    commit, branch, dirty = checkout or (None, None, None)
    job_url = None
    for system in _CI_SYSTEMS:
        built = env.get(system.commit, "")
        # The tests may lie in another repository than the one that CI built.
        if re.fullmatch(r"[0-9a-f]{40,64}", built) and commit in (None, built):
            commit = built
            branch = branch or next(filter(None, map(env.get, system.branches)), None)
        if not job_url and all(map(env.get, re.findall(r"{(\w+)}", system.job_url))):
            job_url = system.job_url.format_map(env)
    return Origin(commit, branch, dirty, torch_commit, host, job_url)


def _checkout(folder: Path) -> Checkout | None:
    # Untracked files do not count, as in `git describe --dirty`: a run's own reports are among them.
    status = ("status", "--porcelain=v2", "--branch", "--untracked-files=no", "--ignore-submodules=dirty")
    try:
        lines = subprocess.run(
            ["git", "--no-optional-locks", *status],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_GIT_SECONDS,
            check=True,
        ).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return None
    headers = dict(line[2:].partition(" ")[::2] for line in lines if line.startswith("# "))
    commit, branch = headers.get("branch.oid"), headers.get("branch.head")
    return Checkout(
        None if commit == "(initial)" else commit,
        None if branch == "(detached)" else branch,
        dirty=len(lines) > len(headers),
    )


def _torch_commit() -> str | None:
    commit = installed_build().get("git_version")
    return commit if isinstance(commit, str) and commit != "Unknown" else None
