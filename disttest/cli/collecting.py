"""The command line of a command that collects tests: its own options, pytest's, and ids, in any order."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from disttest.cli.options import project_of_context
from disttest.core.errors import InputError, UnknownOption
from disttest.core.files import read_text
from disttest.core.ids import split_path
from disttest.core.pytest_options import USUAL, ValueCounts, is_option, name_of, value_count
from disttest.core.text import nearest
from disttest.runner.spec import is_pytest_option
from disttest.runner.suites.ask_pytest import Parsed, ask_pytest
from disttest.runner.suites.discovery import suite_paths
from disttest.runner.suites.manifest import readable_suites

_LIKE_A_SLIP = 0.8
"""A name this similar to one of ours is checked before a run replaces a report or waits in a queue."""


@dataclass
class _Words:
    """A command line, as far as it can be taken apart without pytest."""

    own: list[tuple[str, ...]] = field(default_factory=list)
    """Each of our options, with its value if it takes one."""
    others: list[list[str]] = field(default_factory=lambda: [[""]])
    """Each other option, and the words after it: any values, and then arguments. Ours stand here as ""."""
    last_arguments: Sequence[str] = ()
    last_options: Sequence[str] = ()
    """These two are what follows `--`."""

    def values(self, *names: str) -> list[str]:
        return [each[-1] for each in self.own if each[0] in names]

    def arguments(self, known: ValueCounts) -> list[str]:
        """Leaves out the words after an unknown option. A session refuses any that are not its values."""
        counts = ((value_count(option, known), rest) for option, *rest in self.others)
        found = (word for count, rest in counts if count is not None for word in rest[count:])
        return [*found, *self.last_arguments]

    def for_pytest(self, known: ValueCounts) -> list[str]:
        options = ([option, *rest[: value_count(option, known)]] for option, *rest in self.others if option)
        return [*(word for option in options for word in option), *self.last_options]


class Collecting(click.Command):
    """A command that hands the options that it does not have to pytest, as `pytest_args`.

    A session refuses an option that pytest lacks too. A command that may end without one `checks_options`.
    Only a command that `takes_lf` selects by pytest's cache.
    """

    def __init__(
        self, *args: Any, checks_options: bool = True, takes_lf: bool = False, **keywords: Any
    ) -> None:
        super().__init__(*args, **keywords)
        self._checks_options, self._takes_lf = checks_options, takes_lf

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:  # The shell wants to complete a word.
            return super().parse_args(ctx, args)
        words = _split(args, self._own_options(ctx))
        known = USUAL if words.values(*ctx.help_option_names) else self._pytests_options(ctx, words)
        arguments = words.arguments(known)
        own = [word for option in words.own for word in option]
        rest = super().parse_args(ctx, [*own, "--", *arguments] if arguments else own)
        ctx.params["pytest_args"] = for_pytest = tuple(words.for_pytest(known))
        if not self._takes_lf and (given := {"--lf", "--last-failed"}.intersection(for_pytest)):
            raise InputError(f"{min(given)} is only for `run` and `list`")
        return rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnknownOption as error:
            if error.name in (own := self._own_options(ctx)):
                raise InputError(f"{error.refusal}; it is disttest's own, and goes before `--`") from None
            raise UnknownOption(error.refusal, error.name, (*own, *error.known)) from None

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[PYTEST_OPTION]..."]

    def _own_options(self, ctx: click.Context) -> dict[str, int]:
        options = (each for each in self.get_params(ctx) if isinstance(each, click.Option))
        return {name: int(not option.is_flag) for option in options for name in option.opts}

    def _pytests_options(self, ctx: click.Context, words: _Words) -> ValueCounts:
        """As many as it takes to find the arguments. pytest is asked only if the usual ones do not do."""
        ours = self._own_options(ctx)
        unusual = [option for option, *_ in words.others if option and name_of(option) not in USUAL]
        unclear = list(_unclear(words))
        slips = (nearest(_bare(option), map(_bare, ours), _LIKE_A_SLIP) for option in unusual)
        if not (unclear or (unusual and self._checks_options) or any(slips)):
            return USUAL
        parsed = self._ask(ctx, words, may_have_paths=bool(unclear or words.arguments(USUAL)))
        if unclear and not parsed.options:
            option, word = unclear[0]
            raise InputError(
                f"pytest cannot say whether {word!r} is a value of {option}: {parsed.problem}; "
                f"give paths before {option}, and a value as {option}=VALUE"
            )
        for option in unusual if parsed.options else ():
            if parsed.options.keys().isdisjoint((name := option.partition("=")[0], name_of(option))):
                raise UnknownOption(f"neither disttest nor pytest has {name}", name, (*ours, *parsed.options))
        return {**USUAL, **parsed.options}

    def _ask(self, ctx: click.Context, words: _Words, *, may_have_paths: bool) -> Parsed:
        """pytest finds a project's options from the paths that it is given, which may be a suite's."""
        project = project_of_context(ctx, next(reversed(words.values("-C")), None))
        unnamed = project.defaults.suites or (project.own_files("suite") if self._checks_options else ())
        # pytest does not know our variants and wildcards.
        paths = (split_path(each)[0] for each in words.arguments(USUAL))
        places = [os.path.dirname(path.partition("*")[0]) or "." if "*" in path else path for path in paths]
        line = [*filter(os.path.exists, places), *words.for_pytest(USUAL)]
        has_ids = any(each.name == "ids" for each in self.params)
        names = words.values("--suite") or (() if has_ids and may_have_paths else unnamed)
        for suite in readable_suites(project, names):
            return ask_pytest([*map(str, suite_paths(suite)), *line], suite.settings)
        return ask_pytest(line)


def _bare(option: str) -> str:
    return option.partition("=")[0].lstrip("-")


def _unclear(words: _Words) -> Iterator[tuple[str, str]]:
    """Each word that may be a path as well as a value, after its option."""
    # An id from a suite's root, or the name of a module, is no path from here.
    may_be_any = words.values("--suite") or any(option == "--pyargs" for option, *_ in words.others)
    for option, *rest in words.others:
        for word in rest if value_count(option, USUAL) is None else ():
            if may_be_any or "*" in (path := split_path(word)[0]) or os.path.exists(path):
                yield option, word


def _split(args: Sequence[str], ours: ValueCounts) -> _Words:
    words, left, files = _Words(), deque(args), set()
    while left and (word := left.popleft()) != "--":
        if word[:1] == "@" and word not in files and os.path.isfile(word[1:]) and not os.path.exists(word):
            files.add(word)  # As in pytest, it stands for the lines of that file.
            left.extendleft(filter(None, reversed(read_text(Path(word[1:])).splitlines())))
        elif not is_option(word) or _is_quoted_value(word, words.others[-1]):
            words.others[-1].append(word)
        else:
            for option in _unclustered(word, {**USUAL, **ours}):
                if is_ours := name_of(option) in ours:
                    words.own.append(_with_value(option, ours, left))
                words.others.append(["" if is_ours else option])
    last = list(left)
    cut = next((place for place, word in enumerate(last) if is_pytest_option(word)), len(last))
    words.last_arguments, words.last_options = last[:cut], last[cut:]
    return words


def _is_quoted_value(word: str, before: Sequence[str]) -> bool:
    """As in `--make-flags "-j 4"`. With a space, it is an option to pytest only under a name that it has."""
    awaits_value = len(before) == 1 and value_count(before[0], USUAL) != 0
    return " " in word and awaits_value and name_of(word) not in USUAL


def _with_value(option: str, ours: ValueCounts, left: deque[str]) -> tuple[str, ...]:
    name = name_of(option)
    if not ours[name]:
        return (option,)
    if option != name:
        return name, option.removeprefix(name).removeprefix("=")
    if not left:
        raise click.BadOptionUsage(name, f"Option {name!r} requires an argument.")
    return name, left.popleft()


def _unclustered(word: str, known: ValueCounts) -> Iterator[str]:
    """`-x`, `-v` and `-rs` of `-xvrs`. What follows an unknown letter may be its value."""
    while known.get(word[:2]) == 0 and word[2:3].isalpha():
        yield word[:2]
        word = f"-{word[2:]}"
    yield word
