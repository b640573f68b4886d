files:
  old.py: "breakpoint()\n"
setup: |
  git init -q && git add -A && git commit -q --allow-empty -m start
  printf 'x = 1\nimport pdb; pdb.set_trace()\n' >> old.py
  echo 'it.only("adds")' > new.js
script: scripts/leftovers.py
exitCode: 1
check: |
  printf '%s\n' 'old.py:3: debugger call' 'new.js:1: disabled test' | diff - "$SKILL_STDOUT"
