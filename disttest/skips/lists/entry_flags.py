"""What `skip add` and `skip import` share: the flags that describe an entry, and where a list may lie."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from disttest.core.config.conditions import parse_expression
from disttest.core.dates import parse_date
from disttest.core.errors import InputError
from disttest.core.installed import is_installed
from disttest.report.output import warn


@dataclass(frozen=True)
class EntryFlags:
    """Each field holds the flag of its name, as it was typed."""

    reason: str | None = None
    when: Sequence[str] = ()
    action: str | None = None
    issue: str | None = None
    owner: str | None = None
    expires: str | None = None

    def condition(self, matrix_keys: Collection[str]) -> Any:
        return parse_expression(",".join(self.when), "--when", matrix_keys).to_data() if self.when else None

    def fields(self) -> dict[str, Any]:
        """The entry's keys that were given, but for `reason` and `when`."""
        given = {key: getattr(self, key) for key in ("action", "issue", "owner", "expires")}
        fields: dict[str, Any] = {key: value.strip() for key, value in given.items() if value}
        if "expires" in fields:
            try:
                fields["expires"] = parse_date(fields["expires"])
            except ValueError as error:
                raise InputError(f"--expires: {error}") from None
            if fields["expires"] < date.today():
                warn([f"--expires {fields['expires']} is in the past"])
        return fields


def refuse_installed(path: Path) -> None:
    if is_installed(str(path.resolve())):
        raise InputError(f"{path} is part of an installed package; keep your lists in skiplists/")
