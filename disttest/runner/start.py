"""A run, from its RunSpec to its exit code."""

import hashlib
import json
import os
import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import click

from disttest.core.errors import DisttestError, ExitCode, InputError, RunStopped
from disttest.core.files import shown
from disttest.core.result import Rerun, Result, Run, RunInfo
from disttest.core.suite import Suite
from disttest.report.journal import JournalReader, read_journal
from disttest.report.output import warn
from disttest.report.rerun import as_argument
from disttest.report.runs import (
    JUNIT_NAME,
    is_foreign_junit,
    latest_run,
    new_run_id,
    remember_run,
    run_folder,
)
from disttest.report.timings import timings_of
from disttest.runner import resume as resuming
from disttest.runner.digests import digests_of
from disttest.runner.executors.local import LocalRun, Work
from disttest.runner.executors.slurm.split import SPLIT_VARIABLE, share_split
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import Inputs, project_of, read_inputs
from disttest.runner.origin import find_origin
from disttest.runner.outputs import check_outputs, remove_stale_reports, write_reports
from disttest.runner.plan.make import make_plan, open_session
from disttest.runner.runner import Runner
from disttest.runner.schedule.policy import Policy
from disttest.runner.spec import REPRODUCING, Finished, Invocation, RunSpec
from disttest.track.baseline import Baseline
from disttest.track.history.record import record_run
from disttest.track.parity.baseline import triage
from disttest.track.report_command import exit_code_of, show_run

_MOST_IDS_IN_A_RERUN = 10


def run_tests(spec: RunSpec, call: Invocation) -> Finished:
    """Takes over this process's signals and limits; to continue a run, it moves to that run's directory."""
    out, earlier = call.out, None
    if call.resume:
        if call.last_failed:
            raise InputError("--resume runs the tests that the run planned; leave out --last-failed")
        if out and out.resolve() != call.resume.resolve():
            raise InputError("--resume goes on in the run's own folder; leave out --out")
        out = call.resume.absolute()
        spec, earlier = resuming.resumed(spec, out)
    elif call.last_failed:
        out = out and out.absolute()
        spec = resuming.last_failed(spec, out)
    # A shard of a Slurm run is no run of the user's own.
    in_slurm_job = bool(spec.shard and SPLIT_VARIABLE in os.environ)
    spec = with_defaults(spec, in_slurm_job)
    _check_executor(spec, call)
    inputs = read_inputs(spec)
    baseline = read_baseline(inputs)
    info = new_info(inputs)
    folder = out or run_folder(inputs.project.root, info.id)
    read = [*inputs.paths(), *(baseline.files if baseline is not None else ()), call.ids_from]
    check_outputs(spec, folder, filter(None, read))
    if out and not in_slurm_job:  # Now, so that a run that is killed is the latest too.
        remember_run(inputs.project.root, earlier.run().info.id if earlier else info.id, folder)

    stopped = None
    if spec.executor == "slurm":
        from disttest.runner.executors.slurm.start import run_on_slurm

        run = run_on_slurm(inputs, info, folder, call.slurm, resume=bool(earlier))
    else:
        with virtual_gpus(spec.virtual_gpus):
            local = LocalRun(folder, stream=call.stream, pdb=call.pdb)
            run, stopped = run_here(inputs, info, local, call, earlier)
    if not in_slurm_job:
        record_run(inputs.project, run, inputs.suites)
    exit_code = conclude(run, spec, folder, baseline)
    if stopped:
        raise stopped
    return Finished(run, folder, exit_code)


def with_defaults(spec: RunSpec, in_slurm_job: bool = False) -> RunSpec:
    defaults = project_of(spec).defaults
    spec = replace(spec, jobs=spec.jobs or defaults.jobs)
    if not in_slurm_job:
        spec = replace(spec, junit=spec.junit or defaults.junit, executor=spec.executor or defaults.executor)
    # From here on, and in the journal, no executor is the local one.
    return replace(spec, executor=None) if spec.executor == "local" else spec


def read_baseline(inputs: Inputs) -> Baseline | None:
    path = inputs.spec.baseline
    return Baseline.read(path, inputs.project, inputs.suites, strict=False) if path else None


def _check_executor(spec: RunSpec, call: Invocation) -> None:
    if spec.executor == "slurm" and (spec.shard or call.stream or call.pdb):
        raise InputError("--shard, -s and --pdb are for local runs; with Slurm, --shards N splits the run")
    if spec.executor != "slurm" and call.slurm:
        flag = next(iter(call.slurm)).replace("sbatch_args", "sbatch_arg").replace("_", "-")
        raise InputError(f"--{flag} needs --executor slurm")


def new_info(inputs: Inputs) -> RunInfo:
    tests = [path for suite, files in inputs.files if not suite.shipped for path in files]
    return RunInfo(
        new_run_id(),
        datetime.now(timezone.utc).isoformat(timespec="seconds"),
        suites=tuple(suite.name for suite in inputs.suites),
        only_listed=inputs.spec.only_listed,
        lift=inputs.spec.lift,
        arguments=tuple(inputs.spec.arguments()),
        directory=os.getcwd(),
        origin=find_origin(inputs.project.repository(inputs.suites), tests),
        selection=_selection(inputs),
        reruns=tuple(_rerun(inputs, suite) for suite in inputs.suites),
    )


def _selection(inputs: Inputs) -> str:
    """A digest, since there may be thousands of ids, and JUnit repeats it for each file."""
    spec = inputs.spec
    narrowing = [sorted(inputs.ids), sorted(spec.only), spec.keyword or "", spec.only_listed]
    narrowing += spec.settings().get("pytest_args", ())
    return hashlib.sha256(json.dumps(narrowing).encode()).hexdigest()[:16] if any(narrowing) else ""


def _rerun(inputs: Inputs, suite: Suite) -> Rerun:
    spec, project = replace(inputs.spec.part(*REPRODUCING), pytest_args=()), inputs.project
    if suite.manifest:
        names = inputs.spec.suites or project.defaults.suites
        name = next(name for name in names if project.locate("suite", name) == suite.manifest)
        spec = replace(spec, suites=(name,))
    root = "" if suite.manifest or suite.root == Path.cwd() else str(suite.root)
    # JUnit repeats this for each file, so a long list of ids gives way to what holds them all.
    ids = list(inputs.ids) if len(inputs.ids) <= _MOST_IDS_IN_A_RERUN and len(inputs.suites) == 1 else []
    if not (ids or suite.manifest):
        ids = [os.path.commonpath(suite.tests) or "."]
    whole = [*inputs.spec.part("keyword").arguments(), *(as_argument(root, each) for each in ids)]
    return Rerun(suite.name, tuple(spec.arguments()), root, inputs.spec.pytest_args, tuple(whole))


def run_here(
    inputs: Inputs,
    info: RunInfo,
    local: LocalRun,
    call: Invocation,
    earlier: JournalReader | None = None,
    opened: Callable[[Inputs, LocalRun, str], AbstractContextManager[Runner]] = open_session,
) -> tuple[Run, RunStopped | None]:
    spec, folder = inputs.spec, local.folder
    # Before the import, so that an edit during it counts as a change.
    digests = digests_of(inputs)
    may_reorder = not inputs.timings and (spec.jobs or any(suite.manifest for suite in inputs.suites))
    last_times = _last_times(inputs.project.root, bool(spec.virtual_gpus)) if may_reorder else {}
    with local:
        if earlier:
            earlier.refresh()  # Now that the folder is locked.
            resuming.refuse_changed_shard(inputs, earlier, digests)
            info = resuming.continued_info(info, earlier)
        local.begin(info, spec.to_json(), resume=bool(earlier))
        if spec.junit and not is_foreign_junit(spec.junit):
            remove_stale_reports(spec.part("junit"))
        planned, interrupted, stopped = bool(earlier and earlier.planned), False, None
        one_at_a_time = replace(inputs, spec=replace(spec, jobs=1))
        with opened(one_at_a_time if call.pdb else inputs, local, info.id) as session:
            try:
                plan = make_plan(inputs, session)
                if earlier and earlier.planned:
                    work = resuming.work_left(inputs, plan, earlier, digests)
                else:
                    if plan.shard:
                        share_split(plan.unsharded, plan.shard.count, plan.timings)
                    work = Work.whole(plan)
                local.record(work, digests)
                planned = True
                remove_stale_reports(spec)
                local.execute(session, work, _policy(spec, call), plan.timings or last_times)
            except KeyboardInterrupt:
                interrupted = True
            except RunStopped as error:
                stopped = error
            except Exception:
                if planned:
                    with suppress(DisttestError):
                        write_reports(read_journal(folder).run(), spec, folder)
                elif not (call.out or earlier):
                    local.discard()
                raise
            # Still inside the session, where a second Ctrl-C cannot tear the report.
            run = local.end(interrupted=interrupted)
            if not planned:
                run = replace(run, results=_files_not_run(inputs))
            write_reports(run, spec, folder)
    return run, stopped


def _policy(spec: RunSpec, call: Invocation) -> Policy:
    return Policy(
        retries=spec.retries,
        repeat=spec.repeat or 1,
        cold=spec.cold,
        confirm=not (spec.no_confirm or spec.repeat or call.pdb),
        fail_fast=spec.fail_fast,
        prove=(spec.only_listed or bool(spec.lift)) and not spec.repeat,
        verify_cold=spec.verify_cold or 0.0,
    )


def _last_times(project_root: Path, virtual: bool) -> dict[str, float]:
    """Durations that order the tests. Unlike shards, the order may depend on this machine's past."""
    with suppress(InputError):
        if folder := latest_run(project_root):
            journal = read_journal(folder)
            if journal.info and journal.info.machine and journal.info.machine.virtual_gpus == virtual:
                return timings_of(journal.results.values())
    return {}


def _files_not_run(inputs: Inputs) -> tuple[Result, ...]:
    reason = "the run was interrupted before its tests were collected"
    return tuple(
        Result(path.relative_to(suite.root).as_posix(), "not_run", suite.name, reason=reason)
        for suite, files in inputs.files
        for path in files
    )


def conclude(run: Run, spec: RunSpec, folder: Path, baseline: Baseline | None) -> ExitCode:
    report = f"Report: {shown(folder / JUNIT_NAME)}"
    if not run.finished:
        with suppress(OSError):  # It may be the terminal's closing that interrupted it.
            click.echo(f"{report}\nTo go on: disttest run --resume {shlex.quote(shown(folder))}", err=True)
            show_run(run, None, repeated=bool(spec.repeat))
        return ExitCode.INTERRUPTED
    click.echo(report, err=True)
    found = None if baseline is None else triage(run, baseline.for_run(run.info, strict=False))
    warn(found.warnings if found else ())
    show_run(run, found, repeated=bool(spec.repeat))
    return exit_code_of(run, found)
