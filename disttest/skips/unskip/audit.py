"""All the findings of one `unskip`, and the removal of those that can go."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from disttest.core.errors import DisttestError
from disttest.core.files import shown, write_atomically
from disttest.core.machine import Machine
from disttest.skips.editing import SavedText, locked
from disttest.skips.unskip.findings import Finding, hold_under_expected_failures
from disttest.skips.unskip.reports import ReportSource
from disttest.skips.unskip.verdicts import VERDICTS


@dataclass(frozen=True)
class Options:
    """The flags that are no part of a RunSpec. Journals store these names."""

    source: bool = False
    check: bool = False
    write: bool = False
    trust_this_machine: bool = False
    output_format: str = "terminal"
    reports: Sequence[str] = ()


@dataclass
class Audit:
    findings: Sequence[Finding]
    machine: Machine
    reports: Sequence[ReportSource] = ()
    """Empty where the tests ran here."""
    of_source: bool = False
    is_interrupted: bool = False
    today: date = field(default_factory=date.today)
    diff: str = ""
    unused_imports: list[tuple[str, str]] = field(default_factory=list)
    """The place and name of each import that only the removed skips used."""
    errors: list[DisttestError] = field(default_factory=list)
    """One for each file that could not be edited."""

    def is_expired(self, finding: Finding) -> bool:
        return finding.entry.expires is not None and finding.entry.expires < self.today

    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        expired = sum(map(self.is_expired, self.findings))
        return {**{verdict: verdicts[verdict] for verdict in VERDICTS}, "expired": expired}

    @property
    def needs_attention(self) -> bool:
        counts = self.counts()
        return bool(counts["fixed"] or counts["stale"] or counts["expired"])

    def remove(self, edit_file: Callable[[Path, Sequence[Finding]], str]) -> None:
        """`edit_file` gives the diff. A file that it cannot edit costs no other edit, and no verdict."""
        by_file = defaultdict(list)
        # Expected failures come first, since one that has to stay holds other skips back.
        for finding in sorted(
            self.findings, key=lambda each: not each.can_go or each.entry.action != "xfail"
        ):
            by_file[finding.entry.path].append(finding)
        for path, findings in by_file.items():
            going = [each for each in findings if each.can_go]
            try:
                self.diff += edit_file(path, going) if going else ""
            except DisttestError as error:
                self.errors.append(error)
                for finding in going:
                    finding.held = str(error)
                hold_under_expected_failures(self.findings)
            for finding in going:
                finding.removed = finding.removable


def replace_text(path: Path, old: SavedText, text: str) -> None:
    """The verdicts are about `old`, so a file that holds anything else is refused."""
    with locked(path):
        if path.read_bytes() != (old.mark + old.text).encode(old.encoding):
            raise DisttestError(f"{shown(path)} changed while the tests ran, so it was left as it is")
        write_atomically(path, old.mark + text, old.encoding)
