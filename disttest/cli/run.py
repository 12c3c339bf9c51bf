"""`disttest run`."""

from typing import Any

import click

from disttest.cli import options
from disttest.cli.options import PATH
from disttest.cli.slurm import slurm_options, take_slurm_flags
from disttest.runner.inputs import read_ids
from disttest.runner.spec import Invocation
from disttest.runner.start import run_tests


@click.command("run", cls=options.Collecting)
@options.ids_argument
@options.suite_option
@options.skiplist_option
@options.machine_option
@options.virtual_gpus_option
@options.keyword_option
@options.marks_option
@click.option("--ids-from", type=PATH, metavar="FILE", help="Read ids from FILE, one a line; - is stdin.")
@click.option(
    "--last-failed", is_flag=True, help="Only the tests that failed or did not run in the last run."
)
@options.only_listed_option
@click.option(
    "--lift",
    multiple=True,
    metavar="PATTERN",
    help="Lift the skips in the source with this decorator, platform, place or test. May be repeated.",
)
@options.world_size_option
@options.nodes_option
@click.option(
    "--expect",
    multiple=True,
    metavar="CONDITION",
    help="Exit with 3 unless this holds, as in 'gpus>=4'.",
)
@options.jobs_option
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The limit for each test."
)
@click.option("--retries", type=click.IntRange(0), metavar="N", help="Retry a failed test up to N times.")
@click.option(
    "--repeat", type=click.IntRange(1), metavar="N", help="Run each test N times, and show failure rates."
)
@options.isolation_option
@options.preload_option
@click.option("--cold", is_flag=True, help="Start every process in a new interpreter.")
@click.option(
    "--verify-cold",
    type=click.FloatRange(0, 100),
    metavar="PERCENT",
    help="Run this share of the warm passes again, cold. One that then fails is a failure.",
)
@click.option("--no-confirm", is_flag=True, help="Do not run a failed test once more, cold and alone.")
@click.option("-x", "--fail-fast", is_flag=True, help="Start no more tests after a failure.")
@click.option("-s", "--stream", is_flag=True, help="Show output as it comes, each line with its rank.")
@click.option("--pdb", is_flag=True, help="Debug a rank where it fails; one test at a time.")
@click.option(
    "--watch", is_flag=True, help="Run again whenever a file is saved, with the libraries kept imported."
)
@options.shard_option
@options.timings_option
@click.option(
    "--out", type=PATH, metavar="DIR", help="The run's folder. Default: a new one under .disttest/runs."
)
@click.option("--resume", type=PATH, metavar="DIR", help="Run what an interrupted run left.")
@click.option("--junit", type=PATH, metavar="FILE", help="Write JUnit here, as well as in the run's folder.")
@click.option("--html", type=PATH, metavar="FILE", help="Write the report as one HTML page.")
@click.option(
    "--baseline",
    type=PATH,
    metavar="REPORT",
    help="Fail only for failures that a run, JUnit or history lacks.",
)
@click.option(
    "--executor", type=click.Choice(["local", "slurm"]), help="Where the tests run. Default: local."
)
@slurm_options
@options.directory_option
def command(watch: bool, **given: Any) -> int:
    """Run the tests of suites, or test files, folders and ids without a manifest.

    \b
    Examples:
      disttest run --suite p2p
      disttest run --suite c10d -k "gloo and all_reduce" --junit report.xml
      disttest run tests/test_ddp.py::TestDDP::test_sync -s
      disttest run tests/test_ddp.py --watch
      disttest run tests -m "not slow" -- --runslow -W error
      disttest run --resume .disttest/runs/20270104-091500-123-ab12
    """
    if given["ids_from"]:
        given["ids"] += read_ids(given["ids_from"])
    spec, slurm = options.take_spec(given), take_slurm_flags(given)
    call = Invocation(slurm=slurm, **given)
    if watch:
        from disttest.runner.watch.loop import watch_tests

        return watch_tests(spec, call)
    return run_tests(spec, call).exit_code
