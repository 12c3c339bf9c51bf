"""The failures of ranks in pytest's own summary."""

from collections.abc import Iterable

import pytest

from disttest.core.pytest_options import Wishes
from disttest.report.folding import folded, without_echoes
from disttest.runner.worker.compat import plugin as private


def fold_failures(
    reports: Iterable[pytest.TestReport], config: pytest.Config, patch: pytest.MonkeyPatch
) -> None:
    """Shorten the reports until `patch` is undone, so that those which go to files stay whole."""
    for report in () if Wishes.of(vars(config.option)).shows_all_frames else reports:
        if message := getattr(getattr(report.longrepr, "reprcrash", None), "message", ""):
            details = str(report.longrepr).removeprefix(f"{message}\n\n")
            if message.startswith(("rank ", "helper ")):
                sections = ((title, without_echoes(text, details)) for title, text in report.sections)
                patch.setattr(report, "sections", [(title, text) for title, text in sections if text.strip()])
                patch.setattr(report, "longrepr", private.failure(report.location, message, folded(details)))
