"""Which words of a command line are ours, which are pytest's, and which are ids."""

import shlex

import click
import pytest

from disttest.cli import collecting
from disttest.cli.main import cli
from disttest.core.errors import InputError, refusal_by_pytest

CONFTEST = """
    def pytest_addoption(parser):
        parser.addoption("--runslow", action="store_true")
        parser.addoption("--data", "-D")
        parser.addoption("--pair", nargs=2)
"""


@pytest.fixture
def parsed(project, monkeypatch):
    project.write("tests/conftest.py", CONFTEST)
    project.write("src/lib.py", "")
    project.write("words.txt", "src\n--tb\nshort\n")
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)

    def parse(line):
        name, *words = shlex.split(line)
        command = cli.get_command(click.Context(cli), name)
        given = command.make_context(name, words, **cli.context_settings).params
        own = {key: value for key, value in given.items() if value and key not in ("ids", "pytest_args")}
        return " ".join(given.get("ids", ())), shlex.join(given["pytest_args"]), own

    return parse


@pytest.mark.parametrize(
    ("line", "ids", "for_pytest", "own"),
    [
        ("-v tests --tb short src", "tests src", "-v --tb short", {}),
        ("--ignore tests tests --cov src tests", "tests tests", "--ignore tests --cov src", {}),
        ("--cov -x tests", "tests", "--cov", {"fail_fast": True}),
        ("-p no:x -W error -o a=b -c src tests", "tests", "-p no:x -W error -o a=b -c src", {}),
        ("-xvs tests", "tests", "-v", {"fail_fast": True, "stream": True}),
        ("-svv -rxs -n4 tests", "tests", "-v -v -rxs", {"stream": True, "workers": "4"}),
        ("-vk -sum -m=slow -qrs", "", "-v -q -rs", {"keyword": "-sum", "marks": "slow"}),
        ("tests --runslow --pin -1 --more '--cold 2'", "tests", "--runslow --pin -1 --more '--cold 2'", {}),
        ("--data=src tests -Dxs", "tests", "--data=src -Dxs", {}),
        ("-v --timeout=5 -- tests --timeout 9", "tests", "-v --timeout 9", {"timeout": 5}),
        ("tests --make '-j 4' --more '-ka or b'", "tests", "--make '-j 4' --more", {"keyword": "a or b"}),
        ("@words.txt tests", "src tests", "--tb short", {}),
    ],
)
def test_the_usual_lines_need_no_start_of_pytest(parsed, monkeypatch, line, ids, for_pytest, own):
    monkeypatch.delattr(collecting, "ask_pytest")
    assert parsed(f"run {line}") == (ids, for_pytest, own)


def test_pytest_says_which_words_after_a_projects_options_are_paths(parsed):
    assert parsed("run --runslow tests --data src src -D '-a b' tests --pair src 2 words.txt")[:2] == (
        "tests src tests words.txt",
        "--runslow --data src -D '-a b' --pair src 2",
    )


def test_it_finds_the_options_of_a_suite(parsed, project):
    project.write("far/away/conftest.py", CONFTEST.replace("runslow", "far"))
    project.write("suites/far.yaml", "root: ../far/away")
    assert parsed("list --suite far --far test_x.py")[:2] == ("test_x.py", "--far")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run tests --tiemout=5", "neither disttest nor pytest has --tiemout; did you mean --timeout?"),
        ("run --runslwo tests", "neither disttest nor pytest has --runslwo; did you mean --runslow?"),
        ("check --no-collect --duration=3", "has --duration; did you mean --durations?"),
    ],
)
def test_a_misspelt_option_gets_the_nearest_name_of_either(parsed, line, message):
    with pytest.raises(InputError) as raised:
        parsed(line)
    assert str(raised.value).endswith(message)


def test_an_option_of_a_missing_plugin_is_not_taken_for_a_slip():
    error = refusal_by_pytest("pytest refuses", "unrecognized arguments: --cov=src", ["--co"])
    assert str(error).endswith("pytest has not loaded the plugin that adds --cov")


def test_a_command_that_would_ignore_lf_refuses_it(parsed):
    assert parsed("list --lf")[1] == "--lf"
    with pytest.raises(InputError, match="--lf is only for `run` and `list`"):
        parsed("unskip --lf")


def test_where_pytest_cannot_start_nothing_is_guessed(parsed, project):
    project.write("tests/conftest.py", "import missing")
    with pytest.raises(InputError, match=r"whether 'tests' is a value of --runslow: .*named 'missing'"):
        parsed("run --runslow tests")
