"""A test's life, as lists of events on a clock that the test moves."""

import math
import random

import pytest

from disttest.core.suite import Settings
from disttest.runner.attempt.stacks import Frame, Stack
from disttest.runner.attempt.state import PEER_GRACE, TEARDOWN_GRACE, Limits, Stage, State, TemplateLost
from disttest.runner.attempt.verdict import judge
from disttest.runner.processes.server import Disconnected, Received, Replied
from disttest.runner.protocol import events
from disttest.runner.protocol.events import Child, Finished, Hello, Phase, Verdict
from disttest.runner.protocol.names import MAIN, ProcessId
from disttest.runner.protocol.requests import CaseId, Exited, Forked, Leave, Refused, RunTests

LIMITS = Limits(test=100, importing=40, exiting=30)
ORDER = RunTests((CaseId("test_x.py", "test_x"),), None)
STACK = Stack(((Frame("/x/test_x.py", "7", "test_x"),),))
PASSED, FAILED = Verdict("passed"), Verdict("failed", "the cause", time=1.0)


def rank(number):
    return ProcessId("rank", number)


class Life:
    """Stands in for the driver. Launched process N has pid 10 + N, and child N has pid 20 + N."""

    has_terminal = True

    def __init__(self, ranks=0, *, begin=True):
        self.now = 0.0
        self.ids = [rank(number) for number in range(ranks)] or [MAIN]
        self.state = State({}, effects=self, limits=LIMITS, forks=begin)
        self.state.begin_import(self.ids, self.now)
        self.sent, self.warnings, self.lent, self.ends = [], [], [], 0
        for number, each in enumerate(self.ids):
            self.feed(Replied(each, Forked(10 + number)), Received(10 + number, Hello(0, each, 10 + number)))
        if begin:
            self.next_test()

    def send(self, pid, order):
        self.sent.append((pid, order))

    def warn_slow(self, seconds, limit):
        self.warnings.append((seconds, limit))

    def lend_terminal(self, pid):
        self.lent.append(pid)
        return self.has_terminal

    def next_test(self):
        self.state = self.state.for_next_test(LIMITS, True)
        self.state.begin_test(ORDER, self.now)
        self.feed(*(Received(10 + number, Phase("body")) for number in range(len(self.ids))))
        self.sent.clear()

    def feed(self, *messages):
        for each in messages:
            self.state.hear(each, self.now)
            self.drive()

    def tick(self):
        self.state.advance(self.now)
        self.drive()

    def release(self):
        self.state.release(Leave(), self.now)
        self.drive()

    def drive(self):
        state = self.state
        if state.stage is Stage.SETTLING:
            state.settle(self.now)
        if state.stage is Stage.ENDING:
            if any(each.exit_code is None for each in state.launched.values()):
                for each in [each for each in state.processes if each.running]:
                    state.note_stuck(each.id, each.pid, STACK, False)
            state.stage, self.ends = Stage.OVER, self.ends + 1

    def wait(self, seconds):
        """With a tick only where the state has asked for one."""
        end = self.now + seconds
        while self.state.stage in (Stage.IMPORTING, Stage.TESTING, Stage.EXITING):
            if (due := self.state.wake_at(self.now)) > end:
                break
            self.now = max(due, self.now + 1e-3)
            self.tick()
        self.now = end

    def child(self, number, **hello):
        self.feed(Received(20 + number, Hello(0, rank(number), 20 + number, f"token{number}", **hello)))

    def exit(self, number, code=0):
        self.feed(Disconnected(10 + number), Replied(self.ids[number], Exited(code)))

    def leave(self):
        self.release()
        for number in range(len(self.ids)):
            self.exit(number)

    @property
    def attempt(self):
        return judge(self.state.processes, Settings(), self.state.timeout)


def test_a_pass_needs_every_rank_and_a_clean_exit():
    life = Life(2)
    life.feed(Received(10, Finished(PASSED)))
    assert life.state.stage is Stage.TESTING
    life.feed(Received(11, Finished(PASSED)))
    assert life.state.stage is Stage.WAITING
    life.leave()
    assert (life.state.stage, life.attempt.outcome) == (Stage.OVER, "passed")
    assert life.sent == [(10, Leave()), (11, Leave())]


def test_the_deadline_comes_at_the_limit_and_not_before():
    life = Life()
    life.wait(99.9)
    assert life.state.stage is Stage.TESTING
    assert life.warnings == [(50, 100)]
    life.wait(0.2)
    assert life.state.stage is Stage.OVER
    assert life.attempt.message == "timed out after 100 s in body: the test's process is at test_x.py:7"


@pytest.mark.parametrize(("importing", "deadline"), [(25, 125), (1000, 140)])
def test_the_imports_of_ranks_do_not_count_up_to_their_own_limit(importing, deadline):
    life = Life()
    life.feed(Received(10, events.Starting("token0")))
    life.wait(min(importing, deadline - 1))
    if importing < deadline:
        life.feed(Received(10, events.Running("token0")))
    life.wait(deadline - 0.1 - life.now)
    assert life.state.timeout is None
    assert life.warnings == [(50, 100)]
    life.wait(0.2)
    assert life.attempt.kind == "timeout"


def test_each_file_has_the_whole_limit_for_its_import():
    life = Life(begin=False)
    for name in "abc":
        life.feed(Received(10, events.Importing(name)))
        life.wait(39)
    assert life.state.stage is Stage.IMPORTING
    life.wait(2)
    assert life.state.timeout == "timed out after 40 s in import"


@pytest.mark.parametrize(("peer", "grace"), [([], PEER_GRACE), ([events.Failing(FAILED)], TEARDOWN_GRACE)])
def test_the_peers_of_a_failed_rank_have_a_grace_period(peer, grace):
    life = Life(2)
    life.feed(Received(11, Finished(FAILED)), *(Received(10, each) for each in peer))
    assert life.sent == [(11, Leave())]
    life.wait(grace - 0.1)
    assert life.state.stage is Stage.TESTING
    life.wait(0.2)
    assert (life.state.stage, life.state.timeout) == (Stage.OVER, None)
    assert life.attempt.message.endswith("the cause")


def test_a_debugger_suspends_the_deadline_and_the_grace_and_ranks_take_turns():
    life = Life(2)
    life.feed(Received(11, events.WantsTerminal()), Received(10, events.WantsTerminal()))
    life.feed(Received(11, events.Failing(FAILED)))
    life.wait(10_000)
    assert life.lent == [11]
    life.feed(Received(11, events.ReturnsTerminal()))
    life.wait(10_000)
    assert (life.state.stage, life.lent) == (Stage.TESTING, [11, 10])


def test_without_a_terminal_each_debugger_is_answered_and_the_deadline_stands():
    life = Life(2)
    life.has_terminal = False
    life.feed(Received(11, events.WantsTerminal()), Received(10, events.WantsTerminal()))
    life.wait(100.1)
    assert (life.lent, life.attempt.kind) == ([11, 10], "timeout")


def test_a_session_goes_on_after_a_failure_once_all_its_ranks_have_finished():
    pair = Life(2)
    pair.state.forks = False
    pair.feed(Received(11, Finished(FAILED)))
    assert pair.sent == []
    pair.feed(Received(10, Finished(PASSED)))
    assert (pair.state.stage, pair.attempt.outcome) == (Stage.WAITING, "failed")


def test_news_after_a_test_of_a_longer_order_is_left_for_the_next_test():
    life = Life()
    life.state.hear(Received(10, Finished(PASSED, goes_on=True)), life.now)
    assert (life.state.stage, life.sent) == (Stage.WAITING, [])


def test_a_rerun_plugin_gets_the_whole_limit_again_and_earlier_ranks_no_longer_count():
    life = Life()
    life.child(0)
    life.feed(Received(20, Finished(FAILED)), Disconnected(20))
    life.wait(90)
    life.feed(Received(10, events.Rerunning(FAILED)))
    life.wait(90)
    life.feed(Received(10, Finished(PASSED, 200.0, (Child(rank(0), 20, 1),))))
    assert (life.state.tries, life.attempt.outcome) == ([FAILED], "passed")


def test_exit_has_its_own_deadline():
    life = Life()
    life.feed(Received(10, Finished(PASSED)))
    life.release()
    life.wait(30.1)
    assert life.attempt.message.startswith("timed out after 30 s in exit")


def test_a_failure_that_the_harness_hid_counts_although_we_had_to_end_its_rank():
    life = Life()
    for number, verdict in enumerate([Verdict("skipped", "no"), FAILED]):
        life.child(number, serves_class=True)
        life.feed(Received(20 + number, Finished(verdict)))
    life.feed(Received(10, Finished(Verdict("skipped", "no"))))
    life.wait(60)
    assert (life.state.stage, life.attempt.outcome) == (Stage.OVER, "failed")


def test_a_rank_that_the_harness_has_ended_has_not_died():
    life = Life()
    life.child(0)
    life.child(1)
    life.feed(
        Received(10, events.Joining((Child(rank(0), 20), Child(rank(1), 21)))), Received(21, Finished(FAILED))
    )
    life.feed(
        Received(
            10, Finished(Verdict("failed", "rank 1 exited"), 2.0, (Child(rank(0), 20, signalled=True),))
        ),
        Disconnected(20),
    )
    assert life.attempt.message == "rank 1: the cause"


def test_a_fall_back_is_not_recorded_on_the_next_test():
    life = Life()
    life.feed(Received(10, events.FellBack("why")), Received(10, Finished(PASSED)))
    assert life.state.fell_back
    life.next_test()
    assert not life.state.fell_back


@pytest.mark.parametrize("reply", [None, Refused("cannot fork")])
def test_a_lost_template_is_no_verdict(reply):
    life = Life()
    with pytest.raises(TemplateLost) as lost:
        life.feed(Replied(MAIN, reply))
    assert str(lost.value) == ("cannot fork" if reply else "")


@pytest.mark.parametrize("seed", range(10))
def test_any_order_of_events_ends_once_and_passes_only_if_every_rank_finished(seed):
    chance, passes = random.Random(seed), 0
    fates = ["passes"] * 8 + ["fails", "skips", "dies", "leaves", "hangs", "dies at exit", "hangs at exit"]
    for _ in range(200):
        drawn = chance.choices(fates, k=chance.randint(1, 4))
        life = Life(len(drawn))
        verdicts = {"fails": FAILED, "skips": Verdict("skipped", "no")}
        scripts = {}
        for number, fate in enumerate(drawn):
            end = [
                Disconnected(10 + number),
                Replied(rank(number), Exited(-9 if fate.startswith("dies") else 0)),
            ]
            said = [
                Received(10 + number, Phase("teardown")),
                Received(10 + number, Finished(verdicts.get(fate, PASSED))),
            ]
            scripts[number] = {"dies": end, "leaves": end, "hangs": [], "hangs at exit": said}.get(
                fate, [*said, None, *end]
            )
        while life.state.stage is not Stage.OVER:
            assert life.now < 200
            if life.state.stage is Stage.WAITING:
                life.release()
            # None stands for waiting for the word to leave.
            ready = [
                n for n, script in scripts.items() if script and (script[0] or (10 + n, Leave()) in life.sent)
            ]
            if not ready:
                assert life.state.wake_at(life.now) < math.inf
            elif message := scripts[chance.choice(ready)].pop(0):
                life.feed(message)
            life.wait(chance.choice([0, 0.1, 1.5]) if ready else 1)
        assert life.ends == 1
        expected = (
            "passed"
            if set(drawn) == {"passes"}
            else "skipped"
            if set(drawn) <= {"passes", "skips"}
            else "failed"
        )
        assert life.attempt.outcome == expected, drawn
        passes += expected == "passed"
    assert 0 < passes < 200


def test_each_file_has_its_own_limit_from_the_start_of_its_import():
    life = Life(begin=False)
    life.now = 39
    life.state.limit = 5
    life.feed(Received(10, events.Importing("test_x.py")))
    life.now = 43.9
    life.tick()
    assert life.state.stage is Stage.IMPORTING
    life.now = 44
    life.tick()
    assert life.state.timeout == "timed out after 5 s in import"
