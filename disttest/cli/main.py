"""The `disttest` command. Subcommands load on use, so that `--help` and `parity` start quickly."""

import os
import sys
from importlib import import_module

import click

from disttest import __version__
from disttest.core.errors import DisttestError, ExitCode
from disttest.report.streams import guard_streams

# name: (module with a `command`, summary)
COMMANDS = {
    "run": ("run", "Run tests."),
    "stacks": ("stacks", "Show where the ranks of a live run are."),
    "hunt": ("hunt", "Make races happen, and name their rank and line."),
    "bisect": ("bisect", "Find the commit or the build that broke tests."),
    "list": ("listing", "Show what would run, what not, and why."),
    "detect": ("detect", "Show this machine's facts."),
    "plan": ("plan", "Show coverage and cost across a fleet."),
    "report": ("report", "Merge and show runs or any JUnit."),
    "parity": ("parity", "Show what passes on the reference and not here."),
    "history": ("history", "Show the trend, what broke when, and what is flaky."),
    "unskip": ("unskip", "Find the skiplist entries and source skips that can go."),
    "skip": ("skip", "List skips in the source; import or add skiplist entries."),
    "check": ("check", "Validate the files, and find tests that no suite runs."),
    "init": ("init", "Write a first manifest for a test folder."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"disttest.cli.{COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="disttest")
@click.option(
    "-C",
    "directory",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="Look for suites, skiplists and configs from DIR instead of the current folder.",
)
def cli(directory: str | None) -> None:
    """Run distributed PyTorch tests, compare platforms, and keep skiplists short.

    \b
    Examples:
      disttest run --suite p2p
      disttest parity rocm.xml cuda.xml
      disttest unskip --check
    """


def main() -> None:
    guard_streams()
    try:
        code = cli.main(prog_name="disttest", standalone_mode=False)
        sys.stdout.flush()
    except DisttestError as error:
        print(f"error: {error}", file=sys.stderr)
        code = error.exit_code
    except click.ClickException as error:
        error.show()
        code = ExitCode.BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        code = ExitCode.INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            place = f"{error.filename}: " if error.filename else ""
            print(f"error: {place}{error.strerror or error}", file=sys.stderr)
        # Python flushes stdout again at exit, which may be what just failed.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = ExitCode.CANNOT_RUN
    sys.exit(int(code or 0))
