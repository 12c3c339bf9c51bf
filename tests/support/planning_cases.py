"""Plans for made-up test files, without collection."""

from disttest.core.config.machines import load_machine
from disttest.core.plan import CollectedFile, CollectedTest
from disttest.core.project import find_project
from disttest.hardware.machine import Machine
from disttest.runner.inputs import with_flags
from disttest.runner.plan.decisions import decide, sources_of
from disttest.runner.spec import RunSpec
from disttest.runner.suites.manifest import load_suite


def machine(name):
    installed = Machine("cpu", torch="2.13.0", backends=("gloo",))
    return load_machine(find_project(None).locate("machine", name), installed)


def collect(project, manifest, tests, on, *, name="s", ids=(), problem=None, flags=None):
    suite = load_suite(project.write(f"suites/{name}.yaml", manifest))
    suite = with_flags(suite, RunSpec(**flags or {}))
    tests = [CollectedTest(test) if isinstance(test, str) else test for test in tests]
    files = {test.node.partition("::")[0]: [] for test in tests}
    for test in tests:
        files[test.node.partition("::")[0]] += [test] if "::" in test.node else []
    sources = sources_of(suite, [suite.root / file for file in files], machine(on), ids)
    return [CollectedFile(source, tuple(files[source.file]), problem) for source in sources]


def plan(project, manifest, tests, on="cpu", skiplist="", *, problem=None, flags=None, **options):
    skiplists = find_project(project.path).skiplists([project.write("skiplists/l.yaml", skiplist)], [])
    files = collect(project, manifest, tests, on, ids=options.get("ids", ()), problem=problem, flags=flags)
    return decide(files, machine(on), skiplists, **options).tests
