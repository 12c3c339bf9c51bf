"""The manual's examples run, its links lead somewhere, and its reference is what the code says."""

import re
import subprocess
import sys

import pytest

from support.documented import follow_page, page_text
from support.light_torch import light_torch
from support.project import REPOSITORY
from support.reference import generated, helps

PAGES = (*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md"))


def test_the_generated_files_are_up_to_date():
    for name, text in generated().items():
        assert (REPOSITORY / name).read_text(encoding="utf-8").split() == text.split(), (
            f"{name}: run `make reference`"
        )


def test_every_help_has_an_example():
    assert [name for name, text in helps() if not re.search(r"Examples?:\s+disttest ", text)] == []


def test_completion_knows_suite_names(project):
    env = {"_DISTTEST_COMPLETE": "bash_complete", "COMP_WORDS": "disttest run --suite rp", "COMP_CWORD": "3"}
    assert project.disttest(env=env).stdout.split() == ["plain,rpc", "plain,rpc-cuda"]


@pytest.mark.parametrize("page", ["running.md", "races.md", "suites.md", "skips.md", "parity.md", "ci.md"])
def test_the_examples_run(project, page):
    needs_torch = page in ("running.md", "races.md", "suites.md")
    # Without GPUs, `detect` prints the same on every machine.
    env = {"CUDA_VISIBLE_DEVICES": "-1"} if needs_torch else light_torch(project)
    assert follow_page(project, page, env) == page_text(page).count("\n$ ") > 0


def test_every_flag_that_the_guides_give_to_a_command_exists():
    flags = {name: set(re.findall(r"--[\w-]+", text)) for name, text in helps()}
    of_pytest = subprocess.check_output([sys.executable, "-m", "pytest", "--help"], text=True)
    # The last stands for a project's own option.
    flags["disttest run"] |= {*re.findall(r"--[\w-]+", of_pytest), "--runslow"}
    names = "|".join(sorted(flags, key=len, reverse=True))
    unknown = [
        f"{page.name}: {command} {flag}"
        for page in PAGES
        for command, rest in re.findall(rf"(?:^|`|\$ )({names}) ([^`#\n]*)", page.read_text(), re.MULTILINE)
        for flag in re.findall(r"(?<= )--[\w-]+", " " + rest.partition(" -- ")[0])
        if flag not in flags[command]
    ]
    assert unknown == []


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if target.is_file() else ()
            anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_paths_in_the_architecture_exist():
    paths = re.findall(r"`(\.?\w+/[\w/.]*)`", page_text("architecture.md"))
    assert len(paths) > 20
    roots = (REPOSITORY, REPOSITORY / "disttest")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
