"""`--cov`: each process measures by itself, into the run's temporary folder, and one session reports it all.

Left to pytest-cov, the sessions of a run would erase and combine each other's data.
"""

import argparse
import json
import os
from typing import Any

_VARIABLE = "DISTTEST_COVERAGE"
_running: list[Any] = []


def take_over(options: argparse.Namespace, folder: str) -> bool:
    """Measure in place of pytest-cov, here and in all ranks. False where `--cov` was not given."""
    sources = getattr(options, "cov_source", None)
    if not sources or getattr(options, "no_cov", False):
        return False
    options.cov_source = []
    config = options.cov_config
    settings = {
        "source": None if True in sources else [_absolute(each) for each in sources],
        "branch": options.cov_branch,
        "config_file": os.path.abspath(config) if os.path.exists(config) else config,
        "data_file": f"{folder}/.coverage",
    }
    os.environ[_VARIABLE] = json.dumps(settings)
    start()
    return True


def _absolute(source: str) -> str:
    return os.path.abspath(source) if os.path.isdir(source) else source


def start() -> None:
    if not _running and (settings := os.environ.get(_VARIABLE)):
        from coverage import Coverage

        measuring = Coverage(**json.loads(settings), data_suffix=True, auto_data=True)
        # A process may well run none of the measured code.
        measuring.set_option(
            "run:disable_warnings", ["no-data-collected", "module-not-imported", "module-not-measured"]
        )
        measuring.start()
        _running.append(measuring)


def gather(options: argparse.Namespace, folder: str) -> None:
    """Put all data where pytest-cov will find it, so that this session reports it as its own."""
    from coverage import Coverage

    gathered = Coverage(config_file=options.cov_config, branch=options.cov_branch)
    gathered.set_option("run:parallel", False)
    if options.cov_append:
        gathered.load()
    else:
        gathered.erase()
    gathered.combine([folder])
    gathered.save()
    options.cov_append = True
