# The files in input/ fill a fresh workarea. Give `prompt` instead of `script` to try the skill on a model.
script: scripts/count.py
args: [notes.txt]
check: grep -q '3 lines' "$SKILL_STDOUT"
