"""Which changes start a round, end one, or call for a new import of the libraries."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager

import pytest

from disttest.runner.protocol import file_notes
from disttest.runner.watch.sources import FileNote, Sources
from disttest.runner.worker.compat.watching import audit_hook

TEMPLATE, TEST = 1, 2
listening = []


@pytest.fixture(scope="module", autouse=True)
def hook():
    class Hook(file_notes.FileHook):
        def hear(self, *event):
            if listening:
                super().hear(*event)

    reader = Hook(lambda *note: listening[0](*note))
    sys.addaudithook(audit_hook(file_notes, reader))
    return reader


@pytest.fixture
def sources(tmp_path, monkeypatch, hook):
    monkeypatch.chdir(tmp_path)
    sources = Sources(trees=[tmp_path])

    @contextmanager
    def process(pid=TEST):
        notes = []
        hook._seen.clear()
        listening.append(lambda *note: notes.append(FileNote(pid, *note)))
        try:
            yield
        finally:
            listening.clear()
        sources.add(notes)

    sources.process = process
    return sources


def changed(sources):
    return [os.path.relpath(each.path) for each in sources.changes(libraries=True)]


def outdating(sources):
    return [
        os.path.relpath(each.path)
        for each in sources.changes(libraries=False)
        if sources.outdates_round(each)
    ]


def test_a_source_saved_in_every_round_is_never_lost(sources, project):
    file = project.write("model.py", "")
    for number in range(30):
        sources.begin_round()
        with sources.process():
            file.read_text()
        file.write_text("#" * (number + 1))
        assert outdating(sources) == ["model.py"]
        assert sources.end_round(()) == []
        assert changed(sources) == ["model.py"]


def test_a_module_that_another_program_writes_alike_in_every_round_comes_to_rest(sources, project):
    file = project.write("generated.py", "A = 1")
    for number, expected in enumerate((["generated.py"], [], [])):
        sources.begin_round()
        with sources.process():
            file.read_text()
        file.write_text("A = 1")
        os.utime(file, (number, number))
        assert outdating(sources) == expected
        sources.end_round(())
        assert changed(sources) == expected


def test_a_file_that_is_made_anew_before_it_is_read_is_no_change(sources, project):
    for number in range(3):
        sources.begin_round()
        file = project.write("weights.pt", "x" * number)
        with sources.process():
            file.read_text()
        assert sources.end_round(()) == changed(sources) == []


def test_what_a_test_does_elsewhere_hides_no_save(sources, project):
    file = project.write("src/model.py", "")
    project.write("scratch/src/model.py", "")
    project.write("src/out/file", "")
    with sources.process():
        file.read_text()
        shutil.rmtree("scratch")  # It removes "src" too, relative to a descriptor.
        os.makedirs("src", exist_ok=True)
        os.utime("src")
        os.remove("src/out/file")
        os.removedirs("src/out")
    file.write_text("saved")
    sources.end_round(())
    assert changed(sources) == ["src/model.py"]


def test_a_database_counts_between_rounds_only(sources, project):
    with sources.process(), closing(sqlite3.connect("cases.db")) as database:
        database.execute("create table cases (name)")
    sources.end_round(())
    assert changed(sources) == []
    project.write("cases.db", "")
    assert changed(sources) == ["cases.db"]


def test_a_new_folder_counts_once_it_holds_a_module(sources, project):
    sources.add([FileNote(TEST, file_notes.MODULES, str(project.path), frozenset())])
    project.write("notes.txt", "")
    project.write("more/deeper/notes.txt", "")
    assert changed(sources) == []
    project.write("more/deeper/test_it.py", "")
    assert changed(sources) == ["more"]


def test_only_what_kept_templates_read_or_missed_outdates_them(sources, project):
    theirs, ours = project.write("checkout/torch.py", ""), project.write("model.py", "")
    with sources.process(TEMPLATE):
        theirs.read_text()
        with pytest.raises(ImportError):
            import optional_extra  # noqa: F401
    sources.add(
        [FileNote(TEMPLATE, file_notes.MODULES, str(project.path), file_notes.names_in(project.path))]
    )
    with sources.process():
        ours.read_text()
    sources.end_round([TEMPLATE])
    ours.write_text("saved")
    project.write("helper.py", "")
    assert sources.begin_round() == []
    theirs.write_text("saved")
    extra = project.write("optional_extra.py", "")
    assert set(sources.begin_round()) == {str(theirs), str(extra)}


def test_a_package_that_a_test_changes_starts_no_round_but_is_imported_again(sources, project):
    module = project.write("site-packages/module.py", "")
    with sources.process():
        module.read_text()
        module.write_text("patched")
    sources.end_round(())
    assert changed(sources) == []
    assert sources.begin_round() == [str(module)]
