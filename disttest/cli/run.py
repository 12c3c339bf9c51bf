"""`disttest run`."""

import math
import os
import shlex
import sys
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click

from disttest.app import run_report
from disttest.app.project import Project, find_project
from disttest.app.run_request import RunRequest
from disttest.cli import options
from disttest.cli.slurm import run_on_slurm, slurm_options
from disttest.executors.local import LocalRun
from disttest.model.errors import InputError, NothingSelected
from disttest.results.journal import JournalReader, is_run_folder, read_journal
from disttest.results.runs import latest_run, new_run_id, remember_run, run_folder
from disttest.support.textfile import read_text

_PATH = click.Path(path_type=Path)
_FIXED_BY_THE_PLAN = ("ids", "suite_names", "keyword", "machine_name", "world_size", "only_listed", "shard")
_SELECTING = (
    "project",
    "suite_names",
    "skiplist_names",
    "machine_name",
    "world_size",
    "only_listed",
    "timeout",
)


@click.command("run")
@click.argument("ids", nargs=-1, metavar="[ID]...")
@options.suite_option
@options.skiplist_option
@options.machine_option
@click.option("-k", "keyword", metavar="EXPR", help="Only tests whose id or marks match, as in pytest.")
@click.option("--ids-from", type=_PATH, metavar="FILE", help="Read ids from FILE, one a line; - is stdin.")
@click.option(
    "--last-failed", is_flag=True, help="Only the tests that failed or did not run in the last run."
)
@click.option(
    "--only-listed", is_flag=True, help="Only tests that a skiplist names, with their entries lifted."
)
@click.option(
    "--world-size", type=click.IntRange(1), metavar="N", help="Run test paths on N ranks, as torchrun does."
)
@click.option(
    "--expect",
    "expectations",
    multiple=True,
    metavar="CONDITION",
    help="Exit with 3 unless this holds, as in 'gpus>=4'.",
)
@click.option(
    "-j",
    "--jobs",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Tests at once. Default: by cores and load.",
)
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="The limit for each test."
)
@click.option("--retries", type=click.IntRange(0), metavar="N", help="Retry a failed test up to N times.")
@click.option(
    "--repeat", type=click.IntRange(1), metavar="N", help="Run each test N times, and show failure rates."
)
@click.option("--cold", is_flag=True, help="Start every process in a new interpreter.")
@click.option("--no-confirm", is_flag=True, help="Do not run a failed test once more, cold and alone.")
@click.option("-x", "--fail-fast", is_flag=True, help="Start no more tests after a failure.")
@click.option("-s", "--stream", is_flag=True, help="Show output as it comes, each line with its rank.")
@click.option("--pdb", is_flag=True, help="Debug a rank where it fails; one test at a time.")
@click.option("--shard", metavar="I/N", help="Only the tests of shard I of N.")
@click.option("--timings", type=_PATH, metavar="FILE", help="Durations that balance the shards.")
@click.option(
    "--out", type=_PATH, metavar="DIR", help="The run's folder. Default: a new one under .disttest/runs."
)
@click.option("--resume", type=_PATH, metavar="DIR", help="Run what an interrupted run left.")
@click.option("--junit", type=_PATH, metavar="FILE", help="Write JUnit here, as well as in the run's folder.")
@click.option("--html", type=_PATH, metavar="FILE", help="Write the report as one HTML page.")
@click.option(
    "--baseline", type=_PATH, metavar="REPORT", help="Fail only for failures that REPORT does not have."
)
@click.option(
    "--executor", type=click.Choice(["local", "slurm"]), help="Where the tests run. Default: local."
)
@slurm_options
@options.directory_option
def command(**given: Any) -> int:
    """Run the tests of suites, or test files, folders and ids without a manifest.

    \b
    Examples:
      disttest run --suite p2p
      disttest run --suite c10d -k "gloo and all_reduce" --junit report.xml
      disttest run tests/test_ddp.py::TestDDP::test_sync -s
      disttest run --resume .disttest/runs/20270104-091500-123-ab12
    """
    if given["timeout"] is not None and not math.isfinite(given["timeout"]):
        raise InputError("--timeout takes a number of seconds")
    project = options.current_project()
    given["project"] = None if project == find_project(None) else str(project.root)
    if given["ids_from"]:
        given["ids"] += _read_ids(given["ids_from"])
    request = _request(given)
    executor, earlier, only = given["executor"], None, None
    if given["resume"]:
        if given["out"] and given["out"].resolve() != given["resume"].resolve():
            raise InputError("--resume goes on in the run's own folder; leave out --out")
        folder = given["resume"].absolute()
        earlier = _reopen(folder, "--resume")
        request, stored = _with_stored(request, earlier, [field.name for field in fields(RunRequest)])
        if any(getattr(request, name) != stored[name] for name in _FIXED_BY_THE_PLAN):
            raise InputError(f"--resume runs the tests that {folder} planned; leave out what selects others")
        executor = stored["executor"] or "local"
    elif given["last_failed"]:
        request, only = _last_failed(request, project, given["out"])
    project = find_project(Path(request.project) if request.project else None)
    defaults = project.defaults
    request = replace(request, jobs=request.jobs or defaults.jobs)
    run_id = new_run_id()
    if not earlier:
        folder = given["out"] or run_folder(project.root, run_id)
    # A shard of a Slurm run is no run of the user's own.
    in_slurm_job = bool(request.shard and "SLURM_ARRAY_TASK_ID" in os.environ)
    if not in_slurm_job:
        request = replace(request, junit=request.junit or defaults.junit)
    run_report.check_outputs(request)

    slurm = {name: value for name, value in given.items() if name.startswith("slurm_")}
    if (executor or ("local" if in_slurm_job else defaults.executor)) == "slurm":
        if request.shard or given["stream"] or given["pdb"]:
            raise InputError(
                "--shard, -s and --pdb are for local runs; with Slurm, --shards N splits the run"
            )
        LocalRun(project, request)  # Wrong manifests are refused here, before anything is queued.
        for_jobs = replace(request, ids=only or request.ids, junit=None, html=None, baseline=None)
        reports = RunRequest(junit=request.junit, html=request.html, baseline=request.baseline).arguments()
        run_report.remove_stale_reports(request)
        run = run_on_slurm(for_jobs.arguments(), reports, folder, slurm, defaults, resume=bool(earlier))
        run_report.write_reports(run, request, folder)
    elif flag := next((name for name, value in slurm.items() if value not in (None, ())), None):
        raise InputError(f"--{flag.removeprefix('slurm_').replace('_', '-')} needs --executor slurm")
    else:
        local = LocalRun(project, request, stream=given["stream"], pdb=given["pdb"], only=only)
        run = local.execute(folder, run_id, earlier, keep_if_empty=bool(given["out"] or earlier))
    if given["out"] and not in_slurm_job:
        remember_run(project.root, run_id, folder)
    return run_report.conclude(run, request, folder)


def _request(given: dict[str, Any]) -> RunRequest:
    return RunRequest(**{field.name: given[field.name] for field in fields(RunRequest)})


def _read_ids(path: Path) -> tuple[str, ...]:
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if str(path) == "-" else read_text(path)
    if ids := tuple(line.strip() for line in text.splitlines() if line.strip() and not line.startswith("#")):
        return ids
    raise NothingSelected(f"--ids-from {shlex.quote(str(path))} names no test")


def _reopen(folder: Path, flag: str) -> JournalReader:
    if not is_run_folder(folder):
        raise InputError(f"{flag}: {folder} is not the folder of a run; it has no journal")
    return read_journal(folder)


def _with_stored(
    request: RunRequest, journal: JournalReader, names: list[str]
) -> tuple[RunRequest, dict[str, Any]]:
    """Take the earlier run's values for `names`, unless they are given anew, and move to its folder."""
    info = journal.run().info
    with command.make_context("run", list(info.arguments)) as context:
        stored = {**context.params, "project": context.meta.get("disttest.directory")}
    paths: dict[str, Any] = {
        name: value.absolute() for name, value in vars(request).items() if isinstance(value, Path)
    }
    if os.path.isdir(info.directory):
        os.chdir(info.directory)
    unset = RunRequest()
    kept = {name: stored[name] for name in names if getattr(request, name) is getattr(unset, name)}
    return replace(request, **paths, **kept), stored


def _last_failed(
    request: RunRequest, project: Project, out: Path | None
) -> tuple[RunRequest, tuple[str, ...]]:
    folder = out if out and is_run_folder(out) else latest_run(project.root)
    if folder is None:
        raise InputError(f"--last-failed: there is no run in {project.root}")
    journal = _reopen(folder, "--last-failed")
    failed = tuple(each.id for each in journal.run().results if each.fails_run or each.outcome == "failed")
    if not failed:
        raise NothingSelected(f"nothing failed in the last run ({folder})")
    if not request.ids and not request.suite_names:
        request, _ = _with_stored(request, journal, ["ids", *_SELECTING])
    return request, failed
