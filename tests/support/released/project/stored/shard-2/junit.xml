<?xml version="1.0" encoding="utf-8"?>
<testsuites name="disttest" tests="9" failures="0" errors="0" time="1.647">
<testsuite name="checks.py@mode=a" file="checks.py" timestamp="2026-12-25T13:18:02+00:00" tests="5" failures="0" errors="0" skipped="2" time="0.029">
  <properties>
    <property name="disttest.format" value="1"/>
    <property name="disttest.run" value='{"run":{"id":"20261225-131802-480-cbcf","started":"2026-12-25T13:18:02+00:00","machine":{"platform":"cpu","gpus":0,"sm":null,"arch":null,"gpu_name":null,"gpu_memory_gb":null,"bf16":false,"fp8":false,"torch":"2.13.0","cuda":null,"rocm":null,"python":"3.11.7","os":"linux","backends":[],"name":null,"cost_per_hour":null},"suites":["all"],"shard":{"index":2,"count":2,"plan":"b13a54d9aa2cdd7b"},"only_listed":false,"arguments":[],"directory":""},"duration":1.646956618999866,"finished":true}'/>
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
    <property name="shard" value="2/2"/>
    <property name="variant" value="mode=a"/>
    <property name="outcome:checks.py::test_passes@mode=a" value="passed"/>
    <property name="disttest.result:checks.py::test_passes@mode=a" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.01278637500035984,"start":"module","ranks":[{"name":"main","status":"passed","log":"output/test_passes-mode=a-776c4f4c11/1-0-main.log"}]}]}'/>
    <property name="outcome:checks.py::test_flaky@mode=a" value="passed"/>
    <property name="disttest.result:checks.py::test_flaky@mode=a" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.007881164000082208,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_holds@mode=a" value="passed"/>
    <property name="disttest.result:checks.py::test_holds@mode=a" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.00826646699988487,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_listed@mode=a" value="skipped"/>
    <property name="skip_source:checks.py::test_listed@mode=a" value="skiplist"/>
    <property name="disttest.result:checks.py::test_listed@mode=a" value="{&quot;outcome&quot;:&quot;skipped&quot;,&quot;suite&quot;:&quot;all&quot;,&quot;reason&quot;:&quot;Hangs, and isn't \&quot;understood\&quot; &lt;yet&gt;&quot;,&quot;skip_source&quot;:&quot;skiplist&quot;,&quot;action&quot;:&quot;skip&quot;,&quot;entry&quot;:&quot;skiplists/known.yaml:9&quot;,&quot;issue&quot;:&quot;https://example.com/issues/1&quot;}"/>
    <property name="outcome:checks.py::test_on_gpus@mode=a" value="skipped"/>
    <property name="skip_source:checks.py::test_on_gpus@mode=a" value="requirement"/>
    <property name="disttest.result:checks.py::test_on_gpus@mode=a" value='{"outcome":"skipped","suite":"all","reason":"needs backend nccl; this torch has none","skip_source":"requirement"}'/>
  </properties>
  <testcase classname="checks" name="test_passes@mode=a" time="0.013"/>
  <testcase classname="checks" name="test_flaky@mode=a" time="0.008"/>
  <testcase classname="checks" name="test_holds@mode=a" time="0.008"/>
  <testcase classname="checks" name="test_listed@mode=a" time="0.000">
    <skipped type="skiplist" message="Hangs, and isn't &quot;understood&quot; &lt;yet&gt;">entry: skiplists/known.yaml:9
issue: https://example.com/issues/1</skipped>
  </testcase>
  <testcase classname="checks" name="test_on_gpus@mode=a" time="0.000">
    <skipped type="requirement" message="needs backend nccl; this torch has none"/>
  </testcase>
</testsuite>
<testsuite name="checks.py@mode=b" file="checks.py" timestamp="2026-12-25T13:18:02+00:00" tests="4" failures="0" errors="0" skipped="2" time="0.028">
  <properties>
    <property name="disttest.format" value="1"/>
    <property name="disttest.run" value='{"run":{"id":"20261225-131802-480-cbcf","started":"2026-12-25T13:18:02+00:00","machine":{"platform":"cpu","gpus":0,"sm":null,"arch":null,"gpu_name":null,"gpu_memory_gb":null,"bf16":false,"fp8":false,"torch":"2.13.0","cuda":null,"rocm":null,"python":"3.11.7","os":"linux","backends":[],"name":null,"cost_per_hour":null},"suites":["all"],"shard":{"index":2,"count":2,"plan":"b13a54d9aa2cdd7b"},"only_listed":false,"arguments":[],"directory":""},"duration":1.646956618999866,"finished":true}'/>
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
    <property name="shard" value="2/2"/>
    <property name="variant" value="mode=b"/>
    <property name="outcome:checks.py::test_fails@mode=b" value="passed"/>
    <property name="disttest.result:checks.py::test_fails@mode=b" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.009021613000186335,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_holds@mode=b" value="passed"/>
    <property name="disttest.result:checks.py::test_holds@mode=b" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.007881765000092855,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_skips@mode=b" value="skipped"/>
    <property name="skip_source:checks.py::test_skips@mode=b" value="test"/>
    <property name="disttest.result:checks.py::test_skips@mode=b" value='{"outcome":"skipped","suite":"all","attempts":[{"outcome":"skipped","duration":0.011203025000213529,"message":"not today","start":"module","ranks":[{"name":"main","status":"skipped"}]}],"reason":"not today","skip_source":"test"}'/>
    <property name="outcome:checks.py::test_on_gpus@mode=b" value="skipped"/>
    <property name="skip_source:checks.py::test_on_gpus@mode=b" value="requirement"/>
    <property name="disttest.result:checks.py::test_on_gpus@mode=b" value='{"outcome":"skipped","suite":"all","reason":"needs backend nccl; this torch has none","skip_source":"requirement"}'/>
  </properties>
  <testcase classname="checks" name="test_fails@mode=b" time="0.009"/>
  <testcase classname="checks" name="test_holds@mode=b" time="0.008"/>
  <testcase classname="checks" name="test_skips@mode=b" time="0.011">
    <skipped type="pytest.skip" message="not today"/>
    <system-out>attempt 1: skipped in 0.01 s, started warm, from the test module</system-out>
  </testcase>
  <testcase classname="checks" name="test_on_gpus@mode=b" time="0.000">
    <skipped type="requirement" message="needs backend nccl; this torch has none"/>
  </testcase>
</testsuite>
</testsuites>
