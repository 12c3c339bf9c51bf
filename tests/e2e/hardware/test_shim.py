"""The shim, preloaded over stand-ins for CUDA 12 and 13. test_real_gpu.py runs it over the real thing."""

import json
import os
import random
import shutil
import subprocess
import sys
import textwrap

import pytest

from disttest.runner.hardware.virtual.switch import built_shim
from support.standin_cuda import build_standin

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module", params=["12", "13"])
def holds(request, tmp_path_factory):
    """Runs assertions in a process with four virtual GPUs."""
    machine = build_standin(tmp_path_factory.mktemp("cuda"), request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp()))
        shim = {"LD_PRELOAD": str(built_shim()), "DISTTEST_VIRTUAL_GPUS": "4", "DISTTEST_REAL_GPUS": "0"}

    def run(code, **changes):
        program = "import ctypes, os\nfrom torch import native\n" + textwrap.dedent(code)
        inherited = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
        env = {**inherited, **machine, **shim, **changes}
        command, folder = [sys.executable, "-S", "-c", program], tmp_path_factory.mktemp("run")
        done = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


SEVERAL = {"STANDIN_GPUS": "8", "DISTTEST_REAL_GPUS": "5,2"}
GPUS = """
    found = [native.gpu_by_runtime(d) for d in range(native.count())]
    for call in ("runtime", "driver", "resource", "green_context", "kernel", "advice", "prefetch"):
        gpu_of = getattr(native, f"gpu_by_{call}")
        assert [gpu_of(d) for d in range(native.count_by_name() + 1)] == [*found, -1], call
    assert native.gpu_by_advice(-1) == native.gpu_by_prefetch(-1) == -2  # The host.
    print(*found)
"""


@pytest.mark.parametrize(
    ("mask", "gpus"),
    [
        (None, "5 2 5 2"),
        ("3,2,1", "2 5 2"),
        ("1,3", "2 2"),
        ("2,4,0", "5"),
        ("0, 1,1", "5 2"),
        ("-1", ""),
        ("", ""),
    ],
)
def test_masks_choose_among_virtual_gpus_that_spread_over_the_real_ones(holds, mask, gpus):
    assert holds(GPUS, **SEVERAL, **({} if mask is None else {"CUDA_VISIBLE_DEVICES": mask})) == gpus


def test_a_mask_counts_until_the_first_use_and_counting_by_nvml_is_none(holds):
    holds(
        """
        nvml, number = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_long()
        assert (nvml.nvmlDeviceGetCount_v2(ctypes.byref(number)), number.value) == (0, 4)
        assert (nvml.nvmlDeviceGetHandleByIndex_v2(3, ctypes.byref(number)), number.value) == (0, 2)
        os.environ["CUDA_VISIBLE_DEVICES"] = "3"
        assert (native.count(), native.gpu_by_runtime(0)) == (1, 2)
        os.environ["CUDA_VISIBLE_DEVICES"] = "0,1"
        assert native.count() == 1
        """,
        **SEVERAL,
    )


def test_nvidias_libraries_see_real_gpus_and_a_host_for_each_process(holds):
    holds(
        """
        nccl = ctypes.CDLL("libnccl.so.2")
        nccl.host.restype = ctypes.c_char_p
        assert (nccl.count(), nccl.count_by_name(), native.count()) == (1, 1, 4)
        parents = nccl.host()
        if os.fork() == 0:
            os._exit(nccl.host() == parents)
        assert parents and os.wait()[1] == 0
        """
    )


def test_a_library_is_nvidias_only_by_its_whole_name(holds):
    theirs = ["libcublas.so.13", "libcudnn_graph.so.9", "libcudnn-d0da41ae.so.8", "libnvidia-nvvm.so.580.1"]
    others = ["libcustom_ops.so", "libcuda_ops.so", "libcuda-ops.so", "libnvfuser.so", "libnccl_utils.so.1"]
    counts = holds(
        f"""
        import shutil

        for name in {theirs + others}:
            library = ctypes.CDLL(shutil.copy(os.environ["LD_LIBRARY_PATH"] + "/libclient.so", "./" + name))
            library.mask.restype = ctypes.c_char_p
            print(library.count_by_name(), library.mask().decode())
        """,
        CUDA_VISIBLE_DEVICES="3,1",
    )
    assert counts.splitlines() == ["1 0"] * len(theirs) + ["2 3,1"] * len(others)


def test_each_thread_has_a_current_device_and_each_device_a_context_of_its_own(holds):
    holds(
        """
        from concurrent.futures import ThreadPoolExecutor

        assert native.choose(2) == 0 and native.choose(4) == 101 and native.allocate(8)
        assert (native.current(), ThreadPoolExecutor().submit(native.current).result()) == (2, 0)
        assert [native.has_context(d) for d in range(4)] == [0, 0, 1, 0]
        """
    )
    holds("native.synchronize(), native.choose(1)\nassert [*map(native.has_context, range(3))] == [1, 1, 0]")


@pytest.mark.parametrize("machine", [{}, SEVERAL])
def test_a_pointer_is_on_the_device_that_allocated_it(holds, machine):
    holds(
        """
        blocks = [native.choose(d) or native.allocate(100) for d in range(4)]
        assert [native.device_of(block + 99) for block in blocks] == [0, 1, 2, 3]
        assert native.device_of(native.segment(100, 2) + 50) == 2 and not native.segment(100, 4)
        native.release(blocks[1])
        assert native.device_of(blocks[1]) == native.current() == 3
        """,
        **machine,
    )


def test_the_next_function_is_the_next_for_the_caller_and_not_for_the_shim(holds):
    # It is in a library that only the client has loaded.
    assert holds("print(native.finds_next(b'cudaDeviceSynchronize'))") == "1"


WAYS = ["plain", "config", "scalable", "nonblocking", "group", "nonblocking group"]


def joined(holds, plans):
    return json.loads(holds(f"import json, ranks\nprint(json.dumps(ranks.in_processes({plans!r})))"))


def duplicate(rank, gpu, device):
    return (
        f"Duplicate GPU detected: rank {rank} and another rank are both on virtual GPU {gpu} (cuda:{device})"
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_rank_fails_just_where_its_communicator_has_another_on_its_device(holds, seed):
    rng = random.Random(seed)
    masks = [rng.sample(range(4), rng.randint(2, 4)) for _ in range(4)]
    nodes = rng.sample(["a", "a", "a", "b" if seed else "a"], 4)
    joins, expected = [[] for _ in masks], [[] for _ in masks]
    for name in range(40):
        members = rng.sample(range(4), rng.randint(1, 4))
        places = [(nodes[process], rng.choice(masks[process])) for process in members]
        for rank, (process, (node, gpu)) in enumerate(zip(members, places, strict=True)):
            device, is_shared = masks[process].index(gpu), places.count((node, gpu)) > 1
            joins[process].append((str(name), rank, len(members), device, rng.choice(WAYS)))
            expected[process].append(duplicate(rank, gpu, device) if is_shared else "ok")
    variables = [
        {"CUDA_VISIBLE_DEVICES": ",".join(map(str, mask)), "NCCL_HOSTID": node}
        for mask, node in zip(masks, nodes, strict=True)
    ]
    assert joined(holds, list(zip(variables, joins, strict=True))) == expected
    assert {said == "ok" for process in expected for said in process} == {True, False}


def test_a_refusal_leaves_nothing_behind(holds):
    holds(
        """
        from ranks import Id, byref, c_int, c_void_p, join, nccl, state, text

        def begin(name, size=2, rank=0):
            made = c_void_p()
            return nccl.ncclCommInitRankConfig(byref(made), size, Id(name), rank, byref(c_int(0))), made

        files = os.listdir("/proc/self/fd")
        assert nccl.ncclGroupStart() == nccl.ncclGroupSimulateEnd(None) == 0
        both = [begin(b"twice", rank=rank)[1] for rank in range(2)]
        assert [*map(state, both)] == [5, 5]
        assert (text(5)[:9], text(5)) == ("Duplicate", "NCCL's own words")
        nccl.ncclCommAbort(both[0]), nccl.ncclCommDestroy(both[1])
        nccl.ncclCommAbort(begin(b"abandoned")[1])
        assert begin(b"wrong", rank=2)[0] == 4
        assert [join(name, 0, 1, 0) for name in ("wrong", "abandoned", "twice")] == ["ok"] * 3
        assert os.listdir("/proc/self/fd") == files
        """
    )


def test_a_rank_that_cannot_claim_its_device_fails(holds):
    said = holds(
        """
        import resource
        from ranks import Id, byref, c_void_p, nccl, text

        native.choose(1), resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        print(text(nccl.ncclCommInitRank(byref(c_void_p()), 1, Id(b"x"), 0)))
        """
    )
    assert said == "rank 0 cannot claim virtual GPU 1: Too many open files"


def test_a_device_that_a_library_chose_by_a_runtime_of_its_own_counts(holds):
    holds(
        """
        from ranks import Id, byref, c_int, c_void_p, nccl, state

        both = [c_void_p(), c_void_p()]
        for rank, made in enumerate(both):
            nccl.choose(rank)
            nccl.ncclCommInitRankConfig(byref(made), 2, Id(b"x"), rank, byref(c_int(0)))
        assert [*map(state, both)] == [0, 0]
        """,
        **SEVERAL,
    )


def test_an_nccl_that_is_called_past_the_shim_gets_a_host_for_each_device(holds):
    def host(device, **variables):
        return holds(f"from ranks import nccl\nnative.choose({device})\nprint(nccl.host())", **variables)

    assert host(1) == host(0, CUDA_VISIBLE_DEVICES="1")
    assert len({host(0), host(1), host(1, NCCL_HOSTID="node-1")}) == 3
    after_a_join = "import ranks\nranks.join('x', 0, 1, 1)\nprint(ranks.nccl.host())"
    assert holds(after_a_join) != holds(after_a_join)


def test_one_process_can_join_only_devices_that_are_on_different_real_gpus(holds):
    holds(
        """
        from ranks import nccl, text

        def join_all(*devices):
            made = (ctypes.c_long * len(devices))()
            code = nccl.ncclCommInitAll(made, len(devices), (ctypes.c_int * len(devices))(*devices))
            return text(code) if code else list(made)

        assert (join_all(3), join_all(3, 2)) == ([1], [1, 0])
        assert join_all(0, 1, 2).startswith("cuda:0 and cuda:2 are virtual GPUs on one real GPU")
        assert "nn.DataParallel" in text(nccl.ncclCommInitAll((ctypes.c_long * 4)(), 4, None))
        """,
        **SEVERAL,
    )


def test_an_nccl_that_a_wheel_has_renamed_is_found(holds):
    holds("""
        shim = ctypes.CDLL(None)
        shim.ncclGetErrorString.restype = ctypes.c_char_p
        assert b"virtual GPUs" in shim.ncclGetErrorString(shim.ncclGroupStart())
        with open(os.environ["LD_LIBRARY_PATH"] + "/libnccl.so.2", "rb") as usual:
            with open("libnccl-a.so", "wb") as renamed:
                renamed.write(usual.read().replace(b"libnccl.so.2", b"libnccl-a.so"))
        ctypes.CDLL("./libnccl-a.so")
        assert shim.ncclGroupStart() == shim.ncclGroupEnd() == 0
    """)
