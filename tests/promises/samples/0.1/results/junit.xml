<?xml version='1.0' encoding='utf-8'?>
<testsuites name="llmfun" tests="1" failures="0" errors="0" time="0.396">
  <testsuite name="llmfun" tests="1" failures="0" errors="0" time="0.396" skipped="0">
    <testcase classname="llmfun" name="one" time="0.396">
      <system-out>Noted.</system-out>
    </testcase>
  </testsuite>
</testsuites>
