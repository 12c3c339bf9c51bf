import click
from click.testing import CliRunner

from disttest.cli.spec_options import spec_options
from disttest.core.config.defaults import SlurmOptions


def test_an_empty_text_leaves_a_flag_unset():
    given = {}

    @click.command()
    @spec_options("account", "partition", of=SlurmOptions)
    def command(**values):
        given.update(values)

    CliRunner().invoke(command, ["--account", "", "--partition", "gpu"], catch_exceptions=False)
    assert given == {"account": None, "partition": "gpu"}
