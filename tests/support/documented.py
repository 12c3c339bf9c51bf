"""Execute a page of the manual.

A fenced block whose first line is `# path` or `<!-- path -->` is written to that file. In a `console` block,
each `$ disttest` command runs, exits with 0 or as its comment `# exits N` says, and prints on stdout what
follows it, where `...` is any text.
"""

import re
import shlex

from support.project import REPOSITORY

_FILE_NAME = re.compile(r"(?:#|<!--) ([\w/.-]+\.\w+)(?: -->)?\n")


def page_text(page):
    return (REPOSITORY / "docs" / page).read_text(encoding="utf-8")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page_text(page), re.MULTILINE | re.DOTALL)


def shown_file(page, name):
    """The text of the file that the page shows under this name."""
    named = ((_FILE_NAME.match(text), text) for _, text in blocks(page))
    (text,) = (text[file.end() :] for file, text in named if file and file[1] == name)
    return text


def follow_page(project, page, env=None):
    """Returns the number of commands that ran."""
    commands = 0
    for language, text in blocks(page):
        if file := _FILE_NAME.match(text):
            project.write(file[1], text[file.end() :])
        if language != "console":
            continue
        for step in re.split(r"^\$ disttest ", text, flags=re.MULTILINE)[1:]:
            command, _, expected = step.partition("\n")
            command, _, code = command.partition("# exits ")
            printed = project.disttest(*shlex.split(command), code=int(code or 0), env=env).stdout
            pattern = ".*".join(map(re.escape, expected.strip().split("...")))
            assert re.fullmatch(pattern, printed.strip(), re.DOTALL), f"{command}\n{printed}"
            commands += 1
    return commands
