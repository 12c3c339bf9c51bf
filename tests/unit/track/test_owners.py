"""A test's owner: the entry, then the file's header, then CODEOWNERS."""

import pytest

from disttest.track.owners import Owner, Owners

RULES = """
* @everyone
/test/distributed/ @org/distributed dev@example.com  # ask @nobody
/test/distributed/test_free.py
/test/[broken @nobody
"""


@pytest.fixture
def owners(project):
    project.write(".github/CODEOWNERS", RULES)
    project.write("CODEOWNERS", "* @shadowed")
    project.write(
        "test/distributed/test_a.py", '#!/bin/python\n# Owner(s): ["oncall: r2p", "module: c10d"]\n'
    )
    project.write("test/distributed/test_b.py", '# Owner(s): ["module: unknown"]\n')
    project.write("test/distributed/test_free.py", "")
    return Owners(project.path)


def test_the_entry_comes_first(owners):
    assert owners.of("distributed/test_a.py", "ring") == Owner(("ring",), "entry")


@pytest.mark.parametrize("prefix", ["", "test/", "/var/lib/ci/workspace/test/"])
def test_the_header_is_found_however_a_report_spells_the_path(owners, prefix):
    owner = owners.of(f"{prefix}distributed/test_a.py")
    assert (str(owner), owner.source) == ("oncall: r2p, module: c10d", "header")


def test_the_last_matching_rule_of_codeowners_decides(owners):
    assert owners.of("distributed/test_b.py") == Owner(("@org/distributed", "dev@example.com"), "codeowners")
    assert owners.of("distributed/test_free.py") is None
    assert owners.of("absent/test_c.py").names == ("@everyone",)
    (warning,) = owners.warnings
    assert "CODEOWNERS:4: left out this rule" in warning


def test_a_suite_in_another_repository_has_that_ones_rules(owners, project, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    (other / ".git").mkdir()
    (other / "docs").mkdir()
    (other / "docs/CODEOWNERS").write_text("/checks/ @them")
    (other / "checks").mkdir()
    (other / "checks/test_d.py").touch()
    assert Owners(project.path, [other / "checks"]).of("test_d.py").names == ("@them",)


SECTIONS = r"""
* @all
!/tests/generated/

[Comms][2] @org/comms @ada
/tests/comms/
comms/test_store.py @bo, bo@example.com
!test_old.py
test_old.py @cy

^[Speed of things]
/tests/**/test_[a-r]*.py @@maintainer @ada
/tests/my\ notes/* @dee
/tests/comms @nobody

[COMMS]
/tests/comms/test_ucc.py @eve
/tests/comms/test_xla.py
"""


@pytest.mark.parametrize("place", ["CODEOWNERS", ".gitlab/CODEOWNERS"])
@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("tests/test_x.py", "@all"),
        ("tests/comms/deep/test_x.py", "@all @org/comms @ada"),
        ("tests/comms/test_ring.py", "@all @org/comms @ada @@maintainer"),
        ("tests/comms/test_store.py", "@all @bo bo@example.com"),
        ("tests/comms/test_old.py", "@all @@maintainer @ada"),
        ("tests/comms/test_ucc.py", "@all @eve"),
        ("tests/comms/test_xla.py", "@all"),
        ("tests/my notes/test_x y.py", "@all @dee"),
        ("tests/my notes/deep/test_x.py", "@all"),
        ("tests/generated/test_a.py", "@@maintainer @ada"),
    ],
)
def test_each_section_of_gitlab_adds_the_owners_of_its_last_matching_rule(project, place, file, names):
    project.write(place, SECTIONS)
    owners = Owners(project.path)
    assert (owners.of(file).names, owners.warnings) == (tuple(names.split()), [])


@pytest.mark.parametrize(("place", "owner"), [(".gitlab", "@comms"), (".github", "@all"), ("docs", "@all")])
def test_only_gitlab_looks_for_a_relative_path_in_every_folder(project, place, owner):
    project.write(f"{place}/CODEOWNERS", "* @all\ncomms/test_a.py @comms")
    assert Owners(project.path).of("tests/comms/test_a.py").names == (owner,)


def test_a_broken_heading_is_named_and_its_rules_stay_in_the_section_before(project):
    project.write(".gitlab/CODEOWNERS", "[A] @a\n[B @b\n*.py")
    owners = Owners(project.path)
    assert owners.of("test_a.py").names == ("@a",)
    assert "CODEOWNERS:2: left out this rule" in owners.warnings[0]


def test_nothing_names_an_owner(project):
    assert [Owners(project.path).of(file) for file in ("test_a.py", "", "a\0.py", "x" * 5000)] == [None] * 4
