"""The variables of the ranks that we launch: torchrun's, or under `--dist=each` xdist's."""

import os
import signal
from collections.abc import Mapping
from dataclasses import replace

from disttest.runner.protocol.names import WORKER_VARIABLE
from disttest.runner.system.inheritance import Inherited

PORT = "MASTER_PORT"
NODE = "GROUP_RANK"
_RANKS = ("RANK", "LOCAL_RANK", "ROLE_RANK")
_PER_RANK = (*_RANKS, PORT, "TORCHELASTIC_RUN_ID", "TORCHELASTIC_ERROR_FILE")
_OWN_STORE = "TORCHELASTIC_USE_AGENT_STORE"


def shared(world_size: int, nodes: int, suite_env: Mapping[str, str | None]) -> dict[str, str]:
    """The variables that all ranks share. The manifest's `env` wins, but for the numbers of ranks."""
    tuning = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1", "GLOO_SOCKET_IFNAME": "lo"}
    if world_size > 1:
        tuning["OMP_NUM_THREADS"] = "1"
    defaults = {
        **{name: value for name, value in tuning.items() if name not in os.environ},
        NODE: "0",
        "GROUP_WORLD_SIZE": "1",
        "ROLE_NAME": "default",
        "MASTER_ADDR": "127.0.0.1",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
        _OWN_STORE: "True",
        "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
    }
    kept = {name: value for name, value in defaults.items() if name not in suite_env}
    return {**kept, **_counts(world_size, nodes)}


def _counts(ranks: int, nodes: int) -> dict[str, str]:
    counts = {"WORLD_SIZE": ranks, "ROLE_WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks // nodes}
    counts |= {"GROUP_WORLD_SIZE": nodes} if nodes > 1 else {}
    return {name: str(count) for name, count in counts.items()}


def own(rank: int, world_size: int, nodes: int, slot_folder: str) -> dict[str, str]:
    node, local_rank = divmod(rank, world_size // nodes)
    return {
        **dict.fromkeys(_RANKS, str(rank)),
        **({NODE: str(node), "LOCAL_RANK": str(local_rank)} if nodes > 1 else {}),
        "TORCHELASTIC_RUN_ID": "-".join(slot_folder.split("/")[-2:]),
        "TORCHELASTIC_ERROR_FILE": f"{slot_folder}/error-{rank}.json",
    }


def inherited(ours: Inherited) -> Inherited:
    """What a rank inherits. torchrun handles these signals, so its workers never find them ignored."""
    handled = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
    return replace(ours, ignored_signals=tuple(each for each in ours.ignored_signals if each not in handled))


def uses_our_store(suite_env: Mapping[str, str | None]) -> bool:
    """Whether the ranks meet at our store. Otherwise rank 0 hosts one, and needs a free port."""
    return suite_env.get(_OWN_STORE, "True") == "True"


def of_worker(number: int, count: int, run: str) -> dict[str, str]:
    """The variables that pytest-xdist gives a worker."""
    return {
        WORKER_VARIABLE: f"gw{number}",
        f"{WORKER_VARIABLE}_COUNT": str(count),
        "PYTEST_XDIST_TESTRUNUID": run,
    }


def overwritten(suite_env: Mapping[str, str | None], world_size: int, nodes: int) -> list[str]:
    """The variables of a manifest that cannot hold for launched ranks."""
    differing = [name for name, count in _counts(world_size, nodes).items() if suite_env.get(name) != count]
    ours = {*_PER_RANK, *([NODE] if nodes > 1 else ()), *differing}
    return [name for name in suite_env if name in ours and (name != PORT or uses_our_store(suite_env))]
