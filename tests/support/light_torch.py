"""A stand-in for torch, for tests with many runs in which only disttest itself would import it."""

import pytest

SOURCE = """
    import sys, types

    __version__, version, initial_seed = "2.13.0", None, int
    distributed = sys.modules["torch.distributed"] = types.ModuleType("torch.distributed")
    distributed.is_available, set_num_threads = bool, int

    def TCPStore(host, port, **options):
        return types.SimpleNamespace(port=port, num_keys=int)

    distributed.TCPStore = TCPStore

    def ones(*size, device=None):
        return types.SimpleNamespace(add=lambda other: types.SimpleNamespace(sum=int))
"""


def light_torch(project):
    """The environment in which `import torch` finds it."""
    return {"PYTHONPATH": str(project.write("site/torch.py", SOURCE).parent)}


with_light_torch = pytest.mark.usefixtures("light_torch_on_the_path")
"""A mark that gives it to every process of a test that sets no `PYTHONPATH` of its own."""

LAUNCHER = """
    import os, signal, sys, time
    from torch.distributed.elastic.multiprocessing.subprocess_handler import start

    def main():
        words = sys.argv[1:]
        options = [words.pop(0) for _ in list(words) if words[0].startswith(("--", "-m"))]
        count = 2 if "--nproc-per-node=2" in options else 1
        if count > 1:
            os.environ.setdefault("OMP_NUM_THREADS", "1")
        python = [] if "--no-python" in options else [sys.executable, "-u", *{"-m"} & {*options}]
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        workers = []
        try:
            for rank in map(str, range(count)):
                workers.append(start([*python, *words], {**os.environ, "RANK": rank, "LOCAL_RANK": rank}))
            while not any(codes := [each.poll() for each in workers]) and None in codes:
                time.sleep(0.01)
        finally:
            for each in workers:
                if each.poll() is None:
                    os.killpg(each.pid, signal.SIGTERM)
                    each.wait()
        for code in filter(None, codes):
            sys.exit(f"  exitcode  : {code} ")

    if __name__ == "__main__":
        main()
"""
STARTER = """
    import subprocess

    def start(words, env):
        return subprocess.Popen(words, env=env, start_new_session=True)
"""


def light_torchrun(project):
    """The same, with a `torch.distributed.run` that starts and ends its workers as the real one does."""
    threads = """
    import os
    del sys.modules["torch.distributed"], distributed
    from torch import distributed
    _threads = [int(os.environ.get("OMP_NUM_THREADS", 8))]
    set_num_threads, get_num_threads = _threads.append, lambda: _threads[-1]
    """
    package = project.write("site/torch/__init__.py", SOURCE + threads).parent
    project.write("site/torch/distributed/__init__.py", "is_available = bool")
    project.write("site/torch/distributed/run.py", LAUNCHER)
    project.write("site/torch/distributed/elastic/multiprocessing/subprocess_handler.py", STARTER)
    return {"PYTHONPATH": str(package.parent)}
