"""What a run records about its commit and its CI job."""

import pytest

from disttest.core.result import Origin
from disttest.runner.prepare import origin_of

OURS, OTHER = "a" * 40, "b" * 40
GITHUB = {
    "GITHUB_SHA": OURS,
    "GITHUB_HEAD_REF": "",
    "GITHUB_REF_NAME": "main",
    "GITHUB_SERVER_URL": "https://github.com",
    "GITHUB_REPOSITORY": "o/r",
    "GITHUB_RUN_ID": "7",
}
JOB = "https://github.com/o/r/actions/runs/7"


@pytest.mark.parametrize(
    ("checkout", "env", "expected"),
    [
        (None, {}, Origin()),
        (Origin(OURS, "work", True), GITHUB, Origin(OURS, "work", True, job_url=JOB)),
        (Origin(OURS, None, False), GITHUB, Origin(OURS, "main", False, job_url=JOB)),
        (Origin(OTHER, None, False), GITHUB, Origin(OTHER, None, False, job_url=JOB)),
        (None, {**GITHUB, "GITHUB_HEAD_REF": "fix"}, Origin(OURS, "fix", job_url=JOB, pull_request=True)),
        (
            Origin(OTHER, "main", False),
            {**GITHUB, "GITHUB_HEAD_REF": "main"},
            Origin(OTHER, "main", False, job_url=JOB, pull_request=True),
        ),
        (Origin(None, None, True), GITHUB, Origin(dirty=True, job_url=JOB)),
        (None, {"GIT_COMMIT": OURS, "GIT_BRANCH": "refs/remotes/origin/a/b"}, Origin(OURS, "a/b")),
        (None, {"CI_COMMIT_SHA": OURS, "CI_JOB_URL": "https://g/1"}, Origin(OURS, job_url="https://g/1")),
        (
            None,
            {"BUILDKITE_COMMIT": "HEAD", "BUILDKITE_BRANCH": "main", "BUILDKITE_PULL_REQUEST": "false"},
            Origin(),
        ),
    ],
    ids=[
        "nothing",
        "git",
        "detached",
        "other repository",
        "no git",
        "fork",
        "refused",
        "jenkins",
        "gitlab",
        "no commit",
    ],
)
def test_git_has_the_last_word_and_ci_fills_in(checkout, env, expected):
    assert origin_of(checkout, env) == expected
