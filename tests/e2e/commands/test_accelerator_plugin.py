"""The manual's plugin, installed as a package is, with a stand-in for a port of torch to its device."""

import pytest

from support.documented import shown_file
from support.light_torch import light_torch

TORCH_NPU = """
    import os, types, torch

    def device_count():
        return len(os.environ.get("NPU_VISIBLE_DEVICES", "0,1").split(","))

    def get_device_properties(index):
        return types.SimpleNamespace(name="Summit 9", total_memory=32 * 2**30, soc="s910")

    torch.npu = types.SimpleNamespace(device_count=device_count, get_device_properties=get_device_properties)
    torch.distributed.is_backend_available = {"gloo", "hccl"}.__contains__
"""


def install(project, target="npu_disttest:Npu"):
    project.write("site/npu_disttest-1.0.dist-info/METADATA", "Name: npu-disttest\nVersion: 1.0\n")
    project.write(
        "site/npu_disttest-1.0.dist-info/entry_points.txt", f"[disttest.accelerators]\nnpu = {target}\n"
    )
    project.write("site/torch_npu.py", TORCH_NPU)
    project.write("site/npu_disttest.py", shown_file("suites.md", "npu_disttest.py"))
    return light_torch(project)


def test_a_plugin_goes_through_detection_masks_skiplists_and_parity(project):
    env = {**install(project), "NPU_VISIBLE_DEVICES": "4,6"}
    facts = project.json("detect", "--expect", "platform=npu", env=env)
    assert (facts["gpus"], facts["gpu_name"], facts["gpu_memory_gb"]) == (2, "Summit 9", 32)
    assert (facts["arch"], facts["bf16"], facts["backends"]) == ("s910", True, ["gloo", "hccl"])

    project.write("suites/s.yaml", "{root: .., tests: [test_x.py], overrides: [{tests: ['*one'], gpus: 1}]}")
    project.write(
        "skiplists/npu.yaml",
        "{when: {platform: npu}, entries: [{reason: No kernel yet, tests: ['test_x.py::test_listed']}]}",
    )
    project.write(
        "test_x.py",
        """
        import os, pytest

        def test_one():
            assert os.environ["NPU_VISIBLE_DEVICES"] == "4"

        @pytest.mark.disttest(world_size=4, backend="hccl")
        def test_four_ranks(): pass

        def test_listed(): pass
        """,
    )
    project.disttest("run", "--suite", "s", "--junit", "npu.xml", env=env)
    tests = project.json("report", "npu.xml", env=env)["tests"]
    assert {test["id"].removeprefix("test_x.py::"): (test["outcome"], test["reason"]) for test in tests} == {
        "test_one": ("passed", ""),
        "test_four_ranks": ("skipped", "needs 4 GPUs for hccl, one a rank; found 2"),
        "test_listed": ("skipped", "No kernel yet"),
    }

    # A report of another runner says nothing of its machine, so only its label can apply the skiplist.
    case = '<testcase classname="test_x" file="test_x.py" name="{}"/>'.format
    project.write("ours.xml", f"<testsuite>{case('test_one')}</testsuite>")
    project.write("theirs.xml", f"<testsuite>{case('test_one')}{case('test_listed')}</testsuite>")
    assert "No kernel yet" in project.disttest("parity", "npu=ours.xml", "cuda=theirs.xml", env=env).stdout
    assert (
        "No kernel yet" not in project.disttest("parity", "xpu=ours.xml", "cuda=theirs.xml", env=env).stdout
    )

    assert '"npu"' in project.disttest("check", "--schema", "machine", env=env).stdout
    assert "unknown platform 'npu'" in project.disttest("list", "--suite", "s", code=2).stderr


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("npu_distest:Npu", "No module named 'npu_distest'"),
        ("builtins:dict", "not a subclass of Accelerator"),
    ],
)
def test_a_broken_plugin_is_named(project, target, cause):
    error = project.disttest("detect", env=install(project, target), code=3).stderr
    assert f"the accelerator plugin npu ({target})" in error and cause in error
