"""Where producers of JUnit differ: how they name a test, state its outcome and encode the file.

PyTorch's CI   classname="Class" file="distributed/test_x.py"
pytest         classname="test.distributed.test_x.Class", and under xunit1 the file that defines the test
unittest       classname="__main__.Class"
"""

import codecs
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from disttest.core.accelerators import backends
from disttest.core.ids import Variant, make_variant
from disttest.core.result import Attempt, FailureKind, Outcome, RankReport
from disttest.report.junit import MESSAGE_LIMIT, TEXT_LIMIT, clip
from disttest.track.table import Case, Record, Scope

# test-reports/dist-gloo-init-env/distributed.test_x/*.xml
_BACKEND_FOLDER = re.compile(r"dist-(\w+)(?:-init-(\w+))?")
_RUNNER_FOLDERS = ("python-pytest", "python-unittest")
_TEST_MODULE = re.compile(r"tests?|test_.*|.*_test")

VERDICTS = ("failure", "error", "skipped")
RERUNS = ("rerun", "rerunFailure", "rerunError", "flakyFailure", "flakyError")
OUTPUT = ("system-out", "system-err")
# pytest gives every file that did not import one of these messages, and the cause only in the text.
COLLECTION = ("collection failure", "collection skipped")
_STATUSES: dict[str, Outcome] = {
    **dict.fromkeys(("notrun", "disabled", "skipped", "suppressed", "ignored", "pending"), "skipped"),
    **dict.fromkeys(("fail", "failed", "failure", "error"), "failed"),
}
_UNEXPECTED_PASS = re.compile(r"\[XPASS\(strict\)\]|(Failed: )?Unexpected success", re.IGNORECASE)
_SKIP_TUPLE = re.compile(r""", \d+, ['"](?:Skipped: )?""")
_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception)\b")

# Without this limit, chardet takes an undeclared Western file, with its few accents, for a Baltic one.
_ENCODINGS = (
    "utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 iso8859-1 cp1250 iso8859-2 cp1251 koi8-r "
    "cp932 shift_jis_2004 euc_jis_2004 cp949 euc_kr gb18030 big5hkscs"
)
_SURE = 0.8
"""The confidence that chardet gives a mark, a declaration or valid UTF-8, and not a guess."""
_DECLARATION = re.compile(rb"\A<\?xml\s[^>]*\?>")
# XML forbids these, but many producers copy them from a test's output.
_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_CONTROL_REFERENCE = re.compile(
    rb"&#(?i:0*(?:[0-8]|1[124-9]|2\d|3[01])|x0*(?:[0-8bcef]|1[\da-f]|fff[ef]|d[89a-f][\da-f]{2}));"
)
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")


class FolderHints(NamedTuple):
    """What the folders above a report say about its tests, where PyTorch's CI has named them."""

    file: str = ""
    variant: Variant = ()


def read_folder(folders: Sequence[str]) -> FolderHints:
    """`folders` lead to the report; only the nearest two can be PyTorch's."""
    for distance in (2, 1):
        name = folders[-distance] if len(folders) >= distance else ""
        backend = _BACKEND_FOLDER.fullmatch(name)
        # `dist-packages` and `dist-reports` name no backend.
        if backend and not backend[2] and backend[1] not in backends():
            continue
        if backend or name in _RUNNER_FOLDERS:
            values = {"backend": backend[1], "init": backend[2]} if backend else {}
            variant = make_variant({key: value for key, value in values.items() if value})
            return FolderHints(module_file(folders[-1]) if distance == 2 else "", variant)
    return FolderHints()


def module_file(dotted: str) -> str:
    return dotted.replace(".", "/") + ".py"


def suite_name(name: str) -> str:
    """Without the time that unittest-xml-reporting appends."""
    return re.sub(r"-\d{14}$", "", name)


def find_scope(classname: str, file: str, suites: Sequence[str], folder: FolderHints) -> tuple[Scope, bool]:
    """The scope, and whether its file was only guessed from a dotted name."""
    file = file.replace("\\", "/").removeprefix("./")
    classname = "" if classname == "__main__" else classname.removeprefix("__main__.")
    if file and not file.endswith(".py"):
        return Scope(file, (classname,) if classname else (), folder.variant), False
    parts = classname.split(".") if classname else []
    for stated in (folder.file, file):
        if stated and (end := _end_of_module(stated, parts)):
            return Scope(stated, tuple(parts[end:]), folder.variant), False
    module = len(parts)
    while module and parts[module - 1].lstrip("_")[:1].isupper():
        module -= 1
    names_module = any(map(_TEST_MODULE.fullmatch, parts[:module])) or (module and "pytest" in suites)
    # A lone lower-case word beside a file is a class, and in `FooTest.cc` or `a b.c` nothing is a module.
    if names_module and not (file and len(parts) == 1) and not re.search(r"[\s:/]", classname):
        # Where `file` disagrees, the test is inherited, and `file` holds its base class.
        return Scope(module_file(".".join(parts[:module])), tuple(parts[module:]), folder.variant), True
    if folder.file and (not file or re.search(r"/_internal/|(site|dist)-packages/", file)):
        file = folder.file
    if file:
        return Scope(file, tuple(parts), folder.variant), False
    classes = (classname,) if classname else tuple(name for name in suites if name not in ("", "pytest"))
    return Scope("", classes, folder.variant), False


def _end_of_module(file: str, parts: list[str]) -> int:
    """How many parts of a dotted name spell this file, from the same root or another; 0 where none do."""
    path = Scope(file, ()).steps()
    for end in range(len(parts), 0, -1):
        shared = min(end, len(path))
        if shared and tuple(parts[end - shared : end]) == path[-shared:]:
            # `Foo` in Foo.py is the class.
            return 0 if end == len(parts) == 1 and parts[0][:1].isupper() else end
    return 0


@dataclass(slots=True)
class Element:
    """An element inside a testcase. A text that is too long loses its middle as it streams by."""

    tag: str
    attributes: dict[str, str]
    text: list[str] = field(default_factory=list)
    size: int = 0

    def append(self, text: str) -> None:
        self.text.append(text)
        self.size += len(text)
        if self.size > 4 * TEXT_LIMIT:
            whole = "".join(self.text)
            self.text = [whole[: TEXT_LIMIT // 2], "\n[...]\n", whole[-TEXT_LIMIT // 2 :]]
            self.size = TEXT_LIMIT

    def message(self) -> str:
        if message := self.attributes.get("message"):
            if message in COLLECTION and (cause := self.collection_cause()):
                message = f"{message}: {cause}"
            return clip(message, MESSAGE_LIMIT)
        lines = "".join(self.text).strip().splitlines() or [""]
        # Python names the error below its traceback, and other languages above.
        return lines[-1 if lines[0].startswith("Traceback") else 0].strip()[:MESSAGE_LIMIT]

    def collection_cause(self) -> str:
        text = "".join(self.text).strip()
        if self.tag == "skipped":
            start = _SKIP_TUPLE.search(text)  # ('test_x.py', 2, 'Skipped: why')
            return text[start.end() : -2] if start else ""
        raised = [line[1:].strip() for line in text.splitlines() if line.startswith("E  ")]
        return next((line for line in reversed(raised) if _EXCEPTION.match(line)), "".join(raised[:1]))

    def attempt(self, duration: float, ranks: tuple[RankReport, ...] = ()) -> Attempt:
        kind: FailureKind = "error" if self.tag.endswith("rror") else "assertion"
        return Attempt("failed", duration, kind, self.message(), "".join(self.text).strip(), ranks=ranks)


def judge(case: Mapping[str, str], elements: Sequence[Element], seconds: float, *, details: bool) -> Record:
    failures = [each for each in elements if each.tag in ("failure", "error")]
    reruns = [each for each in elements if each.tag in RERUNS]
    skips = [each for each in elements if each.tag == "skipped"]
    if not (failures or reruns):
        return _skip(skips[-1], seconds) if skips else _by_status(case, seconds)
    first, *rest = *failures, *reruns
    message = first.message()
    is_unexpected = _UNEXPECTED_PASS.match(message) or first.attributes.get("type") == "UnexpectedSuccess"
    if len(failures) == 1 and is_unexpected:
        return Case("xpassed", seconds, message)
    # Surefire writes rerunFailure only for a test that never passed.
    passed = not failures and not skips and first.tag not in ("rerunFailure", "rerunError")
    outcome: Outcome = "flaky" if passed else "failed"
    if not details:
        return Case(outcome, seconds, message)
    output = [(each.tag, "".join(each.text).strip()) for each in elements if each.tag in OUTPUT]
    ranks = tuple(RankReport(tag, output=text) for tag, text in output if text)
    attempts = (first.attempt(0.0 if passed else seconds, ranks), *(each.attempt(0.0) for each in rest))
    return Case(outcome, seconds, message, (*attempts, Attempt("passed", seconds)) if passed else attempts)


def _skip(skip: Element, seconds: float) -> Record:
    message = sys.intern(skip.message())  # One copy of a reason that thousands share.
    if message == "xfail-marked test passes unexpectedly":
        return seconds
    is_expected = "xfail" in skip.attributes.get("type", "").lower() or message == "expected test failure"
    return Case("xfailed" if is_expected else "skipped", seconds, message)


def _by_status(case: Mapping[str, str], seconds: float) -> Record:
    """Some producers, such as GoogleTest and CTest, state the outcome in an attribute."""
    for status in (case.get("status", "").lower(), case.get("result", "").lower()):
        if status in _STATUSES:
            return Case(_STATUSES[status], seconds, f"status: {status}")
    return seconds


def clean_utf8(chunks: Iterator[bytes], warn: Callable[[str], None]) -> Iterator[bytes]:
    """The file as tools and editors really save it, made valid. The first chunk holds any declaration."""
    held = b""
    started = False
    for text in _decoded(chunks, warn):
        if not text.isascii():
            text = text.replace("\ufffe", "").replace("\uffff", "")
        data = held + text.encode("utf-8", "replace")
        if not started:
            data = data.lstrip()
            started = bool(data)
            # It no longer names the encoding. Its line breaks stay, for the line numbers in errors.
            data = _DECLARATION.sub(lambda found: b"\n" * found[0].count(b"\n"), data, count=1)
        # A character reference may continue in the next chunk.
        cut = data.rfind(b"&", -12)
        data, held = (data, b"") if cut < 0 else (data[:cut], data[cut:])
        yield _without_controls(data)
    yield _without_controls(held)


def _without_controls(data: bytes) -> bytes:
    if b"\x1b" in data:
        data = _COLOUR.sub(b"", data)
    return _CONTROL_REFERENCE.sub(b"", data.translate(None, _CONTROLS))


def _decoded(chunks: Iterator[bytes], warn: Callable[[str], None]) -> Iterator[str]:
    """chardet is asked at the first chunk that is not ASCII, since to load it takes a tenth of a second."""
    declaration = b""
    for chunk in chunks:
        if chunk.isascii() and b"\0" not in chunk:
            declaration = declaration or chunk[: chunk.find(b">") + 1]
            yield chunk.decode("ascii")
            continue
        import chardet

        sample = declaration + chunk
        found = chardet.detect(sample, max_bytes=len(sample), include_encodings=_ENCODINGS.split())
        encoding = found["encoding"] or "utf-8"  # It names none for a report with a test's binary output.
        if found["confidence"] < _SURE and not encoding.lower().startswith("utf"):
            warn(f"its encoding is unclear, and was taken for {encoding}; save the file as UTF-8")
        yield from codecs.iterdecode(chain([chunk], chunks), encoding, "backslashreplace")
