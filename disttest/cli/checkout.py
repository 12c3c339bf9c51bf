"""Give the comparisons of `parity` and `history` access to the skips in a project's source."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from disttest.core.project import Project
from disttest.track.checkout import Checkout, SourceReader


def open_checkout(
    project: Project, *, skiplists: Sequence[str] = (), gaps: Path | None = None, roots: Iterable[Path] = ()
) -> Checkout:
    return Checkout(project, open_source, skiplists=skiplists, gaps=gaps, roots=roots)


def open_source(project: Project, roots: Sequence[Path]) -> SourceReader:
    from disttest.skips.source.gaps import GapSource
    from disttest.skips.source.inventory import SourceSkips

    return GapSource(SourceSkips.of(project, roots))
