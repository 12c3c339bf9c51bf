<?xml version="1.0" encoding="utf-8"?>
<testsuites name="disttest" tests="14" failures="2" errors="0" time="2.884">
<testsuite name="checks.py@mode=a" file="checks.py" timestamp="2026-12-25T13:17:56+00:00" tests="7" failures="1" errors="0" skipped="3" time="0.228">
  <properties>
    <property name="disttest.format" value="1"/>
    <property name="disttest.run" value='{"run":{"id":"20261225-131756-645-b4f9","started":"2026-12-25T13:17:56+00:00","machine":{"platform":"cpu","gpus":0,"sm":null,"arch":null,"gpu_name":null,"gpu_memory_gb":null,"bf16":false,"fp8":false,"torch":"2.13.0","cuda":null,"rocm":null,"python":"3.11.7","os":"linux","backends":[],"name":null,"cost_per_hour":null},"suites":["all"],"shard":null,"only_listed":false,"arguments":[],"directory":""},"duration":2.8842685129998245,"finished":true}'/>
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
    <property name="variant" value="mode=a"/>
    <property name="outcome:checks.py::test_passes@mode=a" value="passed"/>
    <property name="disttest.result:checks.py::test_passes@mode=a" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.012260137999874132,"start":"module","ranks":[{"name":"main","status":"passed","log":"output/test_passes-mode=a-776c4f4c11/1-0-main.log"}]}]}'/>
    <property name="outcome:checks.py::test_fails@mode=a" value="failed"/>
    <property name="disttest.result:checks.py::test_fails@mode=a" value="{&quot;outcome&quot;:&quot;failed&quot;,&quot;suite&quot;:&quot;all&quot;,&quot;attempts&quot;:[{&quot;outcome&quot;:&quot;failed&quot;,&quot;duration&quot;:0.0357147959998656,&quot;kind&quot;:&quot;assertion&quot;,&quot;message&quot;:&quot;AssertionError: gr\u00f6\u00dfer &lt;1&gt;&quot;,&quot;details&quot;:&quot;def test_fails():\n&gt;       assert not os.path.exists(\&quot;red\&quot;), \&quot;gr\u00f6\u00dfer &lt;1&gt;\&quot;\nE       AssertionError: gr\u00f6\u00dfer &lt;1&gt;\nE       assert not True\nE        +  where True = &lt;function exists at 0x7f19da327420&gt;('red')\nE        +    where &lt;function exists at 0x7f19da327420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists\nE        +      where &lt;module 'posixpath' (frozen)&gt; = os.path\n\nsrc/checks.py:19: AssertionError&quot;,&quot;start&quot;:&quot;module&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;failed&quot;}]},{&quot;outcome&quot;:&quot;failed&quot;,&quot;duration&quot;:0.10910312199985128,&quot;kind&quot;:&quot;assertion&quot;,&quot;message&quot;:&quot;AssertionError: gr\u00f6\u00dfer &lt;1&gt;&quot;,&quot;details&quot;:&quot;def test_fails():\n&gt;       assert not os.path.exists(\&quot;red\&quot;), \&quot;gr\u00f6\u00dfer &lt;1&gt;\&quot;\nE       AssertionError: gr\u00f6\u00dfer &lt;1&gt;\nE       assert not True\nE        +  where True = &lt;function exists at 0x7f3fdfa07420&gt;('red')\nE        +    where &lt;function exists at 0x7f3fdfa07420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists\nE        +      where &lt;module 'posixpath' (frozen)&gt; = os.path\n\nsrc/checks.py:19: AssertionError&quot;,&quot;start&quot;:&quot;cold&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;failed&quot;,&quot;output&quot;:&quot;\n&quot;,&quot;log&quot;:&quot;output/test_fails-mode=a-0073a8b617/2-0-main.log&quot;}]}]}"/>
    <property name="outcome:checks.py::test_flaky@mode=a" value="flaky"/>
    <property name="disttest.result:checks.py::test_flaky@mode=a" value="{&quot;outcome&quot;:&quot;flaky&quot;,&quot;suite&quot;:&quot;all&quot;,&quot;attempts&quot;:[{&quot;outcome&quot;:&quot;failed&quot;,&quot;duration&quot;:0.03543691499999113,&quot;kind&quot;:&quot;assertion&quot;,&quot;message&quot;:&quot;Failed: the first try&quot;,&quot;details&quot;:&quot;def test_flaky():\n        tried = Path(f\&quot;tried-{os.environ['MODE']}\&quot;)\n        if not tried.exists():\n            tried.touch()\n&gt;           pytest.fail(\&quot;the first try\&quot;)\nE           Failed: the first try\n\nsrc/checks.py:26: Failed&quot;,&quot;start&quot;:&quot;module&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;failed&quot;}]},{&quot;outcome&quot;:&quot;passed&quot;,&quot;duration&quot;:0.011678727999878902,&quot;start&quot;:&quot;module&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;passed&quot;}]}],&quot;tolerated&quot;:true}"/>
    <property name="outcome:checks.py::test_holds@mode=a" value="passed"/>
    <property name="disttest.result:checks.py::test_holds@mode=a" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.01173294000000169,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_skips@mode=a" value="skipped"/>
    <property name="skip_source:checks.py::test_skips@mode=a" value="test"/>
    <property name="disttest.result:checks.py::test_skips@mode=a" value='{"outcome":"skipped","suite":"all","attempts":[{"outcome":"skipped","duration":0.011620880000009493,"message":"not today","start":"module","ranks":[{"name":"main","status":"skipped"}]}],"reason":"not today","skip_source":"test"}'/>
    <property name="outcome:checks.py::test_listed@mode=a" value="skipped"/>
    <property name="skip_source:checks.py::test_listed@mode=a" value="skiplist"/>
    <property name="disttest.result:checks.py::test_listed@mode=a" value="{&quot;outcome&quot;:&quot;skipped&quot;,&quot;suite&quot;:&quot;all&quot;,&quot;reason&quot;:&quot;Hangs, and isn't \&quot;understood\&quot; &lt;yet&gt;&quot;,&quot;skip_source&quot;:&quot;skiplist&quot;,&quot;action&quot;:&quot;skip&quot;,&quot;entry&quot;:&quot;skiplists/known.yaml:9&quot;,&quot;issue&quot;:&quot;https://example.com/issues/1&quot;}"/>
    <property name="outcome:checks.py::test_on_gpus@mode=a" value="skipped"/>
    <property name="skip_source:checks.py::test_on_gpus@mode=a" value="requirement"/>
    <property name="disttest.result:checks.py::test_on_gpus@mode=a" value='{"outcome":"skipped","suite":"all","reason":"needs backend nccl; this torch has none","skip_source":"requirement"}'/>
  </properties>
  <testcase classname="checks" name="test_passes@mode=a" time="0.012"/>
  <testcase classname="checks" name="test_fails@mode=a" time="0.145">
    <failure type="assertion" message="AssertionError: größer &lt;1&gt;">def test_fails():
&gt;       assert not os.path.exists("red"), "größer &lt;1&gt;"
E       AssertionError: größer &lt;1&gt;
E       assert not True
E        +  where True = &lt;function exists at 0x7f19da327420&gt;('red')
E        +    where &lt;function exists at 0x7f19da327420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists
E        +      where &lt;module 'posixpath' (frozen)&gt; = os.path

src/checks.py:19: AssertionError</failure>
    <rerunFailure type="assertion" message="AssertionError: größer &lt;1&gt;"><stackTrace>def test_fails():
&gt;       assert not os.path.exists("red"), "größer &lt;1&gt;"
E       AssertionError: größer &lt;1&gt;
E       assert not True
E        +  where True = &lt;function exists at 0x7f3fdfa07420&gt;('red')
E        +    where &lt;function exists at 0x7f3fdfa07420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists
E        +      where &lt;module 'posixpath' (frozen)&gt; = os.path

src/checks.py:19: AssertionError</stackTrace><system-out>--- main: failed ---</system-out></rerunFailure>
    <system-out>attempt 1: failed in 0.04 s, started warm, from the test module
attempt 2: failed in 0.11 s, started cold
--- main: failed ---</system-out>
  </testcase>
  <testcase classname="checks" name="test_flaky@mode=a" time="0.047">
    <flakyFailure type="assertion" message="Failed: the first try"><stackTrace>def test_flaky():
        tried = Path(f"tried-{os.environ['MODE']}")
        if not tried.exists():
            tried.touch()
&gt;           pytest.fail("the first try")
E           Failed: the first try

src/checks.py:26: Failed</stackTrace><system-out>--- main: failed ---</system-out></flakyFailure>
    <system-out>attempt 1: failed in 0.04 s, started warm, from the test module
attempt 2: passed in 0.01 s, started warm, from the test module</system-out>
  </testcase>
  <testcase classname="checks" name="test_holds@mode=a" time="0.012"/>
  <testcase classname="checks" name="test_skips@mode=a" time="0.012">
    <skipped type="pytest.skip" message="not today"/>
    <system-out>attempt 1: skipped in 0.01 s, started warm, from the test module</system-out>
  </testcase>
  <testcase classname="checks" name="test_listed@mode=a" time="0.000">
    <skipped type="skiplist" message="Hangs, and isn't &quot;understood&quot; &lt;yet&gt;">entry: skiplists/known.yaml:9
issue: https://example.com/issues/1</skipped>
  </testcase>
  <testcase classname="checks" name="test_on_gpus@mode=a" time="0.000">
    <skipped type="requirement" message="needs backend nccl; this torch has none"/>
  </testcase>
</testsuite>
<testsuite name="checks.py@mode=b" file="checks.py" timestamp="2026-12-25T13:17:56+00:00" tests="7" failures="1" errors="0" skipped="3" time="0.289">
  <properties>
    <property name="disttest.format" value="1"/>
    <property name="disttest.run" value='{"run":{"id":"20261225-131756-645-b4f9","started":"2026-12-25T13:17:56+00:00","machine":{"platform":"cpu","gpus":0,"sm":null,"arch":null,"gpu_name":null,"gpu_memory_gb":null,"bf16":false,"fp8":false,"torch":"2.13.0","cuda":null,"rocm":null,"python":"3.11.7","os":"linux","backends":[],"name":null,"cost_per_hour":null},"suites":["all"],"shard":null,"only_listed":false,"arguments":[],"directory":""},"duration":2.8842685129998245,"finished":true}'/>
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
    <property name="variant" value="mode=b"/>
    <property name="outcome:checks.py::test_passes@mode=b" value="passed"/>
    <property name="disttest.result:checks.py::test_passes@mode=b" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.01159603199994308,"start":"module","ranks":[{"name":"main","status":"passed","log":"output/test_passes-mode=b-2342e25994/1-0-main.log"}]}]}'/>
    <property name="outcome:checks.py::test_fails@mode=b" value="failed"/>
    <property name="disttest.result:checks.py::test_fails@mode=b" value="{&quot;outcome&quot;:&quot;failed&quot;,&quot;suite&quot;:&quot;all&quot;,&quot;attempts&quot;:[{&quot;outcome&quot;:&quot;failed&quot;,&quot;duration&quot;:0.04991212799995992,&quot;kind&quot;:&quot;assertion&quot;,&quot;message&quot;:&quot;AssertionError: gr\u00f6\u00dfer &lt;1&gt;&quot;,&quot;details&quot;:&quot;def test_fails():\n&gt;       assert not os.path.exists(\&quot;red\&quot;), \&quot;gr\u00f6\u00dfer &lt;1&gt;\&quot;\nE       AssertionError: gr\u00f6\u00dfer &lt;1&gt;\nE       assert not True\nE        +  where True = &lt;function exists at 0x7fdb31faf420&gt;('red')\nE        +    where &lt;function exists at 0x7fdb31faf420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists\nE        +      where &lt;module 'posixpath' (frozen)&gt; = os.path\n\nsrc/checks.py:19: AssertionError&quot;,&quot;start&quot;:&quot;module&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;failed&quot;}]},{&quot;outcome&quot;:&quot;failed&quot;,&quot;duration&quot;:0.08678052799996294,&quot;kind&quot;:&quot;assertion&quot;,&quot;message&quot;:&quot;AssertionError: gr\u00f6\u00dfer &lt;1&gt;&quot;,&quot;details&quot;:&quot;def test_fails():\n&gt;       assert not os.path.exists(\&quot;red\&quot;), \&quot;gr\u00f6\u00dfer &lt;1&gt;\&quot;\nE       AssertionError: gr\u00f6\u00dfer &lt;1&gt;\nE       assert not True\nE        +  where True = &lt;function exists at 0x7f0036faf420&gt;('red')\nE        +    where &lt;function exists at 0x7f0036faf420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists\nE        +      where &lt;module 'posixpath' (frozen)&gt; = os.path\n\nsrc/checks.py:19: AssertionError&quot;,&quot;start&quot;:&quot;cold&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;failed&quot;,&quot;output&quot;:&quot;\n&quot;,&quot;log&quot;:&quot;output/test_fails-mode=b-cfcd63e490/2-0-main.log&quot;}]}]}"/>
    <property name="outcome:checks.py::test_flaky@mode=b" value="flaky"/>
    <property name="disttest.result:checks.py::test_flaky@mode=b" value="{&quot;outcome&quot;:&quot;flaky&quot;,&quot;suite&quot;:&quot;all&quot;,&quot;attempts&quot;:[{&quot;outcome&quot;:&quot;failed&quot;,&quot;duration&quot;:0.05453609200003484,&quot;kind&quot;:&quot;assertion&quot;,&quot;message&quot;:&quot;Failed: the first try&quot;,&quot;details&quot;:&quot;def test_flaky():\n        tried = Path(f\&quot;tried-{os.environ['MODE']}\&quot;)\n        if not tried.exists():\n            tried.touch()\n&gt;           pytest.fail(\&quot;the first try\&quot;)\nE           Failed: the first try\n\nsrc/checks.py:26: Failed&quot;,&quot;start&quot;:&quot;module&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;failed&quot;}]},{&quot;outcome&quot;:&quot;passed&quot;,&quot;duration&quot;:0.0121403640000608,&quot;start&quot;:&quot;module&quot;,&quot;ranks&quot;:[{&quot;name&quot;:&quot;main&quot;,&quot;status&quot;:&quot;passed&quot;}]}],&quot;tolerated&quot;:true}"/>
    <property name="outcome:checks.py::test_holds@mode=b" value="passed"/>
    <property name="disttest.result:checks.py::test_holds@mode=b" value='{"outcome":"passed","suite":"all","attempts":[{"outcome":"passed","duration":0.011985011999968265,"start":"module","ranks":[{"name":"main","status":"passed"}]}]}'/>
    <property name="outcome:checks.py::test_skips@mode=b" value="skipped"/>
    <property name="skip_source:checks.py::test_skips@mode=b" value="test"/>
    <property name="disttest.result:checks.py::test_skips@mode=b" value='{"outcome":"skipped","suite":"all","attempts":[{"outcome":"skipped","duration":0.012740219000079378,"message":"not today","start":"module","ranks":[{"name":"main","status":"skipped"}]}],"reason":"not today","skip_source":"test"}'/>
    <property name="outcome:checks.py::test_listed@mode=b" value="xfailed"/>
    <property name="disttest.result:checks.py::test_listed@mode=b" value='{"outcome":"xfailed","suite":"all","attempts":[{"outcome":"failed","duration":0.0495611800001825,"kind":"assertion","message":"Failed: listed","details":"def test_listed():\n&gt;       pytest.fail(\"listed\")\nE       Failed: listed\n\nsrc/checks.py:40: Failed","start":"module","ranks":[{"name":"main","status":"failed"}]}],"reason":"Wrong sum","action":"xfail","entry":"skiplists/known.yaml:13"}'/>
    <property name="outcome:checks.py::test_on_gpus@mode=b" value="skipped"/>
    <property name="skip_source:checks.py::test_on_gpus@mode=b" value="requirement"/>
    <property name="disttest.result:checks.py::test_on_gpus@mode=b" value='{"outcome":"skipped","suite":"all","reason":"needs backend nccl; this torch has none","skip_source":"requirement"}'/>
  </properties>
  <testcase classname="checks" name="test_passes@mode=b" time="0.012"/>
  <testcase classname="checks" name="test_fails@mode=b" time="0.137">
    <failure type="assertion" message="AssertionError: größer &lt;1&gt;">def test_fails():
&gt;       assert not os.path.exists("red"), "größer &lt;1&gt;"
E       AssertionError: größer &lt;1&gt;
E       assert not True
E        +  where True = &lt;function exists at 0x7fdb31faf420&gt;('red')
E        +    where &lt;function exists at 0x7fdb31faf420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists
E        +      where &lt;module 'posixpath' (frozen)&gt; = os.path

src/checks.py:19: AssertionError</failure>
    <rerunFailure type="assertion" message="AssertionError: größer &lt;1&gt;"><stackTrace>def test_fails():
&gt;       assert not os.path.exists("red"), "größer &lt;1&gt;"
E       AssertionError: größer &lt;1&gt;
E       assert not True
E        +  where True = &lt;function exists at 0x7f0036faf420&gt;('red')
E        +    where &lt;function exists at 0x7f0036faf420&gt; = &lt;module 'posixpath' (frozen)&gt;.exists
E        +      where &lt;module 'posixpath' (frozen)&gt; = os.path

src/checks.py:19: AssertionError</stackTrace><system-out>--- main: failed ---</system-out></rerunFailure>
    <system-out>attempt 1: failed in 0.05 s, started warm, from the test module
attempt 2: failed in 0.09 s, started cold
--- main: failed ---</system-out>
  </testcase>
  <testcase classname="checks" name="test_flaky@mode=b" time="0.067">
    <flakyFailure type="assertion" message="Failed: the first try"><stackTrace>def test_flaky():
        tried = Path(f"tried-{os.environ['MODE']}")
        if not tried.exists():
            tried.touch()
&gt;           pytest.fail("the first try")
E           Failed: the first try

src/checks.py:26: Failed</stackTrace><system-out>--- main: failed ---</system-out></flakyFailure>
    <system-out>attempt 1: failed in 0.05 s, started warm, from the test module
attempt 2: passed in 0.01 s, started warm, from the test module</system-out>
  </testcase>
  <testcase classname="checks" name="test_holds@mode=b" time="0.012"/>
  <testcase classname="checks" name="test_skips@mode=b" time="0.013">
    <skipped type="pytest.skip" message="not today"/>
    <system-out>attempt 1: skipped in 0.01 s, started warm, from the test module</system-out>
  </testcase>
  <testcase classname="checks" name="test_listed@mode=b" time="0.050">
    <skipped type="pytest.xfail" message="Wrong sum">def test_listed():
&gt;       pytest.fail("listed")
E       Failed: listed

src/checks.py:40: Failed
entry: skiplists/known.yaml:13</skipped>
    <system-out>attempt 1: failed in 0.05 s, started warm, from the test module
--- main: failed ---</system-out>
  </testcase>
  <testcase classname="checks" name="test_on_gpus@mode=b" time="0.000">
    <skipped type="requirement" message="needs backend nccl; this torch has none"/>
  </testcase>
</testsuite>
</testsuites>
