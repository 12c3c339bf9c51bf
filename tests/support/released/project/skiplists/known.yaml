version: 1
description: Every key of a skiplist
when: {os: linux}
entries:
  - reason: Hangs, and isn't "understood" <yet>
    issue: https://example.com/issues/1
    owner: networking
    expires: 2099-06-30
    tests: [checks.py::test_listed@mode=a]
  - reason: Wrong sum
    action: xfail
    when: {mode: b}
    tests: ["*::test_listed"]
  - reason: Races on this GPU
    action: flaky
    issue: 12
    when: [{arch: gfx942, rocm: ">=6.2"}, {torch: "<2.0"}]
    tests: checks.py::test_on_gpus
