#!/usr/bin/env python3
"""Prints a first map of a source tree, as Markdown. Usage: survey.py [FOLDER]"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

SKIPPED = {"node_modules", "__pycache__", "venv", "target", "dist", "build", "vendor"}
BUILD_FILE = re.compile(
    r"Makefile|CMakeLists\.txt|meson\.build|Dockerfile|pyproject\.toml|setup\.(py|cfg)|requirements.*\.txt"
    r"|package\.json|Cargo\.toml|go\.mod|pom\.xml|build\.gradle.*|dub\.(json|sdl)|Gemfile|.*\.csproj"
)
ENTRY_POINT = re.compile(r"(__main__|main|app|cli|index|server)\.(py|go|rs|c|cpp|d|js|ts|java)", re.I)
TEST = re.compile(r"(^|[/_.])(tests?|spec)[/_.]")
SHOWN = 12


def text_files(root: Path) -> Iterator[tuple[Path, int]]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in SKIPPED and not name.startswith("."))
        for path in (Path(folder, name) for name in sorted(names)):
            if path.is_file() and path.stat().st_size < 2 << 20 and b"\0" not in (data := path.read_bytes()):
                yield path.relative_to(root), len(data.splitlines())


def section(title: str, items: list[str]) -> None:
    more = [f"and {len(items) - SHOWN} more"] if len(items) > SHOWN else []
    print(f"\n## {title}", *(f"- {item}" for item in items[:SHOWN] + more or ["none found"]), sep="\n")


def ranked(counts: Counter[str]) -> list[str]:
    return [f"{name}: {count} lines" for name, count in counts.most_common()]


def main() -> None:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    if not root.is_dir():
        sys.exit(f"{root} is not a folder.")
    lines = dict(text_files(root))
    kinds, folders = Counter[str](), Counter[str]()
    for path, count in lines.items():
        kinds[path.suffix or path.name] += count
        folders["/".join(path.parent.parts[:2]) or "."] += count
    tests = sum(bool(TEST.search(str(path))) for path in lines)
    print(f"# {len(lines)} text files, {sum(lines.values())} lines, {tests} test files")
    section("Kinds of file", ranked(kinds))
    section("Folders", ranked(folders))
    section("Build files", [str(path) for path in lines if BUILD_FILE.fullmatch(path.name)])
    section("Likely entry points", [str(path) for path in lines if ENTRY_POINT.fullmatch(path.name)])
    section("Largest files", ranked(Counter({str(path): count for path, count in lines.items()})))


if __name__ == "__main__":
    main()
