"""A small imitation of a PyTorch checkout, with the shapes that its scripts have had since 2.6."""

DISCOVERY = """
    from pathlib import Path

    TOP = Path(__file__).parents[2] / "test"
    print("chatter")
    FOUND = (each.relative_to(TOP).with_suffix("").as_posix() for each in TOP.rglob("test_*.py"))
    TESTS = sorted(name for name in FOUND if "/bin/" not in name) + ["distributed/timer_example"]
"""
RUN_TEST = """
import argparse, contextlib, os, sys
import torch
import torch.distributed as dist
from torch.testing._internal.common_utils import TEST_WITH_ROCM, isRocmArchAnyOf
from tools.testing.discover_tests import TESTS

sys.path.remove("somewhere")
TRIES = int(os.getenv("NO_SUCH_VARIABLE", "2"))
PREFIX = "distributed"
SHARDED = [name for name in TESTS if name.startswith("distributed/sharded")]
WINDOWS_BLOCKLIST = ["distributed/test_plain"] + SHARDED
ROCM_BLOCKLIST = [
    "test_other",
    "distributed/test_each",  # It hangs.
    "distributed/sharded/test_a",
]
if TEST_WITH_ROCM and isRocmArchAnyOf(("gfx1100",)):
    ROCM_BLOCKLIST.append("test_slow")
RUN_PARALLEL_BLOCKLIST = ["test_other"] + SHARDED
CI_SERIAL_LIST = ["distributed/timer_example"]
DISTRIBUTED_TESTS = [name for name in TESTS if name.startswith(PREFIX)]
DISTRIBUTED_TESTS_CONFIG = {}
if dist.is_available():
    count = torch.cuda.device_count()
    if dist.is_nccl_available() and count:
        DISTRIBUTED_TESTS_CONFIG["nccl"] = {"WORLD_SIZE": f"{count}"}
    if not TEST_WITH_ROCM:
        DISTRIBUTED_TESTS_CONFIG["gloo"] = {"WORLD_SIZE": str(count or 3), "OF_GLOO": "yes"}
    del count

class Choices(list): ...

@contextlib.contextmanager
def with_path(folder: Folder | None):
    os.environ["PYTHONPATH"] = folder
    yield

def get_executable_command(options):
    return ["coverage"] if options.coverage else [sys.executable, "-bb"]

def run_test(module, options, extra=()): ...

def run_test_with_subprocess(module, options):
    return run_test(module, options, ["--subprocess"])

def test_distributed(module, options):
    for backend, variables in DISTRIBUTED_TESTS_CONFIG.items():
        os.environ["BACKEND"] = backend
        os.environ.update(variables)

CUSTOM_HANDLERS = {
    "distributed/test_each": run_test_with_subprocess,
    "distributed/test_spawn": test_distributed,
    "test_other": with_path,
}

def parse_args():
    parser = argparse.ArgumentParser()
    parser.add_argument("--distributed-tests", "--distributed-tests", action="store_true")
    parser.add_argument("-c", "--coverage", action="store_true", default=TRIES > 2)
    parser.add_argument("-i", "--include", choices=Choices(TESTS), default=unknown())
    parser.add_argument("--no-checks", action="store_false")

def main():
    options = parse_args()
    if not options.no_checks:
        os.environ["CHECKS"] = "1"
    elif options.distributed_tests:
        print("starting")
        os.environ["FROM_MAIN"] = "1"

if __name__ == "__main__":
    main()
"""
FILES = (
    "distributed/sharded/test_a.py",
    "distributed/sharded/test_a_more.py",
    "distributed/test_each.py",
    "distributed/test_plain.py",
    "distributed/test_spawn.py",
    "distributed/timer_example.py",
)


def write_checkout(project, *changes):
    """Each change is a pair of texts for `run_test.py`: the old and the new. Returns that file."""
    text = RUN_TEST
    for old, new in changes:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    project.write("tools/testing/discover_tests.py", DISCOVERY)
    for name in (*FILES, "distributed/bin/test_script.py", "distributed/unused_test.py", "test_other.py"):
        project.write(f"test/{name}", "def test_it(): pass\n")
    return project.write("test/run_test.py", text)
