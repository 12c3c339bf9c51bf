"""`disttest stacks`."""

import socket
from contextlib import closing
from pathlib import Path

import click

from disttest.cli.options import PATH, current_project, directory_option
from disttest.core.errors import CannotRun, DisttestError, InputError
from disttest.core.files import shown
from disttest.core.text import printable
from disttest.report.journal import is_run_folder
from disttest.report.output import warn
from disttest.report.runs import address_of, announced_runs, runs_named
from disttest.runner.protocol.requests import ShowStacks
from disttest.runner.protocol.wire import AnyChannel, Channel

_PATIENCE = 60.0


class _NotLive(InputError):
    pass


@click.command("stacks")
@click.argument("run", type=PATH, required=False)
@click.option(
    "--native",
    is_flag=True,
    help="Add the frames of C and C++. This pauses each process for a moment, as Ctrl-Z would.",
)
@directory_option
def command(run: Path | None, native: bool) -> None:
    """Show where the processes of a live run are, without disturbing them.

    RUN is a run's folder or its name. The default is every live run of the project.

    \b
    Examples:
      disttest stacks
      disttest stacks --native .disttest/runs/20270104-091500-123-ab12
    """
    root = current_project().root
    if run:
        folder = run if run.exists() else next(iter(runs_named(root, [str(run)])), run)
        if not is_run_folder(folder):
            raise InputError(f"{run} is not the folder of a run; it has no journal")
        return _show(folder, native)
    has_shown = False
    for folder in announced_runs(root):
        try:
            _show(folder, native)
            has_shown = True
        except _NotLive:
            pass
        except DisttestError as error:
            warn([str(error)])
    if not has_shown:
        raise InputError(f"no `disttest run` of yours is live in {root} on this machine")


def _show(folder: Path, native: bool) -> None:
    name = shown(folder)
    if not (address := address_of(folder)):
        raise _NotLive(f"{name} is not live here: it has ended, or its tests run under Slurm")
    host, path = address
    try:
        channel: AnyChannel = Channel.connect(path)
    except PermissionError:
        raise CannotRun(f"{name} is another user's run") from None
    except OSError:
        if host != socket.gethostname():
            raise CannotRun(f"{name} was started on {host}; ask there") from None
        raise _NotLive(f"{name} is not live: it was killed") from None
    with closing(channel.socket) as connection:
        try:
            channel.send(ShowStacks(native))
            connection.settimeout(_PATIENCE)
            answer = b"".join(iter(lambda: connection.recv(1 << 16), b""))
        except TimeoutError:
            raise CannotRun(f"{name} gave no answer in {_PATIENCE:g} s; has it been stopped?") from None
        except ConnectionError:
            answer = b""
    if not answer:
        raise CannotRun(f"{name} gave no answer: it has just ended, or is another user's run")
    print(printable(f"Run {name}\n\n{answer.decode(errors='replace')}\n"))
