"""What `unskip` has found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date

from disttest.core.files import shown
from disttest.core.machine import Machine
from disttest.core.skiplists.entries import Entry, ListedTest
from disttest.skips.source.skip import SourceSkip
from disttest.skips.unskip.evidence import VERDICTS, Judged, Verdict


@dataclass(frozen=True)
class Finding:
    """About one listed test, or one skip in the source, for which `entry` and `listed` are made up."""

    entry: Entry
    listed: ListedTest
    verdict: Verdict
    detail: str
    suggestion: str | None = None
    """The likely new name of a stale test, or the narrower skip that the evidence allows."""
    kept_because: str = ""
    """Why a fixed or stale test has to stay."""
    removed: bool = False
    since: date | None = None
    skip: SourceSkip | None = None
    tests: Sequence[Judged] = ()
    applies: bool = True
    """False for a skip in the source that is for other machines than those of the evidence."""

    @property
    def removable(self) -> bool:
        return self.verdict in ("fixed", "stale") and not self.kept_because

    def cut_short(self, progress: str) -> "Finding":
        """A failure counts, also in a trial that did not end."""
        return replace(self, detail=progress) if progress and self.verdict == "unchecked" else self

    @property
    def place(self) -> str:
        return f"{shown(self.entry.path)}:{self.listed.line}"


@dataclass(frozen=True)
class Witness:
    """Where evidence came from."""

    source: str
    machine: Machine | None
    refused: str = ""
    """Why it is no evidence for any entry."""


@dataclass(frozen=True)
class Audit:
    findings: Sequence[Finding]
    machine: Machine
    reports: Sequence[Witness]
    """Empty where the tests ran here."""
    today: date
    diff: str = ""
    of_source: bool = False
    unused_imports: Sequence[tuple[str, str]] = ()
    """The place and name of each import that only the removed skips used."""
    is_interrupted: bool = False

    def is_expired(self, finding: Finding) -> bool:
        return finding.entry.expires is not None and finding.entry.expires < self.today

    def counts(self) -> dict[str, int]:
        verdicts = Counter(finding.verdict for finding in self.findings)
        return {
            **{verdict: verdicts[verdict] for verdict in VERDICTS},
            "expired": sum(map(self.is_expired, self.findings)),
        }

    @property
    def needs_attention(self) -> bool:
        counts = self.counts()
        return bool(counts["fixed"] or counts["stale"] or counts["expired"])
