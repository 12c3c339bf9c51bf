"""Execute a page of the manual.

A fenced block whose first line is `# path` is written to that file. In a `console` block each `$ disttest`
command runs, exits 0 or as its comment `# exits N` says, and prints what follows it; `...` is any text.
"""

import re
import shlex

from support.project import REPOSITORY


def page_text(page):
    return (REPOSITORY / "docs" / page).read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page_text(page), re.MULTILINE | re.DOTALL)


def follow_page(project, page):
    """Returns the number of commands that ran."""
    commands = 0
    for language, text in blocks(page):
        if file := re.match(r"# ([\w/.-]+\.\w+)\n", text):
            project.write(file[1], text[file.end() :])
        if language != "console":
            continue
        for step in re.split(r"^\$ disttest ", text, flags=re.MULTILINE)[1:]:
            command, _, expected = step.partition("\n")
            command, _, code = command.partition("# exits ")
            printed = project.disttest(*shlex.split(command), code=int(code or 0)).stdout
            pattern = ".*".join(map(re.escape, expected.strip().split("...")))
            assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"{command}\n{printed}"
            commands += 1
    return commands
