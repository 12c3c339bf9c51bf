"""A crew: the processes that run one test, or several tests that keep their processes."""

import asyncio
import functools
import hashlib
import math
import os
import re
import signal
import time
from collections.abc import Callable
from dataclasses import replace

from disttest.model.errors import CannotRun
from disttest.model.ids import without_addresses
from disttest.model.plan import PlannedTest
from disttest.model.result import Attempt, RankReport
from disttest.model.suite import Settings
from disttest.runner import rank_env, signals
from disttest.runner.hub import Peer
from disttest.runner.slots import Slot, import_timeout
from disttest.runner.templates import TemplateLost
from disttest.runner.verdict import Witness, judge
from disttest.runner.watch import PEER_GRACE, Member, Watch
from disttest.system import processes
from disttest.worker.agent import stack_file
from disttest.worker.main import remove_folder
from disttest.worker.wire import Message

EXIT_TIMEOUT = 30.0
SLOW_AFTER = 60.0
_LEAK_GRACE = 0.5
_OUTPUT_IN_REPORT = 16_000


class Crew:
    def __init__(self, slot: Slot, settings: Settings, world_size: int | None, label: str) -> None:
        self.slot = slot
        self.warnings: list[str] = []
        self.ended = False
        self._settings = settings
        self._world_size = (world_size or 1) if settings.launch == "ranks" else 0
        self._label = label
        self._observer = slot.templates.observer
        self._hub = slot.templates.hub
        self._inbox = self._hub.open()
        self._inbox.on_hello = self._on_hello
        self._folder = f"{slot.templates.scratch}/{self._inbox.key}"
        names = [f"rank {rank}" for rank in range(self._world_size)] or ["main"]
        launched = {name: Member(Witness(name, launched=True)) for name in names}
        self._watch = Watch(launched, settings.check_rank_exits)
        self._start, self._start_reason = slot.start, slot.way.reason
        self._timeout = ""
        self._tests_run = 0
        self._borrower: Peer | None = None
        os.makedirs(f"{self._folder}/tmp")

    async def start(self, *, listing: bool = False) -> Message | None:
        """Start the processes. Where they import the file themselves, wait and return what they found."""
        slot, members = self.slot, self._watch.launched.values()
        envs: list[dict[str, str]] = [{}]
        shared: dict[str, str] = {}
        if self._world_size:
            port = await slot.rendezvous_port(new_ranks=True)
            shared = rank_env.shared(self._world_size, dict(slot.key.env))
            own = (
                rank_env.own(rank, port, self._settings.backend, self._folder)
                for rank in range(self._world_size)
            )
            envs = [{**shared, **env} for env in own]
            self._avoid_stale_imports(envs[-1])
        context = {**slot.context, "hub": self._hub.path, "owner": self._inbox.key, "folder": self._folder}
        request = {
            "task": "tests",
            "fresh": self._start == "cold",
            "context": {**context, "in_test": True},
            "path": str(slot.key.path),
            "named": slot.key.named,
            "list": listing,
            "one_thread": "OMP_NUM_THREADS" in shared,
        }
        parent = slot.module if self._start == "module" and slot.module else slot.host
        for member, env in zip(members, envs, strict=True):
            own_part = {"name": member.witness.name, "env": {**env, "TMPDIR": f"{self._folder}/tmp"}}
            self._hub.fork(parent.socket, {**request, **own_part}, self._inbox)

        def started(member: Member) -> bool:
            return bool(member.done or member.collected or (self._start == "module" and member.peer))

        await self._wait(started, import_timeout(self._settings))
        if not all(member.collected for member in members):
            return None
        for member in members if listing else ():
            member.done = True
        return _merge([member.collected for member in members if member.collected])

    def _avoid_stale_imports(self, env: dict[str, str]) -> None:
        """Start above any template whose import saw other values than a rank's `env`."""
        preloaded = self.slot.preload_reads
        if stale := [n for n in env if n not in rank_env.TUNING and preloaded.get(n, env[n]) != env[n]]:
            self._start, reader = "cold", "a module under `preload`"
        elif self._start == "module" and (
            stale := [name for name, value in self.slot.reads().items() if env.get(name, value) != value]
        ):
            self._start, reader = "libraries", "its import"
        else:
            return
        self._start_reason = f"{reader} reads {stale[0]}, which we set for each rank"

    async def run(self, test: PlannedTest, following: PlannedTest | None, number: int) -> Attempt:
        """The `number`th attempt at `test`. After any failure the crew has `ended`."""
        watch, began = self._watch, time.monotonic()
        self._label, self._settings, self.warnings = test.id, test.settings, []
        if not self._timeout and watch.failed_at == math.inf:
            await self._order(test, following)
        self._catch_up()
        failed = any(
            each.witness.outcome in ("failed", "xfailed") or each.witness.died for each in watch.members
        )
        if failed or self._timeout or following is None:
            await self.end(failed)
        self._tests_run += 1
        return replace(self.attempt(number), duration=time.monotonic() - began)

    async def _order(self, test: PlannedTest, following: PlannedTest | None) -> None:
        watch, env = self._watch, {}
        # A new store keeps an earlier group's keys from the next one, unless that group is still in use.
        if (
            self._world_size
            and self._tests_run
            and not any(m.has_process_group for m in watch.launched.values())
        ):
            env["MASTER_PORT"] = str(await self.slot.rendezvous_port(new_ranks=False))
        if self._tests_run:
            watch.next_test()
        # Launched ranks leave together, or an early one could cut connections that the others still need.
        order = {"test": _name(test), "next": following and _name(following), "env": env}
        for member in watch.launched.values():
            if member.peer:
                member.peer.send({**order, "leave": following is None and self._world_size <= 1})
        await self._wait(lambda member: member.done, test.settings.timeout)

    async def end(self, failed: bool = False) -> None:
        """Let the processes exit, and leave none behind."""
        watch = self._watch
        members = watch.launched.values()
        if not self._timeout and all(member.done for member in members):
            for member in members:
                self._release(member)
            watch.failed_at = math.inf
            patience = 2 * PEER_GRACE if failed else min(EXIT_TIMEOUT, max(self._settings.timeout, 5.0))
            await self._wait(lambda member: member.witness.exit_code is not None, patience, warn=not failed)
            self._timeout = "" if failed else self._timeout
        self._catch_up()
        # A batch system or the kernel may be ending our templates and us as well.
        if any(member.witness.exit_code in (-signal.SIGTERM, -signal.SIGKILL) for member in watch.members):
            await asyncio.sleep(0.1)
        self._check_templates()
        if any(member.witness.exit_code is None for member in members):
            await self._examine()
        elif not any(member.witness.died for member in members):
            await self._name_leaks()
        await signals.end_processes(self.slot.leftovers)
        self._hub.drain(self._inbox)
        self.ended = True

    def _release(self, member: Member) -> None:
        if member.peer and member.witness.exit_code is None and member.witness.phase != "exit":
            member.witness.phase = "exit"
            member.peer.send({"leave": True})

    def close(self) -> None:
        self._hub.close(self._inbox)
        remove_folder(self._folder)

    async def _wait(self, finished: Callable[[Member], bool], limit: float, *, warn: bool = True) -> None:
        """Until every launched process has finished, the time is up, or a rank has failed a while ago."""
        watch, began = self._watch, time.monotonic()
        slow_at = began + min(SLOW_AFTER, limit / 2) if warn else math.inf
        while not all(finished(member) for member in watch.launched.values()):
            now = time.monotonic()
            deadline = began + limit + min(watch.start_up_time(), import_timeout(self._settings))
            give_up = math.inf if watch.wanting_terminal else watch.give_up_at()
            if now >= give_up:
                return
            if watch.harness_timed_out or (now >= deadline and not watch.debugged):
                whose = "PyTorch's harness timed out" if watch.harness_timed_out else "timed out"
                phase = next(
                    member for member in watch.launched.values() if not finished(member)
                ).witness.phase
                self._timeout = (
                    f"{whose} after {now - began if watch.harness_timed_out else limit:.3g} s in {phase}"
                )
                return
            if now - watch.start_up_time() >= slow_at and not watch.debugged:
                self._observer.warn(f"slow: {self._label} has run for {now - began:.0f} s of its {limit:g}")
                slow_at = now + SLOW_AFTER
            wake = min(give_up, now + 1, math.inf if watch.debugged else max(deadline, now + 0.05))
            if event := await self._inbox.next(wake):
                if event.kind == "exit":
                    self._catch_up()  # What it said before it ended comes first.
                watch.note(event)
                self._lend_terminal()
                if watch.failed_at < math.inf and not watch.wanting_terminal:
                    # A failed rank's exit breaks its connections, which frees the peers that wait for it.
                    for member in watch.launched.values():
                        if member.done and member.witness.outcome in ("failed", "xfailed"):
                            self._release(member)
            if event is None or watch.template_lost is not None:
                self._check_templates()

    def _catch_up(self) -> None:
        self._hub.drain(self._inbox)
        events = self._inbox.events
        while events:
            self._watch.note(events.popleft())

    def _check_templates(self) -> None:
        if self._watch.template_lost is not None or self.slot.is_broken():
            raise TemplateLost(self._watch.template_lost or "")

    def _lend_terminal(self) -> None:
        waiting = self._watch.wanting_terminal
        if not waiting:
            self._borrower = None
        elif waiting[0] is not self._borrower:
            self._borrower = waiting[0]
            self._hub.drain(self._inbox)
            if self._observer.lend_terminal():
                self._watch.debugged = True
                self._borrower.send({}, [0, 1])
            else:
                waiting.pop(0).send({})
                self._borrower = None
                self._lend_terminal()

    def _on_hello(self, peer: Peer) -> None:
        if self._observer.streams_output:
            peer.output.echo = functools.partial(self._echo, peer.name)

    def _echo(self, name: str, lines: str) -> None:
        self._observer.output(self._label, name, lines)

    async def _examine(self) -> None:
        """Find out where each process is, before we end it."""
        watch = self._watch
        alive = self.slot.leftovers()
        files = {pid: stack_file(self._folder, pid) for pid in alive}
        for peer in self.slot.host.inbox.peers[1:]:
            if peer.pid in files:  # A rank template that is still importing.
                files[peer.pid] = stack_file(self.slot.host.folder, peer.pid)
                watch.children[peer.pid] = Member(Witness("the ranks' import"), peer.pid)
        known = {member.pid for member in watch.members}
        for pid in alive:
            if pid not in known and processes.state(pid) != "Z" and not processes.is_janitor(pid):
                command = "" if os.path.exists(files[pid]) else f" ({processes.command_line(pid)[:60]})"
                watch.children[pid] = Member(Witness(f"process {pid}{command}"), pid)
        stuck = [member for member in watch.members if member.running and member.pid in files]
        for member in stuck:
            member.witness.frozen = processes.state(member.pid) == "T"
            if member.peer:
                member.peer.ask_for_state()
        asked = [
            m
            for m in stuck
            if m.peer and not m.witness.frozen and (m.witness.name != "main" or watch.children)
        ]
        for _ in range(20):
            await asyncio.sleep(0.025)
            self._catch_up()
            if all(member.answered for member in asked):
                break
        stacks = await signals.take_stacks({member.pid: files[member.pid] for member in stuck})
        for member in stuck:
            member.witness.stopped = True
            if not member.done or member.witness.phase == "exit":
                member.witness.stack = stacks[member.pid]

    async def _name_leaks(self) -> None:
        def living() -> list[int]:
            return [pid for pid in self.slot.leftovers() if not processes.is_janitor(pid)]

        if leaked := await signals.wait_until_gone(living, _LEAK_GRACE):
            names = {member.pid: member.witness.name for member in self._watch.members}
            shown = [f"{pid} ({names.get(pid) or _command(pid)})" for pid in leaked[:5]]
            who = "this test or an earlier one in the same processes " if self._tests_run else ""
            count = f"{len(leaked)} process{'es' if len(leaked) > 1 else ''}"
            self.warnings.append(f"{who}leaked {count}, now ended: {', '.join(shown)}")
        # A janitor still has the test's shared memory to remove.
        await signals.wait_until_gone(self.slot.leftovers, 0 if leaked else 2.0)

    def attempt(self, number: int) -> Attempt:
        members = self._watch.members
        for member in members:
            if member.witness.died:
                member.witness.crash_dump = signals.read_dump(stack_file(self._folder, member.pid))
        attempt = judge([member.witness for member in members], self._settings, self._timeout)
        ranks = []
        for position, member in enumerate(members):
            witness, output = member.witness, member.peer.output.take() if member.peer else ""
            if witness.launched or witness.name.startswith("rank") or output:
                end = output[-_OUTPUT_IN_REPORT:] if attempt.outcome == "failed" else ""
                log = self._keep(output, f"{number}-{position}-{witness.name}")
                ranks.append(RankReport(witness.name, witness.status, end, log, witness.devices))
            if member.peer and member.peer.gone and not witness.launched:
                self._hub.dismiss(self._inbox, member.peer)
        start, reason = self._watch.fell_back or (self._start, self._start_reason)
        return replace(attempt, ranks=tuple(ranks), start=start, start_reason=reason)

    def _keep(self, output: str, name: str) -> str | None:
        logs = self._observer.logs
        if not output or logs is None:
            return None
        digest = hashlib.blake2s(self._label.encode(errors="replace"), digest_size=5).hexdigest()
        path = (
            logs
            / f"{_safe(self._label.partition('::')[2] or self._label)[-100:]}-{digest}"
            / f"{_safe(name)}.log"
        )
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(output, encoding="utf-8")
        except OSError as error:
            raise CannotRun(f"cannot write {path}: {error.strerror}") from None
        return str(path.relative_to(logs.parent))


def _merge(listings: list[Message]) -> Message:
    """A test that only some ranks found is kept, and fails on the others."""
    tests = list(listings[0]["tests"])
    for listing in listings[1:]:
        known = {without_addresses(test["name"]) for test in tests}
        tests += [test for test in listing["tests"] if without_addresses(test["name"]) not in known]
    problems = [listing["problem"] for listing in listings if listing["problem"]]
    return {
        **listings[0],
        "tests": tests,
        "problem": min(problems, key=lambda each: each["outcome"] != "failed", default=None),
    }


def _name(test: PlannedTest) -> str:
    return test.node.partition("::")[2]


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.=-]+", "-", text)


def _command(pid: int) -> str:
    command = processes.command_line(pid)
    return "a fork of the test" if "disttest.worker" in command else command[:80]
