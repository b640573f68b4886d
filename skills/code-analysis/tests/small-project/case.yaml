files:
  Makefile: "test:\n\tpytest\n"
  src/main.py: "import sys\n\nprint(sys.argv)\n"
  tests/test_main.py: "assert True\n"
  node_modules/left/index.js: "ignored\n"
script: scripts/survey.py
check: |
  grep -x '# 3 text files, 6 lines, 1 test files' "$SKILL_STDOUT"
  grep -x -e '- Makefile' "$SKILL_STDOUT"
  grep -x -e '- src/main.py' "$SKILL_STDOUT"
