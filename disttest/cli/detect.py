"""`disttest detect`."""

from collections.abc import Sequence

import click

from disttest.cli.options import directory_option, format_option, virtual_gpus_option
from disttest.runner.hardware.command import show_machine


@click.command("detect")
@click.option(
    "--expect",
    "expectations",
    multiple=True,
    metavar="CONDITION",
    help="Exit with 3 unless this holds, as in 'gpus>=4' or 'platform=rocm'. May be repeated.",
)
@virtual_gpus_option
@format_option("text", "json", "yaml")
@directory_option
def command(expectations: Sequence[str], virtual_gpus: int | None, output_format: str) -> None:
    """Show this machine's facts, by the names that conditions use.

    \b
    Examples:
      disttest detect --expect 'gpus>=4'
      disttest detect --format yaml > configs/machines/ci.yaml
    """
    show_machine(expectations, virtual_gpus, output_format)
