script: scripts/repeat.sh
args: [4, sh, -c, "rm mark 2>/dev/null && exit 7; touch mark"]
exitCode: 1
check: |
  grep -x 'Run 2 exited with 7:' "$SKILL_STDOUT"
  grep -x '2 of 4 runs failed.' "$SKILL_STDOUT"
