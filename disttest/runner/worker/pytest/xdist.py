"""Standing in for pytest-xdist, with its controller's hooks and its fixtures.

This module is the plugin with the fixtures, for launched ranks and for projects that lack xdist.
"""

import marshal
import os
import sys
from types import SimpleNamespace
from typing import Any

import pytest

from disttest.runner.protocol.names import RUN_VARIABLE, WORKER_VARIABLE
from disttest.runner.protocol.requests import ConfigureWorker, WorkerDown
from disttest.runner.worker import coverage
from disttest.runner.worker.agent import agent
from disttest.runner.worker.compat.pytest import base_of_temporary_folders


def pack(data: dict[str, Any]) -> str:
    """Encode the data with marshal, which takes the same types as xdist's channel."""
    return marshal.dumps(data).hex()


def unpack(packed: str) -> dict[str, Any]:
    return dict(marshal.loads(bytes.fromhex(packed)))


def without_group(node: pytest.Item | pytest.Collector, name: str) -> str:
    """A test's name without the `@group` that some versions of xdist add under `--dist loadgroup`."""
    has_group = name.rfind("@") > name.rfind("]") and node.get_closest_marker("xdist_group")
    return name.rpartition("@")[0] if has_group else name


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._nodes: dict[str, SimpleNamespace] = {}
        self._started = 0

    def configure(self, order: ConfigureWorker) -> str:
        """Call xdist's hooks for a new worker. Returns its `workerinput` and its folder for `tmp_path`."""
        config, spec = self._config, SimpleNamespace(id=order.name, popen=True, chdir=None)
        if not self._started:
            config.option.dist = "load"
            self._call("pytest_xdist_setupnodes", config=config, specs=[spec] * order.count)
        self._started += 1
        given = {"workerid": order.name, "workercount": order.count, "mainargv": sys.argv}
        given["testrunuid"] = getattr(config.option, "testrunuid", None) or os.environ[RUN_VARIABLE]
        gateway = SimpleNamespace(id=order.name, spec=spec)
        info = {**vars(gateway), "version_info": sys.version_info[:], "executable": sys.executable}
        node = SimpleNamespace(config=config, workerinput=given, workerinfo=info, gateway=gateway)
        self._nodes[order.name] = node
        self._call("pytest_configure_node", node=node)
        self._call("pytest_testnodeready", node=node)
        base = base_of_temporary_folders(config)
        return pack({"workerinput": node.workerinput, "basetemp": base and f"{base}/popen-{self._started}"})

    def note_end(self, order: WorkerDown) -> None:
        if node := self._nodes.get(order.name):
            if order.packed:
                node.workeroutput = unpack(order.packed)
            error = None if order.packed else "Not properly terminated"
            self._call("pytest_testnodedown", node=node, error=error)

    def _call(self, name: str, **arguments: Any) -> None:
        """Call a hook of xdist if any plugin has it, but not in pytest-cov, whose data we carry ourselves."""
        plugins = self._config.pluginmanager
        if hasattr(plugins.hook, name):
            plugins.subset_hook_caller(name, {plugins.get_plugin(coverage.PLUGIN)} - {None})(**arguments)


@pytest.fixture(scope="session")
def worker_id() -> str:
    if agent.process.is_rank:
        return f"gw{agent.process.rank}"
    return os.environ.get(WORKER_VARIABLE, "master")


@pytest.fixture(scope="session")
def testrun_uid() -> str:
    return os.environ[RUN_VARIABLE]
