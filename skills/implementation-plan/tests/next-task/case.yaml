files:
  plan.md: |
    - [x] T1: Parse
      - Files: a.py
      - Do: parse it.
      - Check: pytest

    - [ ] T2: Print
      - Files: b.py
      - Needs: T1
      - Do: print it.
      - Check: pytest
script: scripts/check_plan.py
args: [plan.md]
check: |
  grep -x '1 of 2 tasks are open. Next is T2: Print' "$SKILL_STDOUT"
