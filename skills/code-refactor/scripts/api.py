#!/usr/bin/env python3
"""Lists the public classes and functions of Python code, sorted, without running it. Usage: api.py PATH"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path


def signatures(body: list[ast.stmt], prefix: str) -> Iterator[str]:
    for node in body:
        name = getattr(node, "name", "_")
        if name.startswith("_") and not name.endswith("__"):
            continue
        if isinstance(node, ast.ClassDef):
            yield f"{prefix}{name}({', '.join(map(ast.unparse, node.bases))}) class"
            yield from signatures(node.body, f"{prefix}{name}.")
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
            returns = f" -> {ast.unparse(node.returns)}" if node.returns else ""
            kind = " async" if isinstance(node, ast.AsyncFunctionDef) else ""
            yield f"{prefix}{name}({ast.unparse(node.args)}){returns}{kind}"


def main() -> None:
    if len(sys.argv) != 2 or not Path(sys.argv[1]).exists():
        sys.exit("Usage: api.py PATH, where PATH is a Python file or a folder.")
    root = Path(sys.argv[1])
    found = [path for path in root.rglob("*.py") if not str(path.relative_to(root)).startswith(".")]
    for path in sorted(found) if root.is_dir() else [root]:
        try:
            tree = ast.parse(path.read_bytes(), str(path))
        except SyntaxError as error:
            sys.exit(f"{path}:{error.lineno}: {error.msg}")
        for line in sorted(signatures(tree.body, f"{path}: ")):
            print(line)


if __name__ == "__main__":
    main()
