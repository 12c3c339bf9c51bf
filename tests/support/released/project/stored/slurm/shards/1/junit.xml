<?xml version="1.0" encoding="utf-8"?>
<testsuites name="disttest" tests="1" failures="0" errors="1" time="1.393">
<testsuite name="checks.py" file="checks.py" timestamp="2026-12-25T13:18:09+00:00" tests="1" failures="0" errors="1" skipped="0" time="0.000">
  <properties>
    <property name="disttest.format" value="1"/>
    <property name="disttest.run" value='{"run":{"id":"20261225-131809-577-df44","started":"2026-12-25T13:18:09+00:00","machine":null,"suites":["all"],"shard":null,"only_listed":false,"arguments":[],"directory":""},"duration":1.3930930579999767,"finished":false}'/>
    <property name="outcome:checks.py" value="not_run"/>
    <property name="disttest.result:checks.py" value='{"outcome":"not_run","suite":"all","reason":"the run was interrupted before its tests were collected"}'/>
  </properties>
  <testcase classname="checks" name="checks.py" time="0.000">
    <error type="not_run" message="not run: the run was interrupted before its tests were collected"/>
  </testcase>
</testsuite>
</testsuites>
