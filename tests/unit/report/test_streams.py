"""No text on a guarded stream is a command to GitHub's runner."""

import json
import random
import re

from disttest.report.streams import guarded, send_command


def commands(text):
    return [line for line in re.split("[\r\n]", text) if line.lstrip().startswith("::") or "##[" in line]


def written(path, pieces):
    with path.open("w", encoding="utf-8") as file:
        stream = guarded(file)
        for piece in pieces:
            stream.write(piece)
            stream.flush()
    return path.read_bytes().decode()


def test_however_the_text_is_divided(tmp_path):
    chance = random.Random(2)
    alphabet = [":", "::", "#", "##", "[", " ", "\t", "\u2003", "\n", "\r", "error"]
    pieces = chance.choices(alphabet, k=20_000)
    assert len(commands("".join(pieces))) > 100
    safe = written(tmp_path / "out", pieces)
    assert commands(safe) == []
    assert safe == written(tmp_path / "out", ["".join(pieces)])
    assert safe.replace("\\u005b", "[").replace("\\", "") == "".join(pieces)


def test_ids_stay_and_json_means_the_same(tmp_path):
    assert written(tmp_path / "out", ["  a.py::B::c[#1]\n"]) == "  a.py::B::c[#1]\n"
    data = {"id": "a.py::b[##[error]]", "output": "x\n::error::y"}
    safe = written(tmp_path / "out", [json.dumps(data, indent=2)])
    assert (json.loads(safe), commands(safe)) == (data, [])


def test_our_own_commands_pass(tmp_path, monkeypatch):
    with (tmp_path / "err").open("w") as file, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stream := guarded(file))
        stream.write("::error::theirs\n")
        send_command("::error::ours")
    assert commands((tmp_path / "err").read_text()) == ["::error::ours"]
