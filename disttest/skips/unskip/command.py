"""`disttest unskip`: judge listed tests or the skips in the source, and remove those that can go."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from disttest.core.errors import ExitCode
from disttest.core.files import shown
from disttest.report import outline
from disttest.report.output import emit, show, tell, warn
from disttest.runner.hardware.virtual.switch import virtual_gpus
from disttest.runner.inputs import project_of, read_inputs
from disttest.runner.spec import RunSpec
from disttest.runner.suites.manifest import all_suites
from disttest.skips.unskip.audit import Options, as_json, as_outline
from disttest.skips.unskip.listed import audit_skiplists
from disttest.skips.unskip.source import audit_source
from disttest.skips.unskip.trials import Journal


def unskip(spec: RunSpec, given: Mapping[str, Any], resume: Path | None) -> ExitCode:
    """`given` has the fields of `Options` that the command line sets."""
    if resume:
        journal, spec, stored = Journal.resume(resume, spec)
        known = {name: stored[name] for name in asdict(Options()) if name in stored}
        # Each of these two takes the other's place.
        known |= {"check": False, "write": False} if given.keys() & {"check", "write"} else {}
        given = {**known, **given}
    else:
        journal = Journal() if given.get("reports") else Journal.begin(project_of(spec).root, spec, given)
    code = None
    try:
        code = _unskip(spec, Options(**given), journal)
    except KeyboardInterrupt:
        code = ExitCode.INTERRUPTED
    finally:
        if code != ExitCode.INTERRUPTED and (code is not None or journal.is_empty):
            journal.remove()
        elif journal.folder:
            with suppress(OSError):  # It may be the terminal's closing that interrupted it.
                tell(f"To go on: disttest unskip --resume {shlex.quote(shown(journal.folder))}")
    return code


def _unskip(spec: RunSpec, options: Options, journal: Journal) -> ExitCode:
    if not (spec.suites or spec.ids):
        project = project_of(spec)
        if not project.own_files("suite"):
            warn(["this project has no suites, so the shipped ones are judged; for your tests, give paths"])
        spec = replace(spec, suites=tuple(str(suite.manifest) for suite in all_suites(project)))
    inputs = read_inputs(spec)
    with virtual_gpus(spec.virtual_gpus):
        audit = (audit_source if options.source else audit_skiplists)(inputs, options, journal)

    for error in audit.errors:
        tell(f"error: {error}")
    if options.output_format == "json":
        emit([json.dumps(as_json(audit), indent=2), "\n"])
    elif options.output_format == "markdown":
        emit(outline.markdown(as_outline(audit, summary_first=True)))
    else:
        show(outline.terminal(as_outline(audit, summary_first=False)))

    if audit.is_interrupted:
        return ExitCode.INTERRUPTED
    if audit.errors:
        return audit.errors[-1].exit_code
    return ExitCode.FAILED if options.check and audit.needs_attention else ExitCode.OK
