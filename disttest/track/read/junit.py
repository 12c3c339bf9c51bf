"""Stream one JUnit document, of any dialect, into compact records."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pyexpat import ExpatError, ParserCreate, errors

from disttest.core.errors import InputError
from disttest.core.result import Attempt, Result, Run, RunInfo, stand_in
from disttest.core.text import counted
from disttest.report.journal import from_json
from disttest.report.junit import (
    ENVIRONMENT_PROPERTY,
    FORMAT_PROPERTY,
    FORMAT_VERSION,
    RESULT_PROPERTY,
    RUN_PROPERTY,
    SURVEY_PROPERTY,
    case_names,
)
from disttest.track.read import dialects
from disttest.track.read.dialects import COLLECTION, OUTPUT, RERUNS, VERDICTS, Element, FolderHints
from disttest.track.table import Case, Record, Records, Scope, Table, add, as_case, locate, record_of, retried

# No producer comes near these limits, which keep a damaged file from using up the memory.
DEPTH_LIMIT = 100
TAG_LIMIT = 64 * 2**20

_KEPT = frozenset((*VERDICTS, *RERUNS, *OUTPUT))
# Surefire's header counts each failed attempt. pytest's leaves out PyTorch's `rerun`.
_COUNTED = frozenset(("failure", "error", *RERUNS)) - {"rerun"}
_RERUN_MESSAGE = "failed and was rerun; pytest-rerunfailures does not record the error"


class OtherXml(InputError):
    """XML of another kind, such as the coverage report beside a job's test reports."""


@dataclass
class Document:
    """What one process reported: a file, or one session of pytest in a file that holds several."""

    name: str
    tables: dict[str, Table] = field(default_factory=dict)
    """By the name of the testsuite where that may be all that tells two tests apart, and else by `""`."""
    guessed: set[str] = field(default_factory=set)
    """Files that were read off a dotted name, whose root is unknown."""
    runs: list[Run] = field(default_factory=list)
    """The disttest runs that it comes from, without their results."""
    timestamp: str = ""
    incomplete: str = ""
    """Why it lacks some of its tests, as words to follow its name."""
    warnings: list[str] = field(default_factory=list)


def _count(header: dict[str, str], name: str) -> int:
    digits = re.match(r"\s*([0-9]{1,18})", header.get(name, ""))
    return int(digits[1]) if digits else 0


class _Durations(dict[str, float]):
    """Plain numbers of seconds by their text. Most recur, and one object for each saves memory and time."""

    def __missing__(self, text: str) -> float:
        try:
            value = float(text)
        except ValueError:
            raise KeyError(text) from None
        value = value if 0 <= value < 1e9 else 0.0
        if len(self) < 100_000:
            self[text] = value
        return value


class JunitReader:
    """The handlers for expat, which builds no tree, and what they know about the open elements."""

    def __init__(self, name: str, folder: FolderHints, details: bool, as_retries: bool) -> None:
        """Without `details`, tracebacks and output are dropped as they stream by."""
        self.folder, self.details, self.as_retries = folder, details, as_retries
        self.document = Document(name)
        self.documents = [self.document]
        self.root_name = ""
        self.by_pytest = False
        self.repeats: dict[tuple[int, str], tuple[Records, list[Record]]] = {}
        """Each test that the open session of pytest reported again: where it is kept, and its cases."""
        self.cases = 0
        """The number of testcases in the open suite."""
        self.failures = 0
        self.failures_due: list[tuple[int, int]] = []
        """For each open suite, and the root: the failures before it, and how many its header counts."""
        self.parser = ParserCreate("utf-8")
        self.parser.buffer_text = True
        self.parser.EntityDeclHandler = self.refuse_entity
        self.parser.StartElementHandler = self.start_root
        self.parser.EndElementHandler = self.end
        self.has_root = False
        self.depth = 0
        self.suites: list[dict[str, str]] = []
        self.groups: dict[tuple[str | None, str | None], Records] = {}
        """The tests of the open suite, by `classname` and `file`."""
        self.case: dict[str, str] | None = None
        """The attributes of the open testcase."""
        self.case_depth = 0
        self.children: list[Element] = []
        self.unnamed = 0
        self.durations = _Durations()
        self.own_results: dict[tuple[str, str], list[Result]] = {}
        """Results that disttest's own properties hold, until their testcases come."""
        self.run_properties: set[str] = set()
        """Each of our suites repeats the description of its run, which counts once."""

    def read(self, chunks: Iterator[bytes], named: bool) -> list[Document]:
        """A file that ends before its first element is truncated, unless the user `named` it as a report."""
        name = self.document.name
        size = 0
        try:
            for chunk in dialects.clean_utf8(chunks, self.document.warnings.append):
                self.parser.Parse(chunk)
                size += len(chunk)
                if size - self.parser.CurrentByteIndex > TAG_LIMIT:
                    raise self.error(f"one tag is longer than the limit of {TAG_LIMIT >> 20} MiB")
        except ExpatError as error:
            what = "damaged JUnit XML" if self.has_root else "not JUnit XML"
            cause = errors.messages[error.code]
            raise InputError(f"{name}:{error.lineno}: {what}: {cause} at column {error.offset + 1}") from None
        try:
            self.parser.Parse(b"", True)
        except ExpatError:
            if named and size and not self.has_root:
                raise InputError(f"{name}: not JUnit XML: it has no <testsuite>") from None
            self.document.incomplete = "is truncated; only the tests before the cut were read"
            # A test that was cut off before its verdict must not count as passed.
            if self.case is not None and any(child.tag in VERDICTS for child in self.children):
                self.end("testcase")
            self.find_reruns(0)
        return self.documents

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.document.name}:{self.parser.CurrentLineNumber}: {cause}")

    def refuse_entity(self, *declaration: object) -> None:
        raise self.error("entity declarations are refused; JUnit has no use for them")

    def start_root(self, tag: str, attributes: dict[str, str]) -> None:
        if tag.rpartition(":")[2] not in ("testsuites", "testsuite"):
            raise OtherXml(f"{self.document.name}: not JUnit XML: it starts with <{tag[:80]}>")
        self.has_root = True
        self.root_name = attributes.get("name", "")
        self.parser.StartElementHandler = self.start
        self.start(tag, attributes)

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "testcase" and self.case is None:
            self.case = attributes
            self.cases += 1
            return
        if ":" in tag:
            return self.start(tag.rpartition(":")[2], attributes)
        self.depth += 1
        if self.depth > DEPTH_LIMIT:
            raise self.error(f"elements are nested deeper than the limit of {DEPTH_LIMIT}")
        if self.case is None:
            self.start_outside_case(tag, attributes)
            return
        self.case_depth += 1
        if tag == "testcase":
            raise self.error("damaged JUnit XML: a <testcase> inside another")
        if self.case_depth == 1 and tag in _KEPT and (self.details or tag not in OUTPUT):
            child = Element(tag, attributes)
            self.children.append(child)
            self.failures += tag in _COUNTED
            if self.details or attributes.get("message", "") in ("", *COLLECTION):
                self.parser.CharacterDataHandler = child.append

    def start_outside_case(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("testsuites", "testsuite"):
            counts = (_count(attributes, "failures"), _count(attributes, "errors"))
            self.failures_due.append((self.failures, sum(counts)))
        if tag == "testsuite":
            self.start_suite(attributes)
        elif tag in ("failure", "error"):
            self.document.incomplete = f"is incomplete: one <{tag}> in it belongs to no test"
        elif tag == "property" and attributes.get("name", "").startswith("disttest."):
            try:
                self.read_property(attributes["name"], attributes["value"])
            except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
                raise self.error(f"damaged property {attributes['name'][:200]!r}: {error!r}") from None

    def start_suite(self, attributes: dict[str, str]) -> None:
        self.suites.append(attributes)
        self.groups, self.cases = {}, 0
        name, root = attributes.get("name"), self.root_name
        # One of our own suites may be called `pytest` too.
        self.by_pytest = root == "pytest tests" or (name == "pytest" and root != "disttest")
        if self.by_pytest and self.document.tables:
            self.document = Document(self.document.name)
            self.documents.append(self.document)
        self.document.timestamp = self.document.timestamp or attributes.get("timestamp", "")

    def read_property(self, name: str, value: str) -> None:
        if name.startswith(RESULT_PROPERTY):
            result = from_json({"id": name[len(RESULT_PROPERTY) :], **json.loads(value)}, Result)
            self.own_results.setdefault(case_names(result.id), []).append(result)
        elif name == FORMAT_PROPERTY and int(value) > FORMAT_VERSION:
            raise self.error(f"written in format {value} by a newer disttest; upgrade disttest")
        elif name == RUN_PROPERTY and value not in self.run_properties:
            self.run_properties.add(value)
            header = json.loads(value)
            info = from_json(header["run"], RunInfo)
            self.document.runs.append(Run(info, (), float(header["duration"]), bool(header["finished"])))
        elif name == SURVEY_PROPERTY and (runs := self.document.runs):
            runs[-1] = replace(runs[-1], info=replace(runs[-1].info, surveys=(*runs[-1].info.surveys, value)))
        elif name == ENVIRONMENT_PROPERTY and (runs := self.document.runs):
            environment = from_json(json.loads(value), dict[str, str])
            runs[-1] = replace(runs[-1], info=replace(runs[-1].info, environment=environment))

    def end(self, tag: str) -> None:
        case = self.case
        if tag != "testcase" or case is None:
            return self.end_other(tag)
        self.case = None
        # A plain pass in a known class is nearly every element of a large report, so it takes no call.
        if not (self.children or self.own_results or "status" in case or "result" in case):
            try:
                tests = self.groups[case.get("classname"), case.get("file")]
                name = case["name"]
                duration = self.durations[case["time"]]
            except KeyError:
                pass
            else:
                if name and name not in tests and "::" not in name:
                    tests[name] = duration
                    return
        self.add_case(case)
        self.children = []

    def end_other(self, tag: str) -> None:
        if ":" in tag:
            return self.end(tag.rpartition(":")[2])
        self.depth -= 1
        if self.case is not None:
            self.case_depth -= 1
            if not self.case_depth:
                self.parser.CharacterDataHandler = None
        elif tag in ("testsuites", "testsuite"):
            self.check_header(*self.failures_due.pop())
            if tag == "testsuite":
                self.find_reruns(_count(self.suites.pop(), "tests"))
                self.groups = {}

    def check_header(self, before: int, due: int) -> None:
        """Only failures are checked. Subtests raise a header's count of tests, and reruns are not in it."""
        if (found := self.failures - before) < due and not self.document.incomplete:
            self.document.incomplete = (
                f"is incomplete: its header counts {counted(due, 'failure')}, and its tests have {found:,}"
            )

    def add_case(self, case: dict[str, str]) -> None:
        classname, file, name = case.get("classname"), case.get("file"), case.get("name", "")
        if self.own_results and (result := self.take_own_result(classname or "", name)):
            scope, name = locate(result.id)
            add(self.tests_of(scope), name, record_of(result, details=self.details), as_retry=self.as_retries)
            return
        record = dialects.judge(case, self.children, self.seconds(case.get("time", "")), details=self.details)
        if isinstance(record, Case) and record.outcome == "failed":
            # A failure that only the testcase's `status` states is in the header too.
            self.failures += all(child.tag in OUTPUT for child in self.children)
        if not classname and isinstance(record, Case) and record.message.startswith("collection "):
            # pytest's way to report a file that failed to import, or skipped itself.
            self.document.guessed.add(file := file or dialects.module_file(name))
            add(self.tests_of(Scope(file, (), self.folder.variant)), "", record)
            return
        if not (name or classname or self.children) and (self.by_pytest or case.keys() == {"time"}):
            # pytest names a case when its first phase ends, which a signal can prevent.
            cut = stand_in("interrupted", f"pytest was interrupted in a test of {self.document.name}")
            scope, name = locate(cut.id)
            add(self.tests_of(scope), name, record_of(cut))
            return
        if not name:
            self.unnamed += 1
            name = f"(unnamed {self.unnamed})"
        if name == classname and not file:
            classname = None  # CTest has no classes, and repeats the name.
        outer, colons, _ = name.partition("[")[0].rpartition("::")
        if outer and name[len(outer) + len(colons) :]:
            # Divided as its id will be, or the test would not be found again by that id.
            inner = self.open_group(classname or "", file or "", tuple(outer.split("::")))
            self.add_attempt(inner, name[len(outer) + len(colons) :], record)
            return
        tests = self.groups.get((classname, file))
        if tests is None:
            tests = self.groups[classname, file] = self.open_group(classname or "", file or "")
        self.add_attempt(tests, name, record)

    def add_attempt(self, tests: Records, name: str, record: Record) -> None:
        if self.by_pytest and name in tests:
            _, cases = self.repeats.setdefault((id(tests), name), (tests, [tests[name]]))
            cases.append(record)
        add(tests, name, record, as_retry=self.as_retries)

    def find_reruns(self, tests_in_header: int) -> None:
        """pytest-rerunfailures and flaky write a failed attempt as an empty case, and do not count it."""
        repeats, self.repeats = self.repeats, {}
        rerun = []
        for (_, name), (tests, cases) in repeats.items() if tests_in_header != self.cases else ():
            *earlier, last = map(as_case, cases)
            if not last.fails_run and all(each.outcome == "passed" for each in earlier):
                failures = tuple(Attempt("failed", each.duration, message=_RERUN_MESSAGE) for each in earlier)
                tests[name] = retried(Case("failed", last.duration, _RERUN_MESSAGE, failures), last)
                rerun.append(name)
        if rerun:
            self.document.warnings.append(
                f"pytest reported {counted(len(rerun), 'test')} more than once, such as {rerun[0]}; "
                "the earlier, empty cases were taken for failed attempts, which is how "
                "pytest-rerunfailures writes them"
            )

    def take_own_result(self, classname: str, name: str) -> Result | None:
        waiting = self.own_results.get((classname, name))
        if not waiting:
            return None
        result = waiting.pop(0)
        if not waiting:
            del self.own_results[classname, name]
        # A failure that another tool added since must not be lost.
        edited = not result.fails_run and any(child.tag in ("failure", "error") for child in self.children)
        return None if edited else result

    def open_group(self, classname: str, file: str, inner: tuple[str, ...] = ()) -> Records:
        names = [dialects.suite_name(suite.get("name", "")) for suite in self.suites]
        if not file and self.suites and len(named := self.suites[-1].get("file", "")) > len(".py"):
            file = named
        scope, guessed = dialects.find_scope(classname, file, names, self.folder)
        if guessed:
            self.document.guessed.add(scope.file)
        suite = names[-1] if names else ""
        telling = classname and suite not in ("pytest", classname, scope.file, *scope.classes)
        return self.tests_of(scope._replace(classes=scope.classes + inner), suite if telling else "")

    def tests_of(self, scope: Scope, suite: str = "") -> Records:
        return self.document.tables.setdefault(suite, {}).setdefault(scope, {})

    def seconds(self, text: str) -> float:
        if "," in text:
            # "6,435" has a decimal comma, unless the suite's own time shows that this producer writes points.
            points = bool(self.suites) and "." in self.suites[-1].get("time", "")
            grouped = text.rfind(".") > text.rfind(",") or text.count(",") > 1
            grouped = grouped or (points and bool(re.fullmatch(r"[1-9]\d{0,2},\d{3}", text)))
            text = text.replace(",", "") if grouped else text.replace(".", "").replace(",", ".")
        try:
            return self.durations[text.removesuffix("s")]
        except KeyError:
            return 0.0
