"""A file's text without some of its skips: to run the tests as if they were not there, and to remove them.

For a run, the text goes to every interpreter, where `runner/worker/compat/lifting.py` imports it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from disttest.core.errors import InputError
from disttest.core.files import shown
from disttest.runner.protocol.edited_files import TAG, TRACE, EditedFiles
from disttest.skips.editing import Edit, applied
from disttest.skips.source.imports import ImportRemover, unused_imports
from disttest.skips.source.modules import Module, parse
from disttest.skips.source.skip import SourceSkip


def lifted_files(skips: Iterable[SourceSkip], imports: ImportRemover, *, traces: bool = False) -> EditedFiles:
    """The files without these skips. Every line stays where it was, so that tracebacks fit the real file.

    With `traces`, each collected test has a `Trace`.
    """
    by_module = defaultdict(list)
    for skip in skips:
        by_module[skip.module].append(skip)
    texts = {str(each.path): _without(each, own, imports, keep_lines=True) for each, own in by_module.items()}
    return EditedFiles(texts, traces)


def without_skips(
    module: Module, skips: Iterable[SourceSkip], imports: ImportRemover
) -> tuple[str, list[tuple[int, str]]]:
    """The text to save, and the line and name of each import that stays although only these skips used it."""
    text = _without(module, skips, imports, keep_lines=False)
    unused = unused_imports(parse(module.text), parse(text))
    return text, [(alias.lineno, alias.asname or alias.name) for _, alias in unused]


def _without(module: Module, skips: Iterable[SourceSkip], imports: ImportRemover, *, keep_lines: bool) -> str:
    edits: list[Edit] = []
    for skip in skips:
        edits += filter(None, [skip.lifting])
        if keep_lines and skip.condition_span and skip.lifting != skip.removal:
            # The line breaks of a shortened condition may stand only in brackets.
            start, end = skip.condition_span
            edits += (start, start, "("), (end, end, ")")
    text = applied(module.text, edits, keep_lines=keep_lines)
    try:
        parse(text)
        return imports.tidied(module, text, keep_lines=keep_lines)
    except (SyntaxError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else "it is nested too deeply"
        raise InputError(
            f"{shown(module.path)} would not parse without its skips ({cause}), so it was left as it is"
        ) from None


def traced_files(skips: Sequence[SourceSkip]) -> EditedFiles:
    """The skips stay in force, and the `Trace` of each test has the positions of those that it is under."""
    edits: dict[Module, list[Edit]] = defaultdict(list)
    for number, skip in enumerate(skips):
        (start, end), tag = skip.span, f"{TAG}{number}"
        if skip.level == "body":
            edits[skip.module].append((start, start, f"{tag} = None; "))
        else:
            edits[skip.module] += (start, start, f"{TRACE}("), (end, end, f", {tag!r})")
    return EditedFiles({str(module.path): applied(module.text, each) for module, each in edits.items()}, True)
