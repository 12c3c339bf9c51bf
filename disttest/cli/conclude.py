"""How `run` and `report` end: the summary of a run, and its exit code."""

from disttest.core.errors import ExitCode
from disttest.core.result import Run
from disttest.report import github, outline
from disttest.report.output import show
from disttest.report.summary import summary_lines
from disttest.track.triage import Triage


def show_run(run: Run, triage: Triage | None, *, repeated: bool = False) -> None:
    """On the terminal, and in a GitHub job."""
    show(f"{line}\n" for line in summary_lines(run, repeated))
    if triage:
        show(["\n", *outline.terminal(triage.outline())])
    github.publish(triage.forgiven_run() if triage else run)


def exit_code_of(run: Run, triage: Triage | None = None) -> ExitCode:
    """Against a baseline, only new failures count."""
    failed = triage.new if triage else any(result.fails_run for result in run.results)
    return ExitCode.FAILED if failed else ExitCode.OK
