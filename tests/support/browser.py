"""A real Chromium, driven over its debugging pipe. Set DISTTEST_SCREENSHOTS to a folder to see each page."""

import base64
import json
import os
import select
import shutil
import subprocess
from pathlib import Path

import pytest

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
KEY_CODES = {"Tab": 9, "Enter": 13, "/": 191}


class Browser:
    def __init__(self, program, profile):
        flags = ["--headless", "--remote-debugging-pipe", "--disable-sync", *QUIET.split()]
        # Coming back to a page then loads it anew, and the browser restores its form controls.
        flags += ["--disable-features=BackForwardCache"]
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

    def resize(self, width, height):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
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

    def load(self, method, **params):
        self.events.clear()
        self.call(method, **params)
        while not self.seen("Page.loadEventFired"):
            self.read()

    def open(self, path, view="", size=(1300, 1000)):
        """`view` is the end of an address, from its `#`."""
        self.load("Page.navigate", url="about:blank")
        self.resize(*size)
        self.load("Page.navigate", url=path.as_uri() + view)
        if folder := os.environ.get("DISTTEST_SCREENSHOTS"):
            self.screenshot(Path(folder, f"{path.stem}.png"))

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({selector!r}).innerText")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(node => node.textContent)")

    def click(self, selector):
        self.value(f"document.querySelector({selector!r}).click()")

    def click_on(self, selector, text):
        """Click the first such element that has the text."""
        nodes = f"[...document.querySelectorAll({selector!r})]"
        self.value(f"{nodes}.find(node => node.textContent.includes({text!r})).click()")

    def search(self, text):
        self.value("document.getElementById('search').focus(); document.getElementById('search').select()")
        self.call("Input.insertText", text=text)

    def choose(self, name, label):
        self.value(
            f"{{ const list = document.getElementById({name!r});"
            f"list.value = [...list.options].find(option => option.text === {label!r}).value;"
            "list.dispatchEvent(new Event('input', {bubbles: true})) }"
        )

    def press(self, key):
        named = {"key": key, "windowsVirtualKeyCode": KEY_CODES[key]}
        self.call(
            "Input.dispatchKeyEvent", type="keyDown", text={"Enter": "\r", "/": "/"}.get(key, ""), **named
        )
        self.call("Input.dispatchKeyEvent", type="keyUp", **named)

    def back(self):
        """One step back within the page."""
        self.value("new Promise(done => { addEventListener('popstate', () => done()); history.back() })")

    def has_focus(self, selector):
        return self.value(f"document.activeElement.matches({selector!r})")

    def box(self, selector):
        return self.value(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")

    def is_in_view(self, selector):
        box, (width, height) = self.box(selector), self.value("[innerWidth, innerHeight]")
        return 0 <= box["left"] < box["right"] <= width and 0 <= box["top"] < box["bottom"] <= height

    def ids(self):
        return self.texts("#table .id")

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
