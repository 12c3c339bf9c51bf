"""The ids that tests really have, for the commands that write them into a skiplist."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from disttest.core.errors import DisttestError, InputError
from disttest.core.ids import split_variant, with_variant
from disttest.core.patterns import has_wildcard, literal, starred_names
from disttest.core.project import Project
from disttest.runner.inputs import read_inputs
from disttest.runner.spec import RunSpec
from disttest.runner.suites.manifest import find_suite


def collected_ids(spec: RunSpec) -> tuple[list[str], list[str]]:
    """The ids, with those that pytest deselects, and a sentence for each file that it could not import."""
    from disttest.runner.plan.make import collect, open_runner

    inputs = read_inputs(spec)
    with open_runner(inputs) as session:
        files = collect(inputs, session).files
    ids = [
        with_variant(node, file.source.variant)
        for file in files
        for node in (*(test.node for test in file.tests), *file.deselected)
    ]
    broken = ((file.source.file, file.problem.message) for file in files if file.problem)
    return ids, [f"the tests of {name} are not known: {message}" for name, message in broken]


def as_patterns(project: Project, typed: Sequence[str]) -> list[str]:
    """Ids from the command line, read as `run` reads them: a star is literal where a test has that name."""
    names_in = cache(lambda file: _names_in(project, file))

    def as_pattern(text: str) -> str:
        node, variant = split_variant(text)
        file, colons, name = node.partition("::")
        if "*" in file or "*" not in name:
            return text
        names = names_in(file)
        if not names and has_wildcard(name.partition("[")[2]):
            raise InputError(
                f"{text}: the tests of {file} cannot be collected here, so the * may be a wildcard or a "
                "part of the name; write \\* for the latter, and add a wildcard to the list by hand"
            )
        is_real = colons + name in starred_names(names)
        return with_variant(literal(node), variant) if is_real else text

    return list(map(as_pattern, typed))


def _names_in(project: Project, file: str) -> list[str]:
    """The ids of a file's tests, from their first `::` on. Empty where they cannot be collected."""
    for spec in _ways_to_collect(project, file):
        with suppress(DisttestError):
            if ids := collected_ids(spec)[0]:
                return ["".join(test_id.partition("::")[1:]) for test_id in ids]
    return []


def _ways_to_collect(project: Project, file: str) -> Iterator[RunSpec]:
    for name in project.names("suite"):
        with suppress(InputError):
            if (find_suite(project, name).root / file).is_file():
                yield RunSpec(ids=(file,), suites=(name,), project=str(project.root))
    if path := next(filter(Path.is_file, (Path(file), project.root / file)), None):
        yield RunSpec(ids=(str(path),), project=str(project.root))
