#!/usr/bin/env python3
"""Checks the form of a plan's tasks, and names the next open one. Usage: check_plan.py PLAN.md"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

TASK = re.compile(r"^- \[([ xX])\] (T\d+): *(.*)((?:\n(?:[ \t].*)?$)*)", re.MULTILINE)
FIELD = re.compile(r"^\s+- (\w+): *(\S.*)", re.MULTILINE)


def problems(tasks: list[tuple[str, str, str, str]]) -> Iterator[str]:
    earlier: set[str] = set()
    for _, name, _, details in tasks:
        fields = dict(FIELD.findall(details))
        if name in earlier:
            yield f"{name} is used twice."
        yield from (f"{name} has no {key} line." for key in ("Files", "Do", "Check") if key not in fields)
        for needed in re.findall(r"T\d+", fields.get("Needs", "")):
            if needed not in earlier:
                yield f"{name} needs {needed}, which does not come before it."
        earlier.add(name)


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).is_file():
        sys.exit("Usage: check_plan.py PLAN.md")
    tasks = TASK.findall(Path(sys.argv[1]).read_text(encoding="utf-8-sig"))
    if not tasks:
        sys.exit("The plan has no tasks. Each starts like this: - [ ] T1: Title")
    if found := list(problems(tasks)):
        sys.exit("\n".join(found))
    remaining = [f"{name}: {title}" for mark, name, title, _ in tasks if mark == " "]
    print(f"{len(remaining)} of {len(tasks)} tasks are open.", *(f"Next is {task}" for task in remaining[:1]))


if __name__ == "__main__":
    main()
