"""`disttest init`."""

from pathlib import Path

import click

from disttest.cli.options import current_project, directory_option
from disttest.runner.suites.init import write_first_manifest


@click.command("init")
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--name", help="The suite's name.  [default: the folder's]")
@click.option(
    "--launch",
    type=click.Choice(["self", "ranks"]),
    help="Who starts the ranks: each test itself, or disttest.  [default: judged from the files]",
)
@click.option("--force", is_flag=True, help="Replace a manifest of that name.")
@directory_option
def command(folder: Path | None, name: str | None, launch: str | None, force: bool) -> None:
    """Write suites/NAME.yaml for the tests in FOLDER, by default tests/ or test/.

    \b
    Example:
      disttest init tests/distributed
    """
    write_first_manifest(current_project(), folder, name, launch, force)
