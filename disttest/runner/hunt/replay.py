"""`run --delay`: every attempt gets the same delays, and a run in which none happened does not pass."""

from collections.abc import Iterator, Sequence

from disttest.core.ids import session_end_id
from disttest.core.result import Attempt, Result
from disttest.core.text import some_of
from disttest.runner.hunt.files import read_holds, read_meetings, write_trial
from disttest.runner.protocol.delays import Delay, Meeting, Trial


class Replay:
    """The `Delayer` of all the tests of a run."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._delays = tuple(map(Delay.parse, texts))
        self._missed = dict.fromkeys(self._delays, "")
        """The delays that have not happened so far, each with why not."""

    def wants_attempt(self) -> None:
        return None

    def time_limit(self, usual: float) -> float:
        return usual + Trial(self._delays).added_seconds

    def prepare(self, folder: str) -> None:
        write_trial(folder, Trial(self._delays, learns=True))

    def review(self, folder: str, attempts: Sequence[Attempt], failed_at: float) -> list[str]:
        happened, warnings = {self._delays[hold.position] for hold in read_holds(folder)}, []
        for delay in self._delays:
            if delay in happened:
                self._missed.pop(delay, None)
            elif attempts[-1].outcome == "passed":
                warnings.append(why := _why_missed(delay, read_meetings(folder)))
                self._missed |= {delay: why} if delay in self._missed else {}
        return warnings

    def unproven(self) -> Iterator[Result]:
        """A result that fails the run, if tests have passed and one of the delays happened in none."""
        if reasons := list(filter(None, self._missed.values())):
            failure = Attempt("failed", kind="error", message="; ".join(reasons))
            yield Result(session_end_id("--delay"), "failed", attempts=(failure,))


def _why_missed(delay: Delay, meetings: Sequence[Meeting]) -> str:
    call = delay.place.call
    alike = (each.call for each in meetings if (each.call.rank, each.call.name) == (call.rank, call.name))
    lines = list(dict.fromkeys(each.line for each in alike))
    hint = f"; that rank calls {call.name} at {some_of(lines, 4)}" if lines and call.line not in lines else ""
    return f"the delay '{delay}' did not happen{hint}"
