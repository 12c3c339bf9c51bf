"""The workers of pools start warm, although the pool does not know their module when it starts them."""

import pytest

from support.light_torch import light_torch
from support.runs import Finished

TESTS = """
    import concurrent.futures, multiprocessing, os, shutil, tempfile
    import pytest

    IMPORTED_IN = os.getpid()
    CACHE = os.path.join(tempfile.gettempdir(), "cache")
    METHODS = pytest.mark.parametrize("method", ["spawn", "forkserver"])

    def try_a_compiler():
        folder = tempfile.mkdtemp()
        open(os.path.join(folder, "probe.c"), "w+").close()
        shutil.rmtree(folder)

    try_a_compiler()

    def is_warm(_=None):
        return os.getpid() != IMPORTED_IN

    def variable():
        return os.environ.get("SET_LATE")

    def pid():
        return os.getpid()

    @METHODS
    def test_pool(method):
        pool = multiprocessing.get_context(method).Pool(3)
        results = pool.map_async(is_warm, range(6))
        pool.close()
        pool.join()
        assert results.get() == [True] * 6

    @METHODS
    def test_executor(method):
        with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            assert all(pool.map(is_warm, range(4)))

    def test_workers_keep_the_environment_of_their_start():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            os.environ["SET_LATE"] = "1"
            assert pool.apply(variable) is None

    def test_workers_keep_a_pid_that_the_test_has_seen():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            (seen,) = [each.pid for each in multiprocessing.active_children()]
            assert pool.apply(pid) == seen
"""
KEEPS_A_NAME = """
    import multiprocessing, tempfile

    PLACES = {"scratch": tempfile.TemporaryDirectory().name + "/out"}

    def place():
        return PLACES["scratch"]

    def test_each_worker_has_its_own_folder():
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            assert pool.apply(place) != pool.apply(place)
"""
SLOW_TO_IMPORT = """
    import concurrent.futures, multiprocessing, time

    time.sleep(0.5)

    def double(number):
        return 2 * number

    def slowly():
        time.sleep(0.1)
        yield from range(3)

    def test_pool_has_all_its_workers_as_it_takes_tasks():
        def give(pool):
            result = pool.map_async(double, slowly())
            return len(multiprocessing.active_children()), result.get()

        with multiprocessing.get_context("spawn").Pool(2) as pool:
            with concurrent.futures.ThreadPoolExecutor(2) as threads:
                assert list(threads.map(give, [pool, pool])) == [(2, [0, 2, 4])] * 2
"""


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write("test_pools.py", TESTS)
    module_project.write("test_name.py", KEEPS_A_NAME)
    module_project.write("test_slow.py", SLOW_TO_IMPORT)
    return Finished(module_project, ".", "--no-confirm", env=light_torch(module_project))


def test_workers_are_warm_and_act_as_spawned_ones(run):
    assert list(run.outcomes().values()) == ["passed"] * 8
    assert run["test_pool[forkserver]"].attempts[0].start == "module"


def test_an_import_that_keeps_the_name_of_a_temporary_folder_is_repeated(run):
    assert "the system's entropy" in run["test_each_worker_has_its_own_folder"].attempts[0].start_reason
