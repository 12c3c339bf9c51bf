"""Regular expressions as patterns."""

import random
import re

from disttest.core.patterns import fits
from disttest.skips.lists.importers.matching import wildcards_for


def test_wildcards_fit_just_what_their_regular_expression_matches():
    chance, converted = random.Random(0), 0
    pieces = [
        "a",
        "b",
        "-",
        ".*",
        ".",
        "\\.",
        "(a|b-)",
        "(?:a|)",
        "[a-b]",
        "[^a]",
        "b?",
        "a+",
        "a*",
        "|",
        "$",
        "^",
    ]
    texts = ["".join(chance.choices("ab-.", k=chance.randint(0, 5))) for _ in range(200)]
    for _ in range(500):
        expression = "".join(chance.choices(pieces, k=chance.randint(1, 4)))
        if (wildcards := wildcards_for(expression)) is not None:
            converted += 1
            fitting = [text for text in texts if any(fits(each, text) for each in wildcards)]
            assert fitting == [text for text in texts if re.match(expression, text)], expression
    assert converted > 150
