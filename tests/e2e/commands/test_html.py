"""The HTML pages, in a real Chromium driven over its debugging pipe."""

import base64
import json
import os
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from disttest.model.machine import Machine
from disttest.model.result import Attempt, RankReport, Result
from support.reports import case, failed, junit, passed, write_run

MARKUP = "</script><script>window.broken=1</script><img src=x onerror='window.broken=1'><!--"
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
ROWS = "[...document.querySelectorAll('#table tbody tr')].map(row => [...row.cells].map(c => c.textContent))"


class Browser:
    def __init__(self, program, profile):
        flags = ["--headless", "--remote-debugging-pipe", "--disable-sync", *QUIET.split()]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        # Chromium reads commands from descriptor 3 and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(
            [*command, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.received, self.events, self.session = b"", [], {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.call(
            "Emulation.setDeviceMetricsOverride", width=1300, height=1000, deviceScaleFactor=1, mobile=False
        )

    def read(self):
        while b"\0" not in self.received:
            assert select.select([self.process.stdout], [], [], 120)[0], "Chromium does not answer"
            chunk = self.process.stdout.read(2**20)
            assert chunk, "Chromium has ended"
            self.received += chunk
        message, _, self.received = self.received.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        command = {"id": 1, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        while "id" not in (message := self.read()):
            pass
        assert "error" not in message, message
        return message["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.read()
        if folder := os.environ.get("DISTTEST_SCREENSHOTS"):
            self.screenshot(Path(folder, f"{path.stem}.png"))

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({selector!r}).innerText")

    def click(self, selector):
        self.value(f"document.querySelector({selector!r}).click()")

    def search(self, text):
        self.value("document.getElementById('search').focus(); document.getElementById('search').select()")
        self.call("Input.insertText", text=text)

    def choose(self, name, label):
        self.value(
            f"{{ const list = document.getElementById({name!r});"
            f"list.value = [...list.options].find(option => option.text === {label!r}).value;"
            "list.dispatchEvent(new Event('input', {bubbles: true})) }"
        )

    def ids(self):
        return [row[0] for row in self.value(ROWS)]

    def assert_clean(self):
        """Nothing fetched, nothing thrown, and nothing that the page's own policy had to block."""
        urls = [request["request"]["url"] for request in self.seen("Network.requestWillBeSent")]
        assert len([url for url in urls if not url.startswith("data:")]) == 1
        assert self.seen("Runtime.exceptionThrown") == self.seen("Log.entryAdded") == []
        assert self.value("[window.broken, document.images.length, document.scripts.length]") == [None, 0, 2]

    def close(self):
        self.process.terminate()
        self.process.communicate()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("Chromium is not installed")
    browser = Browser(program, tmp_path_factory.mktemp("profile"))
    yield browser
    browser.close()


def test_parity_page_summarises_searches_and_filters(project, browser):
    names = ["ok", "broken", "big", "hip", "absent"]
    other = case("other", classname="test_b.TestB")
    project.write("cuda.xml", junit(*map(case, names), other, case("never", "skipped", "off")))
    project.write("xpu.xml", junit(*map(case, names), case("other", "failed", classname="test_b.TestB")))
    project.write(
        "rocm.xml",
        junit(
            case("ok", time=30),
            case("broken", "failed", "RuntimeError: hipErrorInvalidValue"),
            case("big", "skipped", "Need at least 4 CUDA devices"),
            case("hip", "skipped", "skipIfRocm: not yet"),
            other,
        ),
    )
    project.disttest("parity", "rocm.xml", "xpu.xml", "cuda.xml", "--format", "html", "-o", "matrix.html")
    browser.open(project.path / "matrix.html")

    assert "33.3% 2 of 6" in browser.text(".summary")
    assert browser.text("#found") == "5 of 7 tests"
    browser.search("HIPERROR testa")
    assert browser.value(ROWS) == [
        ["test_a.py::TestA::broken", "failedunexplainedRuntimeError: hipErrorInvalidValue", "match", "passed"]
    ]
    browser.click("button[data-show=hardware]")
    assert browser.ids() == ["test_a.py::TestA::big"]
    for label, name in (
        ("in source", "hip"),
        ("slower", "ok"),
        ("ran nowhere", "never"),
        ("missing", "absent"),
    ):
        browser.choose("show", label)
        assert browser.ids() == [f"test_a.py::TestA::{name}"]
    browser.click("button[data-file='test_b.py']")
    assert browser.ids() == ["test_b.py::TestB::other"]
    browser.choose("side", "rocm")
    assert browser.ids() == []
    browser.assert_clean()


def test_text_from_tests_is_never_markup(project, browser):
    test_id = f"<b>a.py::test[{MARKUP}]"
    listed = Result(
        test_id, "skipped", reason=MARKUP, skip_source="skiplist", issue="javascript:window.broken=1"
    )
    write_run(project.path / "here", [listed], machine=Machine("rocm", name=MARKUP), suites=(MARKUP,))
    write_run(project.path / "there", [passed(test_id)])
    project.disttest("parity", "here", "<i>ref=there", "--format", "html", "-o", "markup-parity.html")
    project.disttest("report", "here", "--html", "markup-run.html", "--format", "json")
    for page in ("markup-parity.html", "markup-run.html"):
        browser.open(project.path / page)
        assert browser.ids() == [test_id]
        assert MARKUP in browser.text(".reasons")
        assert MARKUP in browser.text("#table .message")
        assert browser.value("document.querySelectorAll('a, b').length") == 0
        browser.assert_clean()


def test_run_page_shows_each_rank_of_a_failure(project, browser):
    ranks = (RankReport("rank 0", "stopped", "waiting"), RankReport("rank 1", "killed by SIGSEGV", MARKUP))
    crash = Attempt("failed", 1.0, "crash", "rank 1 crashed", "stack of rank 1", "module", ranks=ranks)
    results = [passed("a.py::ok"), Result("a.py::crash", "failed", attempts=(crash,)), failed("b.py::old")]
    write_run(project.path / "run", results, machine=Machine("rocm", 8, name="mi300x8"))
    write_run(project.path / "main", [failed("b.py::old")])
    project.json("report", "run", "--html", "run.html", "--baseline", "main", code=1)
    browser.open(project.path / "run.html")

    assert "2 failing of 3 tests" in browser.text(".summary")
    assert "assumed from mi300x8" in browser.text(".summary")
    browser.choose("show", "new")
    assert browser.ids() == ["a.py::crash"]
    browser.click(".opener")
    shown = browser.text(".details")
    for text in (
        "started warm",
        "stack of rank 1",
        "rank 0: stopped",
        "waiting",
        "killed by SIGSEGV",
        MARKUP,
    ):
        assert text in shown
    browser.click(".opener")
    assert browser.ids() == ["a.py::crash"]
    browser.assert_clean()


def test_a_large_table_draws_one_page_and_searches_all(project, browser):
    head = '<testcase classname="test_{}.T" name="test_{}_x" time="1"'
    heads = [head.format(number % 300, number) for number in range(100_000)]
    project.write("cuda.xml", junit(*(head + "/>" for head in heads)))
    project.write("rocm.xml", junit(*(head + "><skipped message='no'/></testcase>" for head in heads[::4])))
    project.disttest("parity", "rocm.xml", "cuda.xml", "--format", "html", "-o", "large.html")
    browser.open(project.path / "large.html")

    assert browser.text("#found") == "100,000 of 100,000 tests"
    assert len(browser.ids()) == 200
    browser.click("#more")
    assert len(browser.ids()) == 400
    browser.search("test_99999_")
    assert browser.ids() == ["test_99.py::T::test_99999_x"]
    browser.assert_clean()
