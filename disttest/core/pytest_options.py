"""What is known of pytest's options without asking pytest."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ValueCounts = Mapping[str, int]
"""By an option's name: the most words after it that are its values."""

_FLAGS = """
    -v --verbose -q --quiet -x --exitfirst -s -l --showlocals --no-showlocals --full-trace --no-header
    --no-summary --disable-warnings --disable-pytest-warnings --lf --last-failed --ff --failed-first --nf
    --new-first --sw --stepwise --cache-clear --co --collect-only --strict-markers --strict-config --runxfail
    --doctest-modules --continue-on-collection-errors --noconftest --pyargs --setup-show
    --cov-append --cov-branch --no-cov
"""
_WITH_A_VALUE = """
    -k -m -p -c -o --override-ini -r -W --pythonwarnings --tb --durations --durations-min --maxfail --ignore
    --ignore-glob --deselect --rootdir --confcutdir --basetemp --import-mode --capture --show-capture --color
    --verbosity --junitxml --junit-xml --lfnf --last-failed-no-failures --log-level --log-cli-level --log-file
    -n --numprocesses --dist --cov --cov-report --cov-config --cov-fail-under
"""
USUAL: ValueCounts = {**dict.fromkeys(_FLAGS.split(), 0), **dict.fromkeys(_WITH_A_VALUE.split(), 1)}
"""The usual options of pytest, xdist and pytest-cov. About any other, pytest has to be asked."""

_INCIDENTAL = re.compile(
    r"-[vqlx]+|-r.*|--(verbose|quiet|verbosity|tb|(no-)?showlocals|full-trace|no-header|no-summary|color"
    r"|show-capture|disable(-pytest)?-warnings|durations(-min)?|ff|failed-first|exitfirst|maxfail|junit-?xml)"
)
_LAST_FAILED = re.compile(r"--(lf|last-failed|lfnf|last-failed-no-failures)")
# To argparse, a negative number is no option, and neither is an unknown name with a space in it.
_OPTION = re.compile(r"--[^\s=]+(=.*)?|-(?!-|\d*\.?\d+$).+", re.DOTALL)


@dataclass(frozen=True)
class Wishes:
    """What pytest's options ask of those parts of pytest that disttest stands in for."""

    verbosity: int = 0
    shows_tracebacks: bool = True
    shows_output: bool = True
    shows_warnings: bool = True
    failed_first: bool = False
    last_failed: bool = False
    all_if_none_failed: bool = True
    shows_all_frames: bool = False

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Wishes":
        """From the options as pytest has parsed them."""
        return cls(
            options.get("verbose", 0),
            options.get("tbstyle") not in ("no", "line"),
            options.get("showcapture") != "no",
            not options.get("disable_warnings"),
            bool(options.get("failedfirst")),
            bool(options.get("lf")),
            options.get("last_failed_no_failures") != "none",
            options.get("tbstyle") == "long" or bool(options.get("fulltrace")),
        )

    @classmethod
    def on_terminal(cls, words: Sequence[str]) -> "Wishes":
        """Those that concern the terminal, from a command line, where no pytest is at hand to parse it."""
        short = {"--verbose": "-v", "--quiet": "-q"}
        flags = "".join(each for word in words if re.fullmatch(r"-[vqlxs]+", each := short.get(word, word)))
        return cls.of(
            {
                "verbose": flags.count("v") - flags.count("q"),
                "tbstyle": value_of(words, "--tb"),
                "fulltrace": "--full-trace" in words,
                "showcapture": value_of(words, "--show-capture"),
                "disable_warnings": {"--disable-warnings", "--disable-pytest-warnings"} & {*words},
            }
        )


@dataclass(frozen=True)
class InPytest:
    """A file or folder as a session of pytest has it."""

    nodeid: str
    cache: str
    """The file in which pytest keeps the ids of failed tests. Empty where it has no cache."""
    wishes: Wishes


def is_option(word: str) -> bool:
    return bool(_OPTION.fullmatch(word))


def name_of(option: str) -> str:
    """`--tb` of `--tb=short`, and `-r` of `-rA`."""
    return option.partition("=")[0] if option.startswith("--") else option[:2]


def value_count(option: str, known: ValueCounts) -> int | None:
    """The most words that this one takes after it, or None where `known` does not tell."""
    if option in known or option.startswith("--"):
        return 0 if "=" in option else known.get(option)
    for place, letter in enumerate(option[1:], 2):
        if (count := known.get(f"-{letter}")) != 0:
            return 0 if count and option[place:] else count
    return 0


def grouped(words: Iterable[str]) -> list[list[str]]:
    """Each option, with the words up to the next. Any words before the first follow an empty one."""
    groups = [[""]]
    for word in words:
        groups.append([word]) if is_option(word) else groups[-1].append(word)
    return groups


def value_of(words: Sequence[str], *names: str) -> str | None:
    """The last value that a long option gets."""
    for option, *values in reversed(grouped(words)):
        if name_of(option) in names:
            return option.partition("=")[2] or next(iter(values), "")
    return None


def report_path(value: str) -> Path:
    """As pytest reads the value of `--junitxml`."""
    return Path(os.path.expanduser(os.path.expandvars(value)))


def without_incidental(words: Sequence[str]) -> tuple[str, ...]:
    """Without the options that change neither which tests a run has, nor how any of them runs."""
    return _without(words, _named(_INCIDENTAL))


def lasting(words: Sequence[str]) -> tuple[str, ...]:
    """The options that a later run of some of the same tests needs."""
    return _without(without_incidental(words), _named(_LAST_FAILED))


def followed_by(earlier: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    """Both, but an option that both have with the same values only once, since some add up."""
    return (*_without(earlier, grouped(later).__contains__), *later)


def _named(names: re.Pattern[str]) -> Callable[[list[str]], object]:
    return lambda group: names.fullmatch(group[0].partition("=")[0])


def _without(words: Sequence[str], is_left_out: Callable[[list[str]], object]) -> tuple[str, ...]:
    first, *groups = grouped(words)
    kept = (group for group in groups if not is_left_out(group))
    return (*first[1:], *(word for group in kept for word in group))
