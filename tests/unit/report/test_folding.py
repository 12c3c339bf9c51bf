"""The terminal folds the frames of libraries and drops echoes, but never the only cause."""

import pytest

from disttest.report.folding import folded, without_echoes

TORCH = "/env/lib/python3.12/site-packages/torch"
CRASH = "rank 0 was killed by SIGKILL"
EXITED = "torch.multiprocessing.spawn.ProcessExitedException: process 0 terminated with"


def traceback_of(*places, error="ValueError: odd"):
    frames = "".join(f'  File "{file}", line 1, in {name}\n    {name}_source\n' for file, name in places)
    return f"Traceback (most recent call last):\n{frames}{error}"


def parent_with(error):
    return (
        "\n\nthe test's process failed:\ndef test_x():\n>       start()\n\ntest_x.py:2: \n_ _ _ _ \n\n"
        f"self = <Ranks>\n\n    def join(self):\n        docstring\n>       raise error\nE       {error}\n\n"
        f"{TORCH}/spawn.py:9: Error"
    )


OWN = traceback_of(("/project/ops.py", "work"))
RANK = f"rank 0 failed:\n{OWN}"


@pytest.mark.parametrize(
    ("file", "function", "is_folded"),
    [
        (f"{TORCH}/nn/module.py", "call", True),
        ("/usr/lib/python3.12/contextlib.py", "inner", True),
        ("{checkout}/torch/nn/module.py", "call", True),
        ("{checkout}/test/distributed/helpers.py", "call", False),
        ("/project/horovod/torch/ops.py", "call", False),
        (f"{TORCH}/testing/_internal/distributed/rpc/rpc_test.py", "helper", False),
        (f"{TORCH}/testing/_internal/distributed/cases.py", "test_send", False),
    ],
)
def test_only_a_library_is_folded_and_the_frame_that_raised_stays(file, function, is_folded, tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/torch_version.py").touch()
    places = (file.format(checkout=tmp_path), function), (f"{TORCH}/c10d.py", "raises")
    text = folded(f"rank 0 failed:\n{traceback_of(*places)}")
    assert (f"{function}_source" not in text) == ("[1 frame of " in text) == is_folded
    assert text.endswith("raises_source\nValueError: odd")


@pytest.mark.parametrize(
    ("rank", "error", "is_echo"),
    [
        (RANK, "torch.multiprocessing.spawn.ProcessRaisedException: ", True),
        (RANK, "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", True),
        (RANK, "subprocess.CalledProcessError: Command '['torchrun', 'x.py']' returned", False),
        (CRASH, f"{EXITED} signal SIGKILL", True),
        ("rank 0 exited with code 7", f"{EXITED} exit code 7", True),
        (CRASH, f"{EXITED} exit code 7", False),
        (f"{CRASH}\n\n{RANK}", f"{EXITED} signal SIGKILL", False),
        (CRASH, "torch.multiprocessing.spawn.ProcessRaisedException: the only cause", False),
        (RANK, "subprocess.CalledProcessError: Command '['make']' returned", False),
        (RANK, "AssertionError: Regex pattern did not match: ValueError: odd", False),
    ],
)
def test_the_error_of_the_tests_process_goes_only_if_it_adds_nothing(rank, error, is_echo):
    text = folded(f"{rank}{parent_with(error)}\n\nRanks: rank 1 stopped.")
    if is_echo:
        assert text == f"{rank}\n\nRanks: rank 1 stopped."
    else:
        assert error in text and ">       start()" in text and "docstring" not in text


def test_launched_ranks_that_differ_only_in_arguments_and_addresses_are_shown_once():
    def failure(rank, value):
        source = f"rank = {rank}\n\n    def test_x(rank):\n>       assert not model"
        return f"rank {rank} failed:\n{source}\nE       assert not <{value} at 0x7f{rank}>\n\nx.py:2: Error"

    ranks, end = [failure(0, "Net"), failure(1, "Other"), failure(2, "Net")], "Ranks: rank 3 passed."
    assert folded("\n\n".join([*ranks, end])) == f"{ranks[0]}\nSo did rank 2.\n\n{ranks[1]}\n\n{end}"


def test_a_failure_of_no_rank_stays_as_it_is():
    details = parent_with("ValueError").partition(":\n")[2]
    assert folded(details) == details


def test_output_keeps_what_the_details_lack():
    other = traceback_of(("/project/loader.py", "thread"))
    logged = "\n".join(f"E0101 10:41:06.292000 117 torch/harness.py:1068] {line}" for line in OWN.split("\n"))
    output = f"step 1\n{other}\nProcess SpawnProcess-1:\n{OWN}\n{logged}\nlast words"
    assert without_echoes(output, RANK) == f"step 1\n{other}\nlast words"
