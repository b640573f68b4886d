#!/usr/bin/env python3
"""Finds syntax errors, and top-level imports that this Python lacks, without running any of the code.

Usage: check_imports.py [FOLDER]
"""

import ast
import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

SKIPPED = {"node_modules", "__pycache__", "venv", "build", "dist"}


def sources(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name not in SKIPPED and not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names) if name.endswith(".py"))


def imports(tree: ast.Module) -> Iterator[tuple[int, str]]:
    """Those inside `try`, `if` or a function are often optional, so they are left out."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name.partition(".")[0]) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.lineno, node.module.partition(".")[0]


def problems(paths: list[Path]) -> Iterator[str]:
    known = {name for path in paths for name in (path.stem, *path.resolve().parent.parts)} | {"__main__"}
    for path in paths:
        try:
            tree = ast.parse(path.read_bytes(), str(path))
        except SyntaxError as error:
            yield f"{path}:{error.lineno}: syntax error: {error.msg}"
            continue
        for line, module in imports(tree):
            if module not in known and find_spec(module) is None:
                yield f"{path}:{line}: {module} is not installed"
            known.add(module)


def main() -> None:
    root = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    if not root.is_dir():
        sys.exit(f"{root} is not a folder.")
    paths = list(sources(root))
    found = list(problems(paths))
    print("\n".join(found) or f"All {len(paths)} files parse, and their imports are installed.")
    sys.exit(1 if found else 0)


if __name__ == "__main__":
    main()
