"""Leaves out of a command's output what only a terminal needs, since each later request resends it."""

import re

_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\(B|\]8;[^\x07\x1b\n]*(?:\x07|\x1b\\))")
_REDRAW = re.compile(r"\r+(?=[^\r\n])")
# Fewer are kept: they cost little, and may be the very thing that the model is looking at.
_MANY_CODES, _MANY_REDRAWS = 20, 5


def without_terminal_effects(text: str) -> str:
    """Removes colour codes and overwritten progress lines if there are many, and then says so."""
    removed = []
    plain, codes = _CODE.subn("", text)
    if codes >= _MANY_CODES:
        text = plain
        removed.append("Terminal codes")
    if len(_REDRAW.findall(text)) >= _MANY_REDRAWS:
        text = "\n".join(map(_last_drawn, text.split("\n")))
        removed.append("text before a CR" if removed else "Text before a CR")
    if not removed:
        return text
    return text.rstrip("\n") + f"\n[{' and '.join(removed)} left out; cat -v shows all.]"


def _last_drawn(line: str) -> str:
    if "\r" not in line.rstrip("\r"):
        return line
    return next((drawn.rstrip() for drawn in reversed(line.split("\r")) if drawn.strip()), "")
