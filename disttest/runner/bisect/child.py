"""The process that runs the tests for a step, in the step's folder and with the step's Python.

For each line that it reads from its socket, it makes one attempt at all tests and answers with the outcomes.
The first line says what to run. It writes no journal and no history.
"""

import json
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

from disttest.core.errors import CannotRun, DisttestError
from disttest.core.ids import split_path
from disttest.core.result import Result
from disttest.report.describe import headline
from disttest.runner.bisect.outcomes import Outcome, Outcomes
from disttest.runner.system import processes

if TYPE_CHECKING:
    from disttest.runner.inputs import Inputs
    from disttest.runner.runner import Runner


def main() -> None:
    processes.signal_when_orphaned(signal.SIGTERM)
    channel = socket.socket(fileno=int(sys.argv[1]))
    channel.set_inheritable(False)
    with suppress(KeyboardInterrupt, ConnectionError), channel.makefile("rw") as lines:
        request = json.loads(lines.readline())
        # Another environment may lack the libraries that disttest needs. The tests do not see these.
        own = list(sys.path)
        sys.path += request["libraries"]
        for outcomes in _attempts(request["spec"], request["checkout"], own):
            print(json.dumps(asdict(outcomes)), file=lines, flush=True)
            if not lines.readline():
                break


def _attempts(given: dict[str, object], checkout: str | None, packages: list[str]) -> Iterator[Outcomes]:
    from disttest.runner.environment import installed_versions, steering_variables
    from disttest.runner.hardware.virtual.switch import virtual_gpus
    from disttest.runner.inputs import read_inputs
    from disttest.runner.runner import Runner
    from disttest.runner.spec import RunSpec
    from disttest.runner.workers import Workers

    try:
        spec = RunSpec.from_json(given)
        # One file may be younger than the others.
        present = tuple(each for each in spec.ids if "*" in each or os.path.exists(split_path(each)[0]))
        if spec.ids and not (present or spec.suites):
            raise CannotRun(f"there is no {os.path.relpath(split_path(spec.ids[0])[0])}")
        inputs = read_inputs(replace(spec, ids=present) if present and not spec.suites else spec)
        if spec.ids and all("::" in each for each in spec.ids):
            inputs = replace(inputs, skiplists=())
        for suite in inputs.suites:
            if checkout and suite.manifest and not suite.shipped and suite.root.is_relative_to(checkout):
                raise CannotRun(f"the root of {suite.name} is in your own checkout; make it a relative path")
        files = [path for _, paths in inputs.files for path in paths]
        variables = steering_variables()
        with virtual_gpus(spec.virtual_gpus), Workers() as workers:
            while True:
                with Runner(workers, inputs.suites, spec.jobs, to_run=files) as runner:
                    outcomes = _attempt(inputs, runner)
                    versions = installed_versions(runner.detect(), inputs.project.root, packages)
                yield replace(outcomes, environment={**versions, **variables})
    except DisttestError as error:
        yield Outcomes(problem=headline(str(error)))


def _attempt(inputs: "Inputs", runner: "Runner") -> Outcomes:
    from disttest.runner.hunt.replay import Replay
    from disttest.runner.plan.decisions import decide
    from disttest.runner.plan.make import collect
    from disttest.runner.schedule.policy import Policy

    spec, machine = inputs.spec, inputs.assumed or runner.detect()
    began = time.monotonic()
    files = collect(inputs, runner).files
    tests = decide(files, machine, inputs.skiplists, ids=inputs.ids, keyword=spec.keyword, check=False).tests
    replay, results = Replay(spec.delay), list[Result]()
    policy = Policy(retries=0, cold=spec.cold, confirm=False, maxfail=sys.maxsize)
    runner.run(
        tests, machine, replace(policy, delayer=lambda _: replay) if spec.delay else policy, results.append
    )
    runner.finish(results.append)
    missed = "".join(each.attempts[0].message for each in replay.unproven())
    paths = {test.id: test.source.path for test in tests}
    outcomes = {result.id: _outcome(result, paths.get(result.id), missed) for result in results}
    return Outcomes(outcomes, "" if outcomes else "no test is selected", time.monotonic() - began)


def _outcome(result: Result, file: Path | None, missed: str) -> Outcome:
    """`missed` says that a delay did not happen, so that a pass proves nothing."""
    if result.failure:
        return Outcome.of_failure(result.failure, file)
    if result.outcome in ("passed", "xpassed"):
        return Outcome(missed)
    return Outcome(f"{result.outcome.replace('_', ' ')}: {result.reason or 'no reason given'}")
