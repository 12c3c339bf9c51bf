"""docs/skiplists.md, followed from top to bottom."""

import re
import shlex


def test_the_examples_give_the_lines_that_the_page_shows(project, repository):
    page = (repository.path / "docs/skiplists.md").read_text()
    commands = 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language != "console":
            project.write("disabled.json" if language == "json" else block.split()[1], block)
            continue
        for command, shown in re.findall(r"^\$ disttest (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE):
            code = 1 if command.endswith("# exits 1") else 0
            done = project.disttest(*shlex.split(command, comments=True), code=code)
            for line in shown.splitlines():
                assert line in done.stdout + done.stderr, f"{command}\n{done.stdout}{done.stderr}"
            commands += 1
    assert commands == page.count("\n$ ")
