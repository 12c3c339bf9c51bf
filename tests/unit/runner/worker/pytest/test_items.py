"""What the runner is told of pytest's items."""

from disttest.runner.protocol.requests import CaseId
from disttest.runner.worker.pytest.items import dependence, describe, sort_as_named

CASE = CaseId("test_x.py", "test_x")
THREE = "def test_a(): pass\ndef test_b(): pass\ndef test_c(): pass"


def test_the_closest_mark_wins_for_each_setting(collect):
    (item,) = collect("""
        import pytest

        pytestmark = pytest.mark.disttest(4, timeout=5)

        @pytest.mark.xdist_group("db")
        @pytest.mark.disttest(world_size=2)
        def test_x(): pass
        """)
    told = describe(item, CASE, definitions=False)
    assert (told.settings, told.groups) == ({"world_size": 2, "timeout": 5}, ("db",))


def test_an_inherited_test_is_defined_in_its_base_class(collect):
    (item,) = collect("class Base:\n    def test_x(self): pass\nclass TestOwn(Base): pass")
    assert describe(item, CASE, definitions=True).definitions[0] == f"{item.path}::Base.test_x"


def test_tests_come_in_the_order_in_which_they_were_named(collect):
    items = collect(THREE)
    sort_as_named(items, [f"{items[0].path}::test_c", str(items[0].path)])
    assert [item.name for item in items] == ["test_c", "test_a", "test_b"]


def test_another_order_than_the_sources_shows_dependence_and_a_selection_does_not(collect):
    items = collect(THREE)
    assert dependence(items, items[::2], items[0].config) == ""
    assert "order of its own" in dependence(items, items[::-1], items[0].config)
