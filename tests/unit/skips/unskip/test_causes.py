"""The search for the skips whose removal does harm."""

import random

import pytest

from disttest.skips.unskip.causes import causes_of_effects, causes_of_failures


@pytest.mark.parametrize("seed", range(30))
def test_only_the_skips_that_cause_an_effect_stay(seed):
    chance = random.Random(seed)
    skips = range(chance.randint(2, 12))
    harmful = [set(chance.sample(skips, chance.randint(1, 2))) for _ in range(chance.randint(0, 3))]

    def effect_of(removed):
        return "an effect" if any(each <= removed for each in harmful) else ""

    causes = causes_of_effects(skips, effect_of)
    rest = {*skips} - causes.keys()
    assert not effect_of(rest)
    assert all(effect_of(rest | {each}) for each in causes)


@pytest.mark.parametrize("seed", range(30))
def test_only_the_skips_whose_removal_makes_a_test_fail_stay(seed):
    chance = random.Random(seed)
    files = {skip: {chance.choice("abcd")} for skip in range(chance.randint(2, 12))}
    # A test of the first skip's file fails once all of these are gone, and all their files run.
    harmful = [chance.sample(sorted(files), chance.randint(1, 2)) for _ in range(chance.randint(0, 3))]

    def run(removed, paths):
        failures = {path: {"test_old": "fails anyway"} for path in paths}
        for skips in harmful:
            if all(skip in removed and files[skip] <= paths for skip in skips):
                failures[min(files[skips[0]])][f"test_{skips}"] = "new"
        return failures

    going = dict(files)
    while causes := causes_of_failures(going, run):
        assert all(any(skip in each and {*each} <= going.keys() for each in harmful) for skip in causes)
        going = {skip: going[skip] for skip in going if skip not in causes}
    assert not any({*each} <= going.keys() for each in harmful)
