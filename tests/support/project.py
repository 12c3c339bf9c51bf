"""A throwaway project, and the real command run in it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from disttest.runner.environment import steering_variables

REPOSITORY = Path(__file__).resolve().parents[2]
HURRIED = Path(__file__).with_name("hurried.py")
# What a surrounding CI job or pytest sets, and would change what disttest does.
FOREIGN = ("GITHUB_", "CI_", "BUILDKITE", "CIRCLE_", "CHANGE_", "GIT_", "SLURM_", "PYTEST_")
# These are installed for the differential test. flaky would take the marks of pytest-rerunfailures.
WITHOUT_PLUGINS = " ".join(
    f"-p no:{name}" for name in ("flaky", "benchmark", "html", "html_fixtures", "syrupy")
)


class Project:
    def __init__(self, path):
        self.path = path

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def start(self, *args, env=None, hurried=False, python=sys.executable, **popen):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
        for name in steering_variables(inherited):  # Each would be in every `rerun` line.
            del inherited[name]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [python, *([HURRIED] if hurried else ["-m", "disttest"]), *map(str, args)],
            cwd=self.path,
            env={**inherited, "COLUMNS": "200", "PYTEST_ADDOPTS": WITHOUT_PLUGINS, **(env or {})},
            encoding="utf-8",
            **{**streams, **popen},
        )

    def disttest(self, *args, code=0, env=None, input=None, timeout=600, **options):
        """Run the command, and check its exit code and that disttest itself did not crash."""
        process = self.start(
            *args, env=env, stdin=subprocess.DEVNULL if input is None else subprocess.PIPE, **options
        )
        try:
            stdout, stderr = process.communicate(input, timeout=timeout)
        finally:
            process.kill()
        shown = f"exit code {process.returncode}\n{stdout}\n{stderr}"
        assert "disttest/cli/main.py" not in stderr, shown
        assert "Exception in callback" not in stderr and "never retrieved" not in stderr, shown
        assert process.returncode == code, shown
        return subprocess.CompletedProcess(args, process.returncode, stdout, stderr)

    def json(self, *args, **options):
        return json.loads(self.disttest(*args, "--format", "json", **options).stdout)
