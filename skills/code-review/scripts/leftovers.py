#!/usr/bin/env python3
"""Lists added lines that are seldom meant to stay, and exits 1 if any. Usage: leftovers.py [REVISION]"""

import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SUSPECTS = {
    "conflict marker": r"^(<{7}|>{7}) ",
    "debugger call": r"\bbreakpoint\(\)|\bpdb\.set_trace\(|^\s*debugger\b|\bdbg!\(|\bconsole\.log\(",
    "disabled test": r"\.mark\.(skip|xfail)|@unittest\.skip|\b(it|test|describe)\.(only|skip)\(|#\[ignore",
    "unfinished work": r"\b(TODO|FIXME|XXX)\b",
    "possible secret": r"(?i)PRIVATE KEY-----|(password|secret|token|api_?key)\W{0,3}[:=]\s*['\"][^'\"]{8,}",
}


def git(*arguments: str) -> str:
    done = subprocess.run(["git", "-c", "core.quotePath=false", *arguments], capture_output=True)
    if done.returncode:
        sys.exit(done.stderr.decode(errors="replace").strip())
    return done.stdout.decode(errors="replace")


def added_lines(revision: str) -> Iterator[tuple[str, int, str]]:
    path, number = "", 0
    diff = git("diff", "-U0", "--no-color", "--no-prefix", "--output-indicator-new=>", revision, "--")
    for line in diff.split("\n"):
        if line.startswith("+++ "):
            path = line[4:].rstrip("\t")
        elif hunk := re.match(r"@@ \S+ \+(\d+)", line):
            number = int(hunk[1])
        elif line.startswith(">"):
            yield path, number, line[1:]
            number += 1


def untracked_lines() -> Iterator[tuple[str, int, str]]:
    for path in git("ls-files", "-z", "--others", "--exclude-standard").split("\0"):
        if Path(path).is_file() and b"\0" not in (data := Path(path).read_bytes()):
            for number, line in enumerate(data.decode(errors="replace").split("\n"), 1):
                yield path, number, line


def main() -> None:
    lines = [*added_lines(sys.argv[1] if len(sys.argv) > 1 else "HEAD"), *untracked_lines()]
    findings = [
        f"{path}:{number}: {kind}"
        for path, number, line in lines
        for kind, pattern in SUSPECTS.items()
        if re.search(pattern, line)
    ]
    print("\n".join(findings) or f"Nothing suspect in {len(lines)} added lines.")
    sys.exit(1 if findings else 0)


if __name__ == "__main__":
    main()
