files:
  plan.md: |
    - [ ] T1: Print
      - Files: b.py
      - Needs: T2
      - Do: print it.
script: scripts/check_plan.py
args: [plan.md]
exitCode: 1
check: |
  grep -x 'T1 has no Check line.' "$SKILL_STDERR"
  grep 'T1 needs T2' "$SKILL_STDERR"
