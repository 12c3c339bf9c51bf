"""A test's owner: the entry, then the file's header, then CODEOWNERS."""

import pytest

from disttest.config.owners import Owner, Owners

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


def test_nothing_names_an_owner(project):
    assert [Owners(project.path).of(file) for file in ("test_a.py", "", "a\0.py", "x" * 5000)] == [None] * 4
