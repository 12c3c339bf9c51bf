"""The planner, on the shipped machine files."""

from dataclasses import replace
from itertools import permutations

import pytest

from disttest.core.errors import InputError
from disttest.core.plan import CollectedTest
from disttest.core.result import Attempt
from disttest.core.skiplists import load_skiplist
from disttest.runner.plan.decisions import decide
from support.planning_cases import collect, machine, plan

PER_GPU = "world_size: {per_gpu: true, min: 2, max: 4, cpu: 3}"
MANY = "world_size: {per_gpu: true, min: 4, cpu: 3}"
BROKEN = Attempt("failed", message="ImportError: no apex")


@pytest.mark.parametrize(
    ("manifest", "on", "world_size", "gpus", "reason"),
    [
        ("launch: self", "h100x8", None, None, ""),
        ("launch: ranks", "cpu", 2, None, ""),
        (PER_GPU, "cpu", 3, None, ""),
        (PER_GPU, "mi210x2", 2, None, ""),
        (PER_GPU, "h100x8", 4, None, ""),
        (PER_GPU + "\ngpus: 3", "h100x8", 3, 3, ""),
        ("world_size: {per_gpu: true}", "cpu", 1, None, "needs 1 GPU; found 0"),
        ("world_size: {per_gpu: true, min: 4, cpu: 2}", "mi210x2", 4, None, "needs 4 GPUs; found 2"),
        ("backend: gloo\n" + MANY, "mi210x2", 3, 0, ""),
        ("backend: gloo\n" + MANY, "t4x4", 4, None, ""),
        ("backend: gloo\nrequires: {platform: rocm}\n" + MANY, "mi210x2", 4, None, "needs 4 GPUs; found 2"),
        ("backend: nccl\n" + MANY, "mi210x2", 4, None, "needs 4 GPUs for nccl, one a rank; found 2"),
        ("launch: ranks\nbackend: nccl", "t4x4", 2, 2, ""),
        ("launch: ranks\nbackend: nccl\ngpus: 1", "t4x4", 2, 2, ""),
        ("launch: ranks\nbackend: cpu:gloo,cuda:nccl", "t4x4", 2, 2, ""),
        ("backend: nccl\nworld_size: 2", "t4x4", 2, None, ""),
        ("backend: nccl\nworld_size: 8", "t4x4", 8, None, "needs 8 GPUs for nccl, one a rank; found 4"),
        ("backend: nccl\n" + PER_GPU, "cpu", 3, None, "needs backend nccl; this torch has gloo"),
        (
            "launch: ranks\nworld_size: 3\nnodes: 2",
            "cpu",
            3,
            None,
            "needs a world size that 2 nodes divide; found 3",
        ),
        ("launch: ranks\nmatrix: {nodes: [2]}\nrequires: {nodes: '>1'}", "cpu", 2, None, ""),
        ("world_size: 3\nmatrix: {nodes: [2]}", "cpu", 3, None, ""),
        ("backend: hccl", "cpu", None, None, ""),
        ("gpus: 8", "t4x4", None, 8, "needs 8 GPUs; found 4"),
        ("requires: {sm: '>=80'}", "mi300x8", None, None, "needs sm >=80; found no sm"),
    ],
)
def test_world_size_gpus_and_requirements(project, manifest, on, world_size, gpus, reason):
    (test,) = plan(project, manifest, ["a.py::t"], on)
    assert (test.world_size, test.settings.gpus, test.reason) == (world_size, gpus, reason)
    assert (test.decision, test.skip_source) == (("skip", "requirement") if reason else ("run", None))


@pytest.mark.parametrize(
    ("manifest", "virtual", "seconds"),
    [("launch: self", "no", 300), ("launch: self", "yes", 900), ("timeout: 300", "yes", 300)],
)
def test_only_the_default_time_limit_grows_on_virtual_gpus(project, manifest, virtual, seconds):
    on = project.write("here.yaml", f"{{platform: cuda, gpus: 4, virtual_gpus: {virtual}}}")
    (test,) = plan(project, manifest, ["a.py::t"], str(on))
    assert test.settings.timeout == seconds


def test_only_matrix_keys_enter_ids_and_env_is_filled_in(project):
    manifest = (
        PER_GPU
        + "\nmatrix: {init: [env], backend: [gloo, nccl]}\nenv: {A: '{backend} {world_size} {{init}}'}"
    )
    tests = plan(project, manifest, ["a.py::t"], "t4x4")
    assert [test.id for test in tests] == ["a.py::t@backend=gloo,init=env", "a.py::t@backend=nccl,init=env"]
    assert tests[1].settings.env == tests[1].source.settings.env == (("A", "nccl 4 {init}"),)


def test_settings_come_from_suite_mark_override_and_flag(project):
    manifest = """
        timeout: 1
        retries: 1
        env: {A: suite, B: "{world_size}"}
        requires: {gpus: ">=1"}
        overrides:
          - {tests: [a.py], lock: first, retries: 3}
          - {tests: ["*::t"], lock: second, env: {A: override}, requires: {bf16: true}}
        """
    marked = CollectedTest("a.py::t", settings={"world_size": 4, "retries": 2, "timeout": 2})
    (test,) = plan(project, manifest, [marked], "a10gx4")
    assert (test.settings.launch, test.settings.timeout, test.settings.retries) == ("ranks", 2, 3)
    assert (test.settings.lock, test.settings.env) == (("first", "second"), (("A", "override"), ("B", "4")))
    assert test.source.settings.lock == ("first",)
    (test,) = plan(project, manifest, [marked], flags={"timeout": 9, "retries": 0, "cold": True, "nodes": 2})
    settings = test.settings
    assert (settings.timeout, settings.retries, settings.start, settings.nodes) == (9, 0, "cold", 2)
    assert (test.source.settings.timeout, test.source.settings.start) == (1, "cold")
    assert "gpus" in plan(project, manifest, [marked], "cpu")[0].reason
    assert "bf16" in plan(project, manifest, [marked], "t4x4")[0].reason


def test_what_collection_saw_sets_backend_and_isolation(project):
    tests = [
        CollectedTest("a.py::t", settings={}, takes_device=True),
        CollectedTest("a.py::C::t", shares_ranks=True),
    ]
    device, continuous = plan(project, "root: .", tests, "t4x4")
    assert (device.settings.backend, device.settings.gpus, device.settings.isolation) == ("nccl", 2, "test")
    assert (continuous.settings.backend, continuous.settings.isolation) == (None, "class")
    assert plan(project, "root: .", tests, "cpu")[0].settings.backend == "gloo"


def test_a_variant_never_runs_at_another_size_than_its_id_says(project):
    marked = CollectedTest("a.py::t", settings={"world_size": 2})
    two, four = plan(project, "matrix: {world_size: [2, 4]}", [marked])
    assert (two.decision, two.world_size) == ("run", 2)
    assert (four.decision, four.reason) == ("skip", "needs world_size 2; found world_size 4 in this variant")


def test_a_wrong_mark_names_its_test(project):
    with pytest.raises(
        InputError, match=r"a\.py:7: mark of t: unknown key 'worldsize'; did you mean 'world_size'"
    ):
        plan(project, "root: .", [CollectedTest("a.py::t", 7, settings={"worldsize": 2})])


@pytest.mark.parametrize("actions", list(permutations(["skip", "flaky", "xfail"], 2)))
def test_the_more_cautious_action_wins_in_any_order(project, actions):
    wide, narrow = actions
    entries = (
        f"[{{reason: r, action: {wide}, tests: ['*']}}, {{reason: r, action: {narrow}, tests: ['a.py::t']}}]"
    )
    (test,) = plan(project, "root: .", ["a.py::t"], skiplist=f"entries: {entries}")
    assert test.decision == ("skip" if "skip" in actions else "flaky")


def test_entries_apply_by_both_conditions_and_the_most_specific_gives_the_reason(project):
    skiplist = """
        when: {platform: rocm}
        entries:
          - {reason: wide, tests: ["*::t"], when: {backend: nccl}}
          - {reason: exact, tests: [a.py::t], when: {backend: nccl, world_size: ">2"}}
          - {reason: wrong sum, tests: [a.py], action: xfail}
        """
    manifest = "matrix: {backend: [gloo, nccl]}\n" + PER_GPU

    def reasons(on):
        return [test.reason for test in plan(project, manifest, ["a.py::t"], on, skiplist)]

    assert (reasons("mi300x8"), reasons("mi210x2")) == (["wrong sum", "exact"], ["wrong sum", "wide"])
    assert reasons("h100x8") == ["", ""]


def test_a_skip_entry_outranks_a_requirement_which_outranks_other_entries(project):
    skiplist = "entries: [{reason: r, tests: [a.py::t]}, {reason: r, action: xfail, tests: [a.py::u]}]"
    tests = plan(project, "gpus: 1", ["a.py::t", "a.py::u"], skiplist=skiplist)
    assert [test.skip_source for test in tests] == ["skiplist", "requirement"]


def test_only_listed_lifts_entries(project):
    skiplist = (
        "entries: [{reason: r, tests: [a.py::t]}, {reason: r, tests: [a.py::u], when: {platform: xpu}}]"
    )
    (test,) = plan(project, "root: .", ["a.py::t", "a.py::u", "a.py::v"], skiplist=skiplist, only_listed=True)
    assert (test.id, test.decision, test.listed.pattern) == ("a.py::t", "run", "a.py::t")


def test_a_shipped_skiplist_leaves_own_suites_alone(project):
    files = collect(project, "root: .", ["a.py::t"], "cpu")
    skiplist = load_skiplist(project.write("l.yaml", "entries: [{reason: r, tests: [a.py]}]"))
    assert decide(files, machine("cpu"), [skiplist]).tests[0].decision == "skip"
    assert (
        decide(files, machine("cpu"), [replace(skiplist, shipped_suites_only=True)]).tests[0].decision
        == "run"
    )


def test_selection(project):
    tests = [
        "a.py::t[*]",
        "a.py::t[+]",
        CollectedTest("a.py::u", marks=("slow",)),
        "a.py::v_profiler",
        "b.py::t",
    ]
    manifest = "exclude: ['*_profiler', b.py@k=y]\nmatrix: {k: [x, y]}"

    def selected(**options):
        return [test.id for test in plan(project, manifest, tests, **options)]

    assert selected(keyword="SLOW and not k=y") == ["a.py::u@k=x"]
    assert selected(ids=["b.py"]) == ["b.py::t@k=x"]
    assert selected(ids=["a.py::t@k=y"]) == ["a.py::t[*]@k=y", "a.py::t[+]@k=y"]
    assert selected(ids=["a.py::t[*]@k=y"]) == ["a.py::t[*]@k=y"]
    assert len(collect(project, manifest, tests, "cpu", ids=["a.py::u@k=x"])) == 1
    with pytest.raises(InputError, match="left out by the suite"):
        selected(ids=["a.py::v_profiler"])
    with pytest.raises(InputError, match=r"did you mean 'a\.py::v_profiler'"):
        selected(ids=["a.py::u", "a.py::v_porfiler"])
    with pytest.raises(InputError, match="matches no test in that variant"):
        selected(ids=["a.py::u@k=z"])


def test_a_class_that_the_manifest_names_must_exist(project):
    manifest = "tests:\n  - a.py::TestOne\n  - a.py::TestTow"
    with pytest.raises(InputError, match=r"s\.yaml:3: .* did you mean 'a\.py::TestTwo'"):
        plan(project, manifest, ["a.py::TestOne::t", "a.py::TestTwo::t"])


def test_a_file_that_fails_to_import_is_never_hidden(project):
    manifest = "tests: [a.py::TestOne]"
    (test,) = plan(project, manifest, ["a.py"], problem=BROKEN, keyword="other", ids=["a.py::TestOne::t"])
    assert (test.id, test.decision, test.import_error) == ("a.py", "run", "ImportError: no apex")
    (test,) = plan(project, "gpus: 1", ["a.py"], problem=BROKEN)
    assert (test.skip_source, test.problem) == ("requirement", None)
    (test,) = plan(
        project, manifest, ["a.py"], skiplist="entries: [{reason: r, tests: [a.py]}]", problem=BROKEN
    )
    assert (test.skip_source, test.problem) == ("skiplist", None)
    (test,) = plan(project, manifest, ["a.py"], problem=Attempt("skipped", message="no GPU"))
    assert (test.decision, test.skip_source, test.reason) == ("skip", "test", "no GPU")


def test_two_suites_share_a_test_only_if_they_agree(project):
    def both(second):
        files = collect(project, "timeout: 5", ["a.py::t"], "cpu")
        return decide(
            files + collect(project, second, ["a.py::t"], "cpu", name="other"), machine("cpu"), []
        ).tests

    assert len(both("timeout: 5s")) == 1
    with pytest.raises(InputError, match="in the suites s and other, and has another timeout"):
        both("timeout: 6")
    with pytest.raises(InputError, match="in one and"):
        both("timeout: 5\nroot: ..")


@pytest.mark.parametrize(
    ("manifest", "options", "expected"),
    [
        ("tests: [a.py, b.py]", {}, "s.yaml:1: found no test in b.py"),
        ("root: .", {"ids": ["a.py", "b.py"]}, "found no test in b.py"),
        ("exclude: ['a.py::test']", {}, "found no test in the suite s"),
        ("tests: [a.py, b.py]", {"ids": ["a.py"]}, None),
        ("tests: [a.py]", {"keyword": "other"}, None),
        ("root: .", {}, None),
    ],
)
def test_what_was_asked_for_and_has_no_test_is_named(project, manifest, options, expected):
    files = collect(project, manifest, ["a.py::test", "b.py"], "cpu", ids=options.get("ids", ()))
    (project.path / "suites/s.yaml").unlink()  # Planning reads no file.
    warnings = decide(files, machine("cpu"), [], suites=[files[0].source.suite], **options).warnings
    assert [expected in warning for warning in warnings] == ([True] if expected else [])


def test_pytest_args_for_one_test_are_refused_and_not_dropped(project):
    with pytest.raises(InputError, match=r"a\.py::test has its own `pytest_args`"):
        plan(project, "overrides: [{tests: [a.py::test], pytest_args: [-p, x]}]", ["a.py::test"])


def test_a_test_that_the_manifest_names_may_be_deselected(project):
    (file,) = collect(project, "tests: [a.py::test, a.py::test_slow]", ["a.py::test"], "cpu")
    file = replace(file, deselected=("a.py::test_slow",))
    decided = decide([file], machine("cpu"), [], suites=[file.source.suite])
    assert ([test.id for test in decided.tests], decided.warnings) == (["a.py::test"], [])


def test_a_matrix_key_nodes_must_be_a_number(project):
    with pytest.raises(InputError, match=r":1.*whole number"):
        plan(project, "matrix: {nodes: [2, many]}", ["test_a.py::test_x"])


@pytest.mark.parametrize(("launch", "nodes"), [("ranks", [2, 1]), ("self", [1, 1])])
def test_a_matrix_key_nodes_lays_out_launched_ranks(project, launch, nodes):
    manifest = f"launch: {launch}\nmatrix: {{nodes: [2, 1]}}\nenv: {{N: '{{nodes}}'}}\n"
    tests = plan(project, manifest + "requires: {nodes: 1}", ["test_a.py::test_x"])
    assert [test.settings.nodes for test in tests] == nodes
    assert [(dict(test.settings.env)["N"], test.decision) for test in tests] == [
        ("2", "skip"),
        ("1", "run"),
    ]
