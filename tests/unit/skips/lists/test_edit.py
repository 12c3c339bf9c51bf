"""Edits change the lines that they must, and no others."""

import random
from datetime import date
from pathlib import Path

import pytest
import yaml

from disttest.core.errors import InputError
from disttest.core.skiplists import format_skiplist, parse_skiplist
from disttest.runner.check import find_redundant
from disttest.skips.lists.edit import append_entries, remove_tests

PATH = Path("list.yaml")
LIST = """\
# Kept by the porting team.
when:   {platform: rocm}
entries:
# Networking
-   reason: >
        Hangs in
        naïve 🧪 RCCL

    tests:
    - "a.py::one"   # since March
    # two is worse
    - 'a.py::two'

-   tests: [b.py::one, b.py::two,  b.py::three]  # all slow
    reason: |
        Slow

# The end.
"""
NEW = {"reason": "New", "tests": ["c.py"]}


def without(text, *tests):
    return remove_tests(text, PATH, set(tests))


def patterns(text):
    return [[test.pattern for test in entry.tests] for entry in parse_skiplist(text, PATH).entries]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("tests", "cut"),
    [
        ([(0, "a.py::one")], '    - "a.py::one"   # since March\n'),
        ([(0, "a.py::two")], "    # two is worse\n    - 'a.py::two'\n"),
        ([(1, "b.py::one")], "b.py::one, "),
        ([(1, "b.py::two")], "b.py::two,  "),
        ([(1, "b.py::three")], ",  b.py::three"),
        ([(1, "b.py::two"), (1, "b.py::three")], ", b.py::two,  b.py::three"),
        ([(0, "a.py::one"), (0, "a.py::two")], LIST[LIST.index("# Networking") : LIST.index("-   tests")]),
    ],
)
def test_removal_cuts_only_the_test(tests, cut, newline):
    assert without(LIST.replace("\n", newline), *tests) == LIST.replace(cut, "").replace("\n", newline)


def test_an_emptied_list_keeps_its_comments_and_takes_new_entries():
    tests = [(index, test) for index, listed in enumerate(patterns(LIST)) for test in listed]
    emptied = without(LIST, *tests)
    head = "# Kept by the porting team.\nwhen:   {platform: rocm}\n"
    assert emptied == head + "entries: []\n\n# The end.\n"
    assert append_entries(emptied, PATH, [NEW]) == (
        head + "entries:\n  - reason: New\n    tests:\n      - c.py\n\n# The end.\n"
    )


@pytest.mark.parametrize("seed", range(40))
def test_what_is_removed_takes_its_own_comments_and_no_others(seed):
    chance = random.Random(seed)
    lines, gone = [("# The file", False), ("entries:", False)], set()

    def maybe(is_cut, *texts):
        lines.extend((text, is_cut) for text in texts * chance.randint(0, 1))

    for index in range(4):
        cuts = [chance.random() < 0.6 and index != seed % 4 for _ in range(chance.randint(1, 3))]
        is_flow = chance.random() < 0.3
        maybe(False, f"  # Heading {index}", "")
        maybe(False, f"# Section {index}")
        if chance.random() < 0.2:
            lines += [(f"  # - reason: Old {index}", False), ("  #   tests: [old.py]", False)]
        else:
            maybe(all(cuts), f"  # Above {index}", "  # and more")
        lines += [(f"  - reason: r{index}  # beside", all(cuts)), ("    tests:" + " [" * is_flow, all(cuts))]
        for place, is_cut in enumerate(cuts):
            test = f"t{index}{place}.py"
            gone |= {(index, test)} if is_cut else set()
            maybe(is_cut, f"      # Above {test}")
            lines.append((f"      {test},  # beside" if is_flow else f"      - {test}  # beside", is_cut))
        lines += [("    ]", all(cuts))] * is_flow
        maybe(all(cuts), f"    # Under {index}")
    lines.append(("  # The end", False))

    edited = without("".join(f"{text}\n" for text, _ in lines), *gone)
    assert edited.splitlines() == [text for text, is_cut in lines if not is_cut]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "entry",
    [
        "- reason: r\n  tests:\n    - a.py\n    # - KEPT.py\n",
        "- reason: r\n  tests:\n    # KEPT: why it is off\n    #- KEPT.py\n    - a.py\n    # Goes.\n",
        "- reason: r\n  tests: [a.py]\n  # - reason: KEPT\n  #   tests: [KEPT]\n",
        "- reason: r\n  tests: [\n    # 'KEPT.py::x',\n    a.py,\n  ]\n",
        "  reason: r\n  tests:\n    # - KEPT.py\n    - a.py\n",
        "  [{reason: r, tests: [\n    # KEPT.py,\n    a.py]}]\n",
    ],
)
def test_what_is_commented_out_outlasts_its_entry(entry, newline):
    edited = without(f"entries:\n{entry}".replace("\n", newline), (0, "a.py"))
    lines = entry.replace("\n", newline).splitlines(keepends=True)
    assert all(line in edited for line in lines if "KEPT" in line)
    assert "Goes" not in edited


def test_what_is_commented_out_does_not_join_the_text_above():
    first = "entries:\n- tests: [b.py]\n  reason: |\n    see\n"
    text = first + "- reason: r\n  tests:\n    - a.py\n    # - off.py\n"
    assert without(text, (1, "a.py")) == first + "# - off.py\n"


def test_a_test_that_is_commented_out_in_brackets_is_no_comment_on_the_next():
    text = "entries:\n- reason: r\n  tests: [\n    # off.py,\n    a.py,\n    b.py,\n  ]\n"
    assert without(text, (0, "a.py")) == text.replace("    a.py,\n", "")


def test_a_new_entry_is_indented_like_the_last():
    text = "entries:\r\n-   reason: Old\r\n    tests:\r\n    - a.py\r\n    # - b.py\r\n# The end."
    new = "-   reason: New\r\n    tests:\r\n    - c.py\r\n"
    assert append_entries(text, PATH, [NEW]) == text.replace("# The end", new + "# The end")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Nothing yet",
        "entries:",
        "entries:  # none\nwhen: {gpus: 2}",
        "when: {gpus: 2}",
        '{"entries": []}',
    ],
)
def test_the_first_entry(text):
    edited = append_entries(text, PATH, [NEW])
    assert patterns(edited) == [["c.py"]]
    assert edited.count("#") == text.count("#")


def test_tests_shared_through_an_anchor_are_not_taken_from_the_other_entry():
    text = "entries:\n- {reason: A, tests: &both [a.py, b.py]}\n- {reason: B, tests: *both}\n"
    with pytest.raises(InputError, match="YAML anchors"):
        without(text, (0, "a.py"))
    assert patterns(without(text, (0, "a.py"), (1, "a.py"))) == [["b.py"], ["b.py"]]


@pytest.mark.parametrize(
    "text", ["yes", "2.10", "*x", "a: b # c", "- [", "a\nb", "é\u2028\x1b[0m", "x...", "~"]
)
def test_any_text_is_read_back(text):
    entry = {
        "reason": text,
        "tests": ["*::t[a, 'b' #]"],
        "expires": date(2030, 1, 2),
        "when": {"torch": "2.10"},
    }
    (read,) = parse_skiplist(
        format_skiplist([{**entry, "comments": {entry["tests"][0]: text}}]), PATH
    ).entries
    assert (read.reason, read.tests[0].pattern, read.expires) == (text, entry["tests"][0], entry["expires"])
    assert read.when[0].holds({"torch": "2.10.0"})


@pytest.mark.parametrize("seed", range(150))
def test_edits_in_any_layout(seed):
    chance = random.Random(seed)
    names = ["a.py::t", "*x*", "a.py::t[1, 2]", "é.py", "b.py::T::t@k=v", "dir/"]
    listed = [chance.sample(names, chance.randint(1, 5)) for _ in range(chance.randint(1, 4))]
    text = yaml.safe_dump(
        {"entries": [{"reason": "why " * chance.randint(1, 20), "tests": tests} for tests in listed]},
        default_flow_style=chance.choice([True, False, None]),
        indent=chance.randint(2, 6),
        width=chance.choice([20, 80]),
        canonical=chance.random() < 0.1,
        explicit_end=chance.random() < 0.2,
        line_break=chance.choice(["\n", "\r\n"]),
        allow_unicode=True,
        sort_keys=False,
    )
    text = text.rstrip() if chance.random() < 0.3 else text
    gone = {(index, test) for index, tests in enumerate(listed) for test in tests if chance.random() < 0.6}
    left = [[test for test in tests if (index, test) not in gone] for index, tests in enumerate(listed)]
    left = [tests for tests in left if tests]

    edited = remove_tests(text, PATH, gone)
    assert patterns(edited) == left
    assert patterns(append_entries(edited, PATH, [NEW])) == [*left, ["c.py"]]


ONE = "reason: r, tests: [a.py]"
SHAPES = [
    *("entries: ~", "entries: null  # none\n", "entries: !!seq []", "entries:\n  ~\n", "entries : [ ]"),
    *("~", "null\n", "{}", "---", "--- ~", "---\n...\n", "%YAML 1.1\n---\n# Empty\n", "--- {}\n..."),
    *("{entries: ~}", "{entries: }", "{when: {gpus: 2},}", "when: {gpus: 2}\n...\n", "  when: {gpus: 2}"),
    "when: {gpus: 2}\n---\n",
    "description: |\n  Text",
    "? entries\n: []\n",
    f"---\n---\nentries: [{{{ONE}}}]\n---\n",
    f"entries: {{{ONE}}}",
    f"entries: [{{{ONE}}},  # one\n]",
    "entries:\n  reason: |\n    r\n\n    s\n  tests: a.py\nwhen: {gpus: 2}",
    "entries: &all\n- &one\n  tests: &list\n  - a.py\n  reason: r\n  issue:\n",
    "entries:\n-\n    tests: a.py\n    reason: >\n      r",
    "entries:\n- tests: a.py\n  reason: |+\n    r\n\n\n",
    f"entries:\n- &one {{{ONE}}}\n- *one\n",
    f"entries:\n- &one {{{ONE}}}\n- <<: *one\n  tests: b.py\n",
    "entries:\n- {reason: r, when: &w {gpus: 2}, tests: a.py}\n- reason: s\n  tests: b.py\n  when: *w\n",
    "entries:\n- reason: &why 'a, b'\n  tests: a.py\n- {tests: b.py, reason: *why}\n"
    "- {tests: d.py, reason: *why}",
    f"description: &all [{{{ONE}}}]\nentries: *all\n",
]


def meanings(text):
    entries = parse_skiplist(text, PATH).entries
    return [(each.reason, each.when, [test.pattern for test in each.tests]) for each in entries]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("text", SHAPES)
def test_every_shape_that_loads_can_be_edited(text, newline):
    before, saved = meanings(text), text.replace("\n", newline)
    longer = append_entries(saved, PATH, [NEW])
    assert meanings(longer)[:-1] == before
    assert patterns(longer)[-1] == ["c.py"]
    assert longer.count("#") == text.count("#")
    if before:
        assert meanings(without(saved, (0, "a.py"))) == before[1:]


def test_a_literal_star_shadows_no_wildcard():
    skiplist = parse_skiplist(format_skiplist([{**NEW, "tests": ["a.py::t[*]", r"a.py::t[\*]"]}]), PATH)
    duplicates, shadowed = find_redundant([skiplist])
    assert (duplicates, [each[0][1].pattern for each in shadowed]) == ([], [r"a.py::t[\*]"])
