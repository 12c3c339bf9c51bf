"""What changed since a day."""

from support.planted_year import day

CHANGES = {
    "regressed": "......AA",
    "skip_now_fails": "ssssssBB",
    "new_failing": "______CC",
    "flaky": ".....r..",
    "skipped": "DDDDDDss",
    "new_skipped": "______ss",
    "gone": "......__",
    "fixed": "..EEEE..",
    "unskipped": "ssssss..",
    "broke_and_fixed": ".....GG.",
    "new": "______..",
}


def test_each_kind_of_change_is_told_apart(history):
    strips = {f"test_{kind.replace('_', '')}": strip for kind, strip in CHANGES.items()}
    history.nights(**strips, test_same="........", test_old="..HHHHHH", test_again="..II..JJ")
    found = {
        row["id"].rpartition("_")[2]: row for row in history.json("changes", "--since", day(4))["changes"]
    }
    assert {name: row["change"] for name, row in found.items()} == {
        "again": "regressed",
        **{kind.replace("_", ""): kind for kind in CHANGES},
    }
    assert [found[name]["was"] for name in ("regressed", "skipnowfails", "newfailing")] == [
        "passing",
        "skipped",
        None,
    ]
    text = history("changes", "--since", day(4)).stdout
    assert "Regressed: 2. Were skipped, and now fail: 1. New, and failing: 1." in text
    assert "Nothing changed." in history("changes", "--since", day(8)).stdout


def test_what_a_truncated_first_night_lacks_is_not_new(history):
    history.nights(test_a="..A", test_b="_..", test_c="_.B", test_d="_CC")
    found = {row["id"][-1]: row["change"] for row in history.json("changes")["changes"]}
    assert found == {"a": "regressed", "c": "regressed"}
