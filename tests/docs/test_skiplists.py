"""The pages on skips, each followed from top to bottom."""

import re
import shlex

import pytest

from support.light_torch import light_torch


@pytest.mark.parametrize("name", ["skiplists.md", "importing.md", "source-skips.md"])
def test_the_examples_give_the_lines_that_the_page_shows(project, repository, name):
    page = (repository.path / "docs" / name).read_text()
    env = {} if "import torch" in page else light_torch(project)
    commands = 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language != "console":
            project.write("disabled.json" if language == "json" else block.split()[1], block)
            continue
        for command, shown in re.findall(r"^\$ disttest (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            code = 1 if command.endswith("# exits 1") else 0
            done = project.disttest(*shlex.split(command, comments=True), code=code, env=env)
            for line in shown.splitlines():
                assert line in done.stdout + done.stderr, f"{command}\n{done.stdout}{done.stderr}"
            commands += 1
    assert commands == page.count("\n$ ")
