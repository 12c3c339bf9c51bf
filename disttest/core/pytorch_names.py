"""`test_x (__main__.TestX)`: a test as PyTorch's disabled-tests JSON names it.

It covers what `check_if_enable` in torch's `common_utils` would disable. With stars alone, that would
take some fifty patterns a name, or cover other tests too.
"""

import re
from typing import NamedTuple

from disttest.core.ids import split_id
from disttest.core.wildcards import literal

# A generated method's name may hold any character but a space, and PyTorch compares it as it is.
_NAME = re.compile(r"((?:(?!::)\S)+) \(__main__\.([^\s:*()]+)\)")
# torch strips only these. `npu` is the usual name of its private-use device.
_SUFFIX = re.compile(
    r"(_(cpu|cuda|npu|privateuse1))?_(uint8|int(8|16|32|64)|float(16|32|64)|bfloat16|bool|complex(64|128))$"
)


class PytorchName(NamedTuple):
    test: str
    class_prefix: str

    @classmethod
    def parse(cls, text: str) -> "PytorchName | None":
        found = _NAME.fullmatch(text) if text.endswith(")") else None
        return cls(found[1], found[2]) if found else None

    @property
    def wildcard(self) -> str:
        """Covers all that this name does, and more."""
        start = literal(self.test).rstrip("\\")
        return f"*::{self.class_prefix}*::{start}*"

    def covers(self, test_id: str) -> bool:
        _, classes, name, _ = split_id(test_id)
        name = name if "[" in self.test else name.partition("[")[0]
        in_class = bool(classes) and classes[-1].startswith(self.class_prefix)
        return in_class and self.test in (name, _SUFFIX.sub("", name))
