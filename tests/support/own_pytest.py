"""Running pytest itself in a throwaway project, and reading its JUnit."""

import os
import subprocess
import sys
import uuid
from xml.etree import ElementTree

from support.project import FOREIGN, WITHOUT_PLUGINS
from support.runs import TAG, survivors, wait_until


def start_pytest(project, *args, env=None, python=(), folder=".", **popen):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(FOREIGN)}
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(
        [sys.executable, *python, "-m", "pytest", *args],
        cwd=project.path / folder,
        env={**inherited, "COLUMNS": "200", "PYTEST_ADDOPTS": WITHOUT_PLUGINS, **(env or {})},
        encoding="utf-8",
        **{**streams, **popen},
    )


class Pytest(dict):
    """A run that has ended, and has left no process. It gives each test's outcome by its name."""

    def __init__(self, project, *args, code=0, env=None, **options):
        tag = uuid.uuid4().hex
        junit = project.path / f"{tag}.xml"
        process = start_pytest(
            project, f"--junitxml={junit}", *args, env={TAG: tag, **(env or {})}, **options
        )
        try:
            self.output = process.communicate(timeout=600)[0]
        finally:
            process.kill()
        assert process.returncode == code and "INTERNALERROR" not in self.output, self.output
        assert "for_pytest/" not in self.output, self.output  # The runner has not crashed.
        wait_until(lambda: not survivors(tag), 30)
        self.messages, self.texts = {}, {}
        for case in ElementTree.parse(junit).iter("testcase") if junit.exists() else ():
            name, results = case.get("name"), [each for each in case if "message" in each.attrib]
            self[name] = "passed"
            for each in results[:1]:
                is_xfail = each.get("type") == "pytest.xfail"
                self[name] = "xfailed" if is_xfail else {"failure": "failed"}.get(each.tag, each.tag)
                self.messages[name], self.texts[name] = each.get("message"), each.text
