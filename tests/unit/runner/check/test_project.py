"""A check of a project's files."""

from disttest.runner.check.project import ProjectCheck
from disttest.runner.spec import RunSpec


def findings_in(project):
    return ProjectCheck(RunSpec(project=str(project.path))).findings


def test_each_broken_file_gives_one_error_and_orphans_wait_for_sound_manifests(project):
    project.write("tests/test_a.py", "")
    project.write("tests/test_b.py", "")
    project.write("suites/good.yaml", "root: ../tests\ntests: [test_a.py]")
    assert [path.name for path in findings_in(project).orphans] == ["test_b.py"]

    broken = {
        "suites/bad.yaml": "timeout: soon",
        "skiplists/l.yaml": "entries: [{tests: [a.py]}]",
        "configs/machines/m.yaml": "platform: cuda",
        "configs/disttest.yaml": "suites: [absent]",
    }
    for name, text in broken.items():
        project.write(name, text)
    findings = findings_in(project)
    assert [name for name in broken for error in findings.errors if name in error] == list(broken)
    assert (len(findings.checked), findings.orphans) == (5, [])
    assert findings.warnings == ["orphans were not looked for, since a manifest has an error"]
