"""What a `disttest run` was asked to do, and the same as arguments, for `--resume`, Slurm and reruns."""

from dataclasses import dataclass, fields
from pathlib import Path

_FLAGS = {
    "suite_names": "--suite",
    "skiplist_names": "--skiplist",
    "machine_name": "--machine",
    "keyword": "-k",
}
_FLAGS |= {"jobs": "-j", "expectations": "--expect", "project": "-C"}


@dataclass(frozen=True)
class RunRequest:
    """Each field is a flag of its name, unless `_FLAGS` has another."""

    ids: tuple[str, ...] = ()
    project: str | None = None
    suite_names: tuple[str, ...] = ()
    skiplist_names: tuple[str, ...] = ()
    machine_name: str | None = None
    keyword: str | None = None
    world_size: int | None = None
    only_listed: bool = False
    expectations: tuple[str, ...] = ()
    jobs: int | None = None
    timeout: float | None = None
    retries: int | None = None
    repeat: int | None = None
    cold: bool = False
    no_confirm: bool = False
    fail_fast: bool = False
    timings: Path | None = None
    shard: str | None = None
    junit: Path | None = None
    html: Path | None = None
    baseline: Path | None = None

    def arguments(self) -> list[str]:
        words: list[str] = []
        for field in fields(self)[1:]:
            flag, value = (
                _FLAGS.get(field.name, "--" + field.name.replace("_", "-")),
                getattr(self, field.name),
            )
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                for each in value if isinstance(value, tuple) else (value,):
                    words += [flag, f"{each:.15g}" if isinstance(each, float) else str(each)]
        # After `--`, no id can be taken for a flag.
        return [*words, "--", *self.ids] if self.ids else words
