"""The folder of a Slurm run, which is all that the login node and the jobs share.

journal.jsonl       the merged journal
slurm/run.json      the job name and options, for `--resume`
slurm/job.sh        what each job runs
slurm/clusters      those that jobs went to, one a line; an empty line is the local one
slurm/split.json    every test with its shard
shards/N/           an ordinary run folder, plus the job's slurm.log and exit-code
"""

import json
import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path

import msgspec

from disttest.core.accelerators import accelerators
from disttest.core.config.defaults import SlurmOptions
from disttest.core.config.flags import Role
from disttest.core.errors import InputError
from disttest.core.files import write_atomically
from disttest.report.journal import JOURNAL_NAME
from disttest.report.runs import JUNIT_NAME, remove_run
from disttest.runner.spec import RunSpec

FORMAT_VERSION = 1
LOG_NAME, EXIT_NAME = "slurm.log", "exit-code"
START_MARK = "disttest: job"

_SCRIPT = """\
#!/bin/sh
# One shard of a disttest run. Started again, it carries on where it stopped.
# Its argument is the number of GPUs that the job was promised.
gpus=${{1:-0}}
out={shards}/$SLURM_ARRAY_TASK_ID
exec >>"$out/{log}" 2>&1
echo "{mark} ${{SLURM_ARRAY_JOB_ID}}_$SLURM_ARRAY_TASK_ID started on $SLURMD_NODENAME"
: >"$out/{exit}"
# Slurm signals disttest too. Outlive it, to record how it ended.
trap : TERM
if grep -qs '^{{"plan"' "$out/{journal}"; then
    set -- --resume "$out"
else
    set -- --shard "$SLURM_ARRAY_TASK_ID/{count}" --out "$out" {selection}
fi
{setup}
cd {directory} &&
    {{ [ "$gpus" = 0 ] || {python} -m disttest detect --expect "gpus>=$gpus"; }} &&
    {python} -m disttest run --executor local --split-file {split} --junit "$out/junit.xml" {flags} "$@"
code=$?
echo $code >"$out/{exit}"
exit $code
"""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.script = self.path / "slurm" / "job.sh"
        self.split = self.path / "slurm" / "split.json"
        self._record = self.path / "slurm" / "run.json"
        self._clusters = self.path / "slurm" / "clusters"

    def shard(self, index: int) -> Path:
        return self.path / "shards" / str(index)

    @property
    def slurm_output(self) -> str:
        """Where Slurm's own messages go. It would take `%` and `\\` in a path for patterns."""
        if {"%", "\\"} & set(str(self.path)):
            return os.devnull
        return str(self.path / "shards" / "%a" / LOG_NAME)

    @property
    def used(self) -> bool:
        return self._record.is_file()

    def create(self, name: str, options: SlurmOptions, spec: RunSpec) -> None:
        earlier = self.load()[1].shards if self.used else 0
        self._refuse_foreign_files(range(earlier + 1, options.shards + 1))
        for index in range(1, earlier + 1):
            for file in (LOG_NAME, EXIT_NAME):
                (self.shard(index) / file).unlink(missing_ok=True)
            remove_run(self.shard(index))
        self.split.unlink(missing_ok=True)
        self._clusters.unlink(missing_ok=True)

        # First, since the record says which files are ours.
        self.save(name, options, spec)
        for index in range(1, options.shards + 1):
            self.shard(index).mkdir(parents=True, exist_ok=True)
            # NFS can go on denying a file for a minute after it was first looked for.
            for file in (JOURNAL_NAME, LOG_NAME, EXIT_NAME):
                (self.shard(index) / file).write_bytes(b"")

    def save(self, name: str, options: SlurmOptions, spec: RunSpec) -> None:
        """Write the record, and the script with which each new job runs its shard of `spec`."""
        record = {"slurm_run": FORMAT_VERSION, "job_name": name, "options": asdict(options)}
        write_atomically(self._record, json.dumps(record, indent=1) + "\n")
        # A shard that resumes keeps its selection, and takes the other flags anew.
        selection = spec.part(Role.SELECTS)
        flags = RunSpec(**{key: value for key, value in spec.given().items() if key not in selection.given()})
        script = _SCRIPT.format(
            shards=shlex.quote(str(self.path / "shards")),
            split=shlex.quote(str(self.split)),
            directory=shlex.quote(os.getcwd()),
            python=shlex.quote(sys.executable),
            selection=shlex.join(selection.arguments()),
            flags=shlex.join(flags.arguments()),
            setup="\n".join(each.slurm_setup for each in accelerators().values() if each.slurm_setup),
            count=options.shards,
            journal=JOURNAL_NAME,
            log=LOG_NAME,
            exit=EXIT_NAME,
            mark=START_MARK,
        )
        self.script.write_bytes(os.fsencode(script))

    def clusters(self) -> list[str]:
        return self._clusters.read_text().splitlines() if self._clusters.exists() else [""]

    def add_cluster(self, cluster: str) -> None:
        known = self.clusters() if self._clusters.exists() else []
        if cluster not in known:
            write_atomically(self._clusters, "".join(f"{name}\n" for name in (*known, cluster)))

    def _refuse_foreign_files(self, new_shards: range) -> None:
        names = (JOURNAL_NAME, JUNIT_NAME, LOG_NAME, EXIT_NAME)
        files = [] if self.used else [self.script, self.split, self._clusters]
        files += [self.shard(index) / name for index in new_shards for name in names]
        if taken := next(filter(os.path.lexists, files), None):
            raise InputError(f"{taken} is not from an earlier Slurm run; move it, or give another --out")

    def load(self) -> tuple[str, SlurmOptions]:
        try:
            record = json.loads(self._record.read_bytes())
            if record["slurm_run"] > FORMAT_VERSION:
                raise InputError(f"{self._record} is from a later disttest; upgrade to resume it")
            # Not strict, since version 0.1.0 stored `cpus` as text.
            return record["job_name"], msgspec.convert(record["options"], SlurmOptions, strict=False)
        except FileNotFoundError:
            raise InputError(
                f"{self.path} was not run on Slurm; resume it without --executor slurm"
            ) from None
        except (msgspec.ValidationError, ValueError, KeyError, TypeError):
            raise InputError(f"{self._record} is damaged; start a new run") from None
