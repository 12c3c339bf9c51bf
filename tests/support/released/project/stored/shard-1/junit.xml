<?xml version="1.0" encoding="utf-8"?>
<testsuites name="disttest" tests="5" failures="0" errors="0" time="1.690">
<testsuite name="checks.py@mode=a" file="checks.py" timestamp="2026-12-25T13:18:00+00:00" tests="2" failures="0" errors="0" skipped="1" time="0.035">
  <properties>
    <property name="disttest.format" value="1"/>
    <property name="disttest.run" value='{"run":{"id":"20261225-131800-188-0c04","started":"2026-12-25T13:18:00+00:00","machine":{"platform":"cpu","gpus":0,"sm":null,"arch":null,"gpu_name":null,"gpu_memory_gb":null,"bf16":false,"fp8":false,"torch":"2.13.0","cuda":null,"rocm":null,"python":"3.11.7","os":"linux","backends":[],"name":null,"cost_per_hour":null},"suites":["all"],"shard":{"index":1,"count":2,"plan":"b13a54d9aa2cdd7b"},"only_listed":false,"arguments":[],"directory":""},"duration":1.690490392999891,"finished":true}'/>
    <property name="machine" value="cpu, torch 2.13.0"/>
    <property name="machine.assumed" value="false"/>
    <property name="machine.platform" value="cpu"/>
    <property name="machine.gpus" value="0"/>
    <property name="machine.bf16" value="false"/>
    <property name="machine.fp8" value="false"/>
    <property name="machine.torch" value="2.13.0"/>
    <property name="machine.python" value="3.11.7"/>
    <property name="machine.os" value="linux"/>
    <property name="machine.backends" value=""/>
    <property name="shard" value="1/2"/>
    <property name="variant" value="mode=a"/>
    <property name="outcome:checks.py::test_fails@mode=a" value="passed"/>
    <property name="disttest.result:checks.py::test_fails@mode=a" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.014954462999867246,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_skips@mode=a" value="skipped"/>
    <property name="skip_source:checks.py::test_skips@mode=a" value="test"/>
    <property name="disttest.result:checks.py::test_skips@mode=a" value='{"outcome":"skipped","suite":"all","attempts":[{"outcome":"skipped","duration":0.020057946000179072,"message":"not today","start":"module","ranks":[{"name":"main","status":"skipped"}]}],"reason":"not today","skip_source":"test"}'/>
  </properties>
  <testcase classname="checks" name="test_fails@mode=a" time="0.015"/>
  <testcase classname="checks" name="test_skips@mode=a" time="0.020">
    <skipped type="pytest.skip" message="not today"/>
    <system-out>attempt 1: skipped in 0.02 s, started warm, from the test module</system-out>
  </testcase>
</testsuite>
<testsuite name="checks.py@mode=b" file="checks.py" timestamp="2026-12-25T13:18:00+00:00" tests="3" failures="0" errors="0" skipped="1" time="0.075">
  <properties>
    <property name="disttest.format" value="1"/>
    <property name="disttest.run" value='{"run":{"id":"20261225-131800-188-0c04","started":"2026-12-25T13:18:00+00:00","machine":{"platform":"cpu","gpus":0,"sm":null,"arch":null,"gpu_name":null,"gpu_memory_gb":null,"bf16":false,"fp8":false,"torch":"2.13.0","cuda":null,"rocm":null,"python":"3.11.7","os":"linux","backends":[],"name":null,"cost_per_hour":null},"suites":["all"],"shard":{"index":1,"count":2,"plan":"b13a54d9aa2cdd7b"},"only_listed":false,"arguments":[],"directory":""},"duration":1.690490392999891,"finished":true}'/>
    <property name="machine" value="cpu, torch 2.13.0"/>
    <property name="machine.assumed" value="false"/>
    <property name="machine.platform" value="cpu"/>
    <property name="machine.gpus" value="0"/>
    <property name="machine.bf16" value="false"/>
    <property name="machine.fp8" value="false"/>
    <property name="machine.torch" value="2.13.0"/>
    <property name="machine.python" value="3.11.7"/>
    <property name="machine.os" value="linux"/>
    <property name="machine.backends" value=""/>
    <property name="shard" value="1/2"/>
    <property name="variant" value="mode=b"/>
    <property name="outcome:checks.py::test_passes@mode=b" value="passed"/>
    <property name="disttest.result:checks.py::test_passes@mode=b" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.010041105999789579,"start":"module","ranks":[{"name":"main","status":"passed","log":"output/test_passes-mode=b-2342e25994/1-0-main.log"}]}]}'/>
    <property name="outcome:checks.py::test_flaky@mode=b" value="passed"/>
    <property name="disttest.result:checks.py::test_flaky@mode=b" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.009816754999974364,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_listed@mode=b" value="xfailed"/>
    <property name="disttest.result:checks.py::test_listed@mode=b" value='{"outcome":"xfailed","suite":"all","attempts":[{"outcome":"failed","duration":0.05481612799985669,"kind":"assertion","message":"Failed: listed","details":"def test_listed():\n&gt;       pytest.fail(\"listed\")\nE       Failed: listed\n\nsrc/checks.py:40: Failed","start":"module","ranks":[{"name":"main","status":"failed"}]}],"reason":"Wrong sum","action":"xfail","entry":"skiplists/known.yaml:13"}'/>
  </properties>
  <testcase classname="checks" name="test_passes@mode=b" time="0.010"/>
  <testcase classname="checks" name="test_flaky@mode=b" time="0.010"/>
  <testcase classname="checks" name="test_listed@mode=b" time="0.055">
    <skipped type="pytest.xfail" message="Wrong sum">def test_listed():
&gt;       pytest.fail("listed")
E       Failed: listed

src/checks.py:40: Failed
entry: skiplists/known.yaml:13</skipped>
    <system-out>attempt 1: failed in 0.05 s, started warm, from the test module
--- main: failed ---</system-out>
  </testcase>
</testsuite>
</testsuites>
