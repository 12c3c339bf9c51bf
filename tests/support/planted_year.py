"""A year of nightly JUnit with breakages, flakes, renames and slow-downs planted in it by a seed."""

import hashlib
import random
from dataclasses import dataclass, field
from datetime import date, timedelta
from xml.sax.saxutils import escape, quoteattr

FIRST = date(2026, 1, 1)
FILES = (
    "distributed/fsdp/test_fsdp_core",
    "distributed/fsdp/test_fsdp_state",
    "distributed/tensor/test_math_ops",
    "distributed/rpc/test_tensorpipe_agent",
    "distributed/test_c10d_nccl",
    "distributed/checkpoint/test_planner",
    "distributed/pipelining/test_schedule",
)
VERBS = ("gather", "scatter", "reduce", "broadcast", "shard", "reshard", "save", "load", "send", "wait")
NOUNS = ("tensor", "list", "mesh", "buffer", "grads", "state", "object", "group", "future", "bucket")
ERRORS = ("RuntimeError: HIP error in", "AssertionError: Tensor-likes are not close in", "ValueError: bad")


def commit(night, of="tests"):
    return hashlib.sha1(f"{of} {night}".encode()).hexdigest()


def day(night):
    return str(FIRST + timedelta(night))


@dataclass
class Planted:
    file: str
    name: str
    seconds: float
    broken: range = range(0)
    error: str = ""
    flaky: range = range(0)
    rate: float = 0.0
    skipped: range = range(0)
    slower_from: int | None = None
    renamed: tuple[int, str, str] | None = None
    """The night, and the file and name from then on."""
    exists: range = range(10**4)
    flakes: list[int] = field(default_factory=list)
    """The nights on which it did fail by chance."""

    def place(self, night):
        return self.renamed[1:] if self.renamed and night >= self.renamed[0] else (self.file, self.name)

    def id(self, night=10**4):
        return "{}.py::Tests::{}".format(*self.place(night))


class Year:
    """With `plant` off it has the same tests and names, all passing: a reference."""

    def __init__(self, seed, nights=365, tests=400, plant=True):
        names, self.nights = random.Random(0), nights
        places = [(file, f"test_{verb}_{noun}") for file in FILES for verb in VERBS for noun in NOUNS]
        self.tests = [Planted(*place, names.lognormvariate(0.5, 1)) for place in names.sample(places, tests)]
        self.chance = chance = random.Random(seed)
        self.outages = set(chance.sample(range(10, nights - 10), 2)) if plant else set()
        rest = names.sample(self.tests, tests)
        for number in range(8):
            test, night = rest.pop(), names.randrange(nights // 2, nights - 5)
            moved = (f"{test.file}_moved_{number}", test.name)
            test.renamed = (night, *(moved if number % 2 else (test.file, f"{test.name}_async")))
            if plant and number < 2:
                test.broken, test.error = range(night - 9, nights), f"KeyError: {'ab'[number]}"
        for _ in range(5):
            rest.pop().exists = range(names.randrange(20, nights - 1))
            rest.pop().exists = range(names.randrange(20, nights - 1), nights)
        if plant:
            self._plant(chance.sample(rest, len(rest)))

    def _plant(self, rest):
        chance, nights = self.chance, self.nights
        free = [n for n in range(15, nights) if not self.outages & {n - 1, n, n + 1}]
        for number, start in enumerate(chance.sample(free, 24)):
            end = nights if number < 8 else start + chance.choice((1, 2, 3, 5, 10, 40))
            error = f"{chance.choice(ERRORS)} {VERBS[number % 10]}_{NOUNS[number // 10]}"
            for _ in range(chance.choice((1, 1, 2, 6))):
                test = rest.pop()
                test.broken, test.error = range(start, end), error
        for number in range(14):
            test = rest.pop()
            start = chance.choice((0, chance.randrange(nights // 2)))
            test.flaky = range(start, nights) if number < 12 else range(nights // 4)
            test.rate = chance.choice((0.1, 0.2, 0.3))
        for _ in range(8):
            test = rest.pop()
            test.seconds, test.slower_from = chance.uniform(1, 20), chance.choice(free[:-5])
        for number in range(60):
            rest.pop().skipped = range(nights if number < 15 else chance.randrange(10, nights))

    def junit(self, night):
        cases = (self._case(test, night) for test in self.tests if night in test.exists)
        head = f'<testsuite name="pytest" timestamp="{day(night)}T03:00:00">'
        return f"<testsuites>{head}{''.join(cases)}</testsuite></testsuites>"

    def _case(self, test, night):
        chance = self.chance
        file, name = test.place(night)
        # A tenth of noise, and now and then a run that takes far longer.
        seconds = test.seconds * chance.lognormvariate(0, 0.1) * (4 if chance.random() < 0.01 else 1)
        seconds *= 2.5 if test.slower_from is not None and night >= test.slower_from else 1
        error = child = ""
        if night in test.skipped:
            child = '<skipped message="skipIfRocm: https://example.org/issues/77"/>'
        elif night in test.broken:
            error = test.error
        elif night in self.outages:
            error = "RuntimeError: no HIP GPUs are available"
        elif night in test.flaky and chance.random() < test.rate:
            error = f"TimeoutError: rank {chance.randrange(8)} waited {chance.uniform(30, 31):.2f} s"
            test.flakes.append(night)
        if error:
            text = f'Traceback (most recent call last):\n  File "{file}.py", line 41, in {name}\n{error}'
            child = f"<failure message={quoteattr(error)}>{escape(text)}</failure>"
        head = f'classname="Tests" file="{file}.py" name="{name}" time="{seconds:.3f}"'
        return f"<testcase {head}>{child}</testcase>"
