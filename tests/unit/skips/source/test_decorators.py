"""Which decorator a name stands for."""

import pytest

from disttest.core.config.yamlfile import parse_yaml
from disttest.core.errors import InputError
from disttest.skips.source.decorators import read_declared
from support.source_skips import ALL, scanned, where


def test_aliases_and_declared_decorators(project):
    project.write(
        "marks.py", "import pytest, torch\nnot_on_amd = pytest.mark.skipif(torch.version.hip, reason='no')"
    )
    config = "- {name: port.broken, when: {arch: gfx942}}\n"
    config += "- {name: fails_if, arguments: [condition], action: xfail}"
    text = """
        import unittest as ut, port
        from pytest import mark as m
        from unittest import skip as off
        from torch.testing._internal.common_utils import skipIfRocm as amd
        from marks import not_on_amd
        from elsewhere import skip

        @ut.case.skip("one")
        @m.skip(reason="two")
        @off(REASON)
        @amd  # see https://example.org/4.
        @not_on_amd
        @port.broken("six")
        @fails_if(IS_WINDOWS)
        @skip("not unittest's")
        def test_x(): ...
        REASON = "three"
    """
    _, _, found = scanned(project, text, read_declared(parse_yaml(config, "c.yaml")))
    assert [(skip.decorator, skip.reason[:5], where(skip)) for skip in found] == [
        ("unittest.skip", "one", ALL),
        ("pytest.mark.skip", "two", ALL),
        ("unittest.skip", "three", ALL),
        ("skipIfRocm", "test ", "mi210 mi300"),
        ("not_on_amd", "no", "mi210 mi300"),
        ("port.broken", "six", "mi300"),
        ("fails_if", "", ""),
    ]
    assert (found[3].issue, found[6].action) == ("https://example.org/4", "xfail")
    with pytest.raises(InputError, match=r"c\.yaml:1: when: backend is no fact"):
        read_declared(parse_yaml("- {name: x, when: {backend: nccl}}", "c.yaml"))
