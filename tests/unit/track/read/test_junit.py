"""Reading other producers' JUnit: dialects, reruns, containers, damage and limits."""

import csv
import gzip
import io
import subprocess
import sys
import tarfile
import zipfile
from collections import Counter

import pytest
from junitparser import JUnitXml

from disttest.core.errors import InputError
from disttest.track.read import files
from disttest.track.read import junit as junit_reader
from disttest.track.read.load import load_run, read_report
from support.reports import END, case, failed, junit, passed, write_run

ELEMENT = {"passed": "passed", "flaky": "passed", "skipped": "skipped", "xfailed": "skipped"}
# Where several elements are one test, by the notes in expected.tsv.
MERGED = {
    "made-pytest-teardown-duplicates.xml": Counter(failed=1),
    "duplicates-pass-then-fail.xml": Counter(passed=1, failed=1),
}


def outcomes(path):
    return {result.id: result.outcome for result in load_run(path).results}


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


@pytest.fixture
def save(tmp_path):
    def save(content, name="report.xml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def test_every_dialect_in_the_corpus(corpus):
    rows = list(csv.DictReader((corpus / "junit/expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert len(rows) > 20
    for row in rows:
        expected = Counter({kind: int(row[kind]) for kind in ("passed", "failed", "skipped")})
        found = Counter(ELEMENT.get(o, "failed") for o in outcomes(corpus / "junit" / row["file"]).values())
        assert found + MERGED.get(row["file"], Counter()) == expected, row["file"]


def test_real_runs_agree_with_junitparser(corpus):
    paths = [*corpus.glob("runs/*.xml"), *corpus.glob("junit/*horovod*.xml")]
    assert paths
    for path in paths:
        cases = [case for suite in JUnitXml.fromfile(str(path)) for case in suite]
        theirs = [(f"{c.classname}.{c.name}", c.is_passed, c.time) for c in cases]
        ours = [
            (
                r.id.replace(".py::", ".").replace("::", ".").replace("/", "."),
                r.outcome == "passed",
                r.duration,
            )
            for r in load_run(path).results
        ]
        assert sorted(ours) == sorted(theirs)


@pytest.mark.parametrize(
    ("attributes", "place", "expected"),
    [
        ({"classname": "C", "file": "distributed/test_x.py"}, "", "distributed/test_x.py::C::t"),
        ({"classname": "test.distributed.test_x.C.D"}, "", "test/distributed/test_x.py::C::D::t"),
        ({"classname": "pkg.test_x"}, "", "pkg/test_x.py::t"),
        ({"classname": "__main__.C"}, "", "C::t"),
        ({"classname": "test.test_x.lower", "file": "test\\test_x.py"}, "", "test/test_x.py::lower::t"),
        ({"classname": "test_x.C", "file": "torch/testing/base.py"}, "", "test_x.py::C::t"),
        (
            {"classname": "__main__.C"},
            "dist-gloo-init-env/a.test_x",
            "a/test_x.py::C::t@backend=gloo,init=env",
        ),
        ({"classname": "test.a.test_x.C"}, "dist-nccl/a.test_x", "a/test_x.py::C::t@backend=nccl"),
        ({"classname": "C", "file": "torch/_internal/b.py"}, "python-unittest/test_x", "test_x.py::C::t"),
        ({"classname": "C"}, "dist-packages/test_x", "C::t"),
    ],
)
def test_ids(save, attributes, place, expected):
    assert list(outcomes(save(junit(case("t", **attributes)), f"{place or '.'}/r.xml"))) == [expected]


@pytest.mark.parametrize(
    ("sequence", "expected", "if_retries"),
    [
        ("failed passed", "failed", "flaky"),
        ("failed passed skipped", "failed", "flaky"),
        ("failed flaky", "failed", "flaky"),
        ("flaky passed", "flaky", "flaky"),
        ("failed skipped", "failed", "failed"),
        ("failed xfailed", "failed", "failed"),
        ("passed error", "failed", "failed"),
        ("failed passed failed", "failed", "failed"),
        ("skipped passed", "passed", "passed"),
        ("passed skipped", "passed", "passed"),
    ],
)
def test_repeats_become_one_result(save, sequence, expected, if_retries):
    cases = [case("t", outcome) for outcome in sequence.split()]
    # Also as files whose names sort against their times, as PyTorch's random names may.
    for minute, text in enumerate(cases):
        tree = save(junit(text, timestamp=f"2026-01-05T10:0{minute}:00"), f"tree/{9 - minute}.xml").parent
    for path in (save(junit(*cases, suite="unit")), tree):
        assert list(outcomes(path).values()) == [expected]
        assert [each.outcome for each in read_report([path], as_retries=True).run().results] == [if_retries]


@pytest.mark.parametrize(
    ("text", "is_whole"),
    [
        ('<testsuite failures="1"/>', False),
        ('<testsuite errors=" 1"><testcase name="t"/></testsuite>', False),
        ('<testsuite failures="1" errors="1"><testcase name="t"><error/></testcase></testsuite>', False),
        ('<testsuite failures="1"><testcase name="t"><rerun/></testcase></testsuite>', False),
        ('<testsuites errors="1"><testsuite><testcase name="t"/></testsuite></testsuites>', False),
        ('<testsuite><testcase name="t"><error/></testcase><testsuite errors="1"/></testsuite>', False),
        ('<testsuite><testcase name="t"/><error message="in a fixture"/></testsuite>', False),
        ('<testsuite tests="9" failures="" errors="-1"><testcase name="t"/></testsuite>', True),
        ('<testsuite errors="1"><testcase name="t"><failure/></testcase></testsuite>', True),
        ('<testsuite failures="1"><testcase name="t" status="fail"/></testsuite>', True),
        ('<testsuite failures="1"><testcase name="t"><flakyFailure/></testcase></testsuite>', True),
    ],
)
def test_a_failure_that_no_case_has_makes_the_report_incomplete(save, text, is_whole):
    report = read_report([save(text)], details=False)
    assert report.run().finished == is_whole
    assert ["report.xml is incomplete" in hole for hole in report.holes()] == [True] * (not is_whole)


def test_no_whole_report_of_the_corpus_is_incomplete(corpus):
    incomplete = {path.name for path in corpus.rglob("*.xml") if read_report([path]).holes()}
    assert incomplete == {"empty-header-claims-tests.xml", "truncated-pytest.xml"}


def test_pytests_own_report_of_subtests_and_reruns_is_whole(project):
    tests = """
        import pytest
        attempts = []
        @pytest.mark.flaky(reruns=2)
        def test_flaky(): attempts.append(1); assert len(attempts) == 3
        @pytest.mark.flaky(reruns=1)
        def test_broken(): assert 0, "for good"
        def test_parts(subtests):
            for part in range(6):
                with subtests.test(part=part): assert part > 1
    """
    pytest.importorskip("pytest", minversion="9", reason="it has no subtests")
    project.write("test_a.py", tests)
    command = [sys.executable, "-m", "pytest", "-p", "pytest_rerunfailures", "--junitxml=r.xml"]
    subprocess.run(
        command, cwd=project.path, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}, capture_output=True
    )
    run = read_report([project.path / "r.xml"]).whole_run()
    assert [result.outcome for result in run.results] == ["flaky", "failed", "failed"]


def test_passes_that_the_header_counts_are_no_failed_attempts(save):
    """As under `pytest --dist each`. A baseline would forgive a test that it took for flaky."""
    text = junit(case("t"), case("t")).replace("<testsuite ", '<testsuite tests="2" ')
    assert list(outcomes(save(text)).values()) == ["passed"]


@pytest.mark.parametrize(
    ("children", "expected"),
    [
        ("<rerun/>", "flaky"),
        ("<flakyError/>", "flaky"),
        ("<rerun/><skipped/>", "failed"),
        ("<skipped/><error/>", "failed"),
        ('<failure message="[XPASS(strict)] why"/>', "xpassed"),
        ("<system-out><![CDATA[<failure/>]]></system-out>", "passed"),
    ],
)
def test_children_of_one_testcase(save, children, expected):
    assert outcomes(save(junit(f'<testcase name="t">{children}</testcase>'))) == {"t": expected}


def test_equal_names_in_different_suites_are_different_tests(save):
    save(junit(case("t", "failed"), suite="gloo"), "tree/1.xml")
    assert outcomes(save(junit(case("t"), suite="nccl"), "tree/2.xml").parent) == {
        "test_a.py::TestA::t@testsuite=gloo": "failed",
        "test_a.py::TestA::t@testsuite=nccl": "passed",
    }


def test_repeats_that_name_no_file_are_doubted(save):
    for name in ("1", "2"):
        path = save(junit(case("t", classname="__main__.C")), f"tree/{name}.xml")
    assert "taken for one test" in read_report([path.parent]).warnings[0]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("1,234.56", 1234.56), ("6,435", 6.435), ("1.234,5", 1234.5), ("2s", 2), ("nan", 0), ("-1", 0), ("", 0)],
)
def test_times(save, text, seconds):
    run = load_run(save(junit(case("a", time=text), case("b", time=text))))
    assert [result.duration for result in run.results] == [seconds, seconds]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("utf-8", "ISO-8859-1").encode("latin-1"),
        lambda text: text.replace("utf-8", "UTF-16 LE"),
        lambda text: "\n  " + text.replace("\n", "\r\n"),
        lambda text: text.replace("<testcase", "<j:testcase").replace("</testcase", "</j:testcase"),
        lambda text: text.replace("why", "\x1b[31mw\0h&#x1B;&#0;y"),
        lambda text: gzip.compress(text.encode()),
        lambda text: zipped({"a/outer.zip": zipped({"r.xml.gz": gzip.compress(text.encode())})}),
        lambda text: zipped({"R.XML": text, "__MACOSX/._R.XML": b"\0\5", "log.txt": "x"}),
    ],
)
def test_files_as_they_are_saved_and_packed(save, resave):
    text = junit(case("größe"), case("b", "skipped", "why"))
    assert load_run(save(resave(text), "other")) == load_run(save(text))


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("ISO-8859-1", "señor"),
        ("windows-1252", "5€"),
        ("ISO-8859-2", "żółć"),
        ("windows-1251", "тест"),
        ("Shift_JIS", "テスト"),
        ("GBK", "测试"),
        ("UTF-32", "😀"),
    ],
)
def test_a_declared_encoding_holds_until_an_editor_saves_as_utf8(save, encoding, name):
    text = junit(case(name, classname="")).replace("utf-8", encoding)
    for data in (text.encode(encoding), text.encode()):
        report = read_report([save(data)])
        assert ([result.id for result in report.run().results], report.warnings) == ([name], [])


def test_a_guessed_encoding_is_named(save):
    report = read_report([save(junit(case("größe", classname="")).encode("cp1252"))])
    assert report.run().results[0].id == "größe"
    assert "report.xml: its encoding is unclear" in report.warnings[0]


def test_bytes_that_fit_no_encoding_keep_two_tests_apart(save, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK", 61)
    text = junit(*(case(name, classname="") for name in ("first", "é", "aX", "aY")))
    text = text.replace('é"', 'é"' + " " * 100)
    data = text.encode().replace(b"aX", b"a\xfe").replace(b"aY", b"a\xff")
    assert list(outcomes(save(data))) == ["first", "é", "a\\xfe", "a\\xff"]


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-8", "é"), ("utf-8", "😀"), ("utf-8", "\0é"), ("koi8-r", "тест")]
)
def test_text_beyond_ascii_may_begin_anywhere_in_a_chunk(save, monkeypatch, encoding, name):
    text = junit(*(case(each, classname="") for each in ("first", name, "я"))).replace("utf-8", encoding)
    path = save(text.encode(encoding))
    for size in range(40, 200):
        monkeypatch.setattr(files, "_CHUNK", size)
        assert list(outcomes(path)) == ["first", name.strip("\0"), "я"], size


def test_a_reference_across_two_chunks(save, monkeypatch):
    text = junit(*(case(f"größe{number}", "skipped", "a&b") for number in range(50))).replace('b"', '&#27;b"')
    whole = load_run(save(text))
    monkeypatch.setattr(files, "_CHUNK", 61)
    assert load_run(save(text)) == whole
    assert {result.reason for result in whole.results} == {"a&b"}


@pytest.mark.parametrize("nothing", ["", "<!-- nothing yet -->", '<?xml version="1.0"?>', "<testsu"])
def test_a_file_without_elements_is_a_hole_in_its_tree(save, nothing):
    save(nothing, "tree/b.xml")
    report = read_report([save(junit(case("t")), "tree/a.xml").parent])
    assert [result.outcome for result in report.whole_run().results] == ["passed", "not_run"]
    assert "b.xml is truncated" in report.holes()[0]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_zip_members_with_one_name_are_both_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "r.zip", "w") as archive:
        archive.writestr("junit.xml", junit(case("a", "failed")))
        archive.writestr("junit.xml", junit(case("b")))
    assert list(outcomes(tmp_path / "r.zip").values()) == ["failed", "passed"]


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_zip_of_any_compression(save, method):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", method) as archive:
        archive.writestr("r.xml", junit(*map(case, range(500))))
    with pytest.raises(InputError, match=r"r\.zip"):
        load_run(save(data.getvalue()[:90] + b"\xff" * 8 + data.getvalue()[98:], "r.zip"))


def test_the_nameless_case_of_an_interrupted_pytest_did_not_run(save):
    report = read_report([save(junit(case("t"), '<testcase time="0.000"/>'))])
    assert [(r.outcome, r.fails_run) for r in report.run().results] == [("passed", False), ("not_run", True)]
    assert "pytest was interrupted" in report.stand_ins()[0]


@pytest.mark.parametrize(
    ("sequence", "expected", "attempts"),
    [
        ("passed passed", "flaky", "failed passed"),
        ("passed passed passed", "flaky", "failed failed passed"),
        ("passed skipped", "failed", "failed"),
        ("passed passed xfailed", "failed", "failed failed"),
    ],
)
def test_empty_cases_of_rerunfailures_are_failed_attempts(save, sequence, expected, attempts):
    first, *rest = (case("t", outcome) for outcome in sequence.split())
    report = read_report([save(junit(first, case("of_another_xdist_worker"), *rest))])
    result = report.run().results[0]
    assert (result.outcome, [each.outcome for each in result.attempts]) == (expected, attempts.split())
    assert "pytest-rerunfailures" in report.warnings[0]


def test_a_rerun_that_fails_for_good_shows_its_error(save):
    (result,) = load_run(save(junit(case("t"), case("t"), case("t", "failed", "1 != 2")))).results
    assert (result.outcome, result.failure.message) == ("failed", "1 != 2")


def test_a_run_in_a_tree_or_a_zip_is_read_once(save, tmp_path):
    run = write_run(tmp_path / "tree/run", [passed("a.py::a"), failed("a.py::b")])
    stale = save(junit(case("stale")), "tree/run/junit.xml")
    archive = save(zipped({f"run/{path.name}": path.read_bytes() for path in run.iterdir()}), "artifact.zip")
    assert outcomes(stale.parent.parent) == outcomes(archive) == {"a.py::a": "passed", "a.py::b": "failed"}


def test_a_cut_anywhere_never_makes_a_pass(save):
    text = junit(case("good"), case("bad", "failed"), case("off", "skipped"))
    whole = outcomes(save(text))
    for length in range(text.index("<testsuite "), len(text) - 1):
        run = load_run(save(text[:length]))
        assert not run.finished
        assert {result.id: result.outcome for result in run.results}.items() <= whole.items()
    assert outcomes(save(text.removesuffix(END))) == whole


def test_a_truncated_gz_gives_what_it_holds(save):
    run = load_run(save(gzip.compress(junit(*(case(number) for number in range(2000))).encode())[:-500]))
    assert not run.finished and 1000 < len(run.results) < 2000


def tarred():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("report.xml"))
    return data.getvalue()


def nested(depth):
    return zipped({"inner.zip": nested(depth - 1)}) if depth else junit()


BAD = {
    "not JUnit XML: it starts with <coverage>": "<coverage/>",
    "report.xml:1: not JUnit XML": '{"tests": []}',
    "the file is empty": "",
    "report.xml:3: damaged JUnit XML: mismatched tag": junit("<testcase></failure>"),
    "entity declarations are refused": '<!DOCTYPE t [<!ENTITY a "b">]><testsuite>&a;</testsuite>',
    "deeper than the limit of 100": "<testsuite>" * 101,
    "cannot read the zip file": zipped({"r.xml": junit()})[:-30],
    "found no JUnit report": zipped({"log.txt": "x"}),
    "nested deeper than the limit of 4": nested(6),
    "tar archive": tarred(),
    "damaged gzip": b"\x1f\x8bnonsense!!!",
    "damaged property": junit('<property name="disttest.run" value="[]"/>'),
    "upgrade disttest": junit('<property name="disttest.format" value="2"/>'),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_input_names_the_file_and_the_cause(save, cause):
    with pytest.raises(InputError, match=r"report\.xml") as error:
        load_run(save(BAD[cause]))
    assert cause in str(error.value)


def test_other_xml_in_a_tree_is_passed_over_aloud(save):
    save("<coverage/>", "tree/coverage.xml")
    report = read_report([save(junit(case("t")), "tree/r.xml").parent])
    assert len(report) == 1 and "coverage.xml" in report.warnings[0]


def test_limits(save, monkeypatch):
    path = save("")
    with path.open("wb") as file:
        file.truncate(files.SIZE_LIMIT + 1)
    with pytest.raises(InputError, match="limit of 8 GiB"):
        load_run(path)
    monkeypatch.setattr(files, "EXPANSION_FLOOR", 2**20)
    padded = junit(" " * 2**22)
    for packed in (gzip.compress(padded.encode()), zipped({"r.xml": padded})):
        with pytest.raises(InputError, match="200 times its size"):
            load_run(save(packed))
    monkeypatch.setattr(junit_reader, "TAG_LIMIT", 2**20)
    with pytest.raises(InputError, match="one tag is longer"):
        load_run(save(junit(case("x" * 2**22))))
