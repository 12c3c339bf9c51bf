"""Finding a test again in another import of its file."""

from disttest.runner.worker.pytest.cases import Cases

SOURCE = """
    import pytest

    @pytest.mark.parametrize("value", {})
    def test_x(value): pass
    """


def find(collect, first, second):
    """The parameters that a second import finds for each case of the first."""
    listed, again = collect(SOURCE.format(first)), collect(SOURCE.format(second))
    for item in again:
        item.path = listed[0].path
    cases, other = Cases(listed), Cases(again)
    return [(item := other.find(cases.of(each))) and item.callspec.params["value"] for each in listed]


def test_parameters_are_found_by_value_where_their_order_and_so_their_ids_differ(collect):
    assert find(collect, "[(1,), (2,), (3,)]", "[(3,), (1,), (2,)]") == [(1,), (2,), (3,)]


def test_parameters_that_each_import_draws_anew_are_found_by_position(collect):
    assert find(collect, "[0.1, 0.2]", "[0.7, 0.3]") == [0.7, 0.3]


def test_a_case_that_the_other_import_lacks_is_not_replaced_by_another(collect):
    assert find(collect, "[1, 2]", "[1]") == [1, None]


def test_items_with_one_id_get_names_of_their_own(collect):
    (item,) = collect("def test_x(): pass")
    (twin,) = collect("def test_x(): pass")
    twin.path = item.path
    cases = Cases([item, twin])
    assert [cases.of(each).name for each in (item, twin)] == ["test_x", "test_x[#2]"]


def test_a_test_that_a_hook_took_out_skips_and_an_unknown_one_fails(collect):
    (item,) = collect("def test_x(): pass")
    case, cases = Cases([item]).of(item), Cases([item])
    cases.drop({id(item)})
    assert cases.find(case) is None and cases.why_missing(case).outcome == "skipped"
    assert Cases([]).why_missing(case).outcome == "failed"
