files:
  app.py: "import json\nimport helper\nimport not_installed_anywhere\n"
  helper.py: "def broken(:\n"
script: scripts/check_imports.py
exitCode: 1
check: |
  grep -x 'app.py:3: not_installed_anywhere is not installed' "$SKILL_STDOUT"
  grep '^helper.py:1: syntax error' "$SKILL_STDOUT"
  test "$(wc -l < "$SKILL_STDOUT")" -eq 2
