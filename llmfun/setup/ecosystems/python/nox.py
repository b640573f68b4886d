"""Reads what the test session of a noxfile.py installs and runs, without running the file."""

import ast

from llmfun.project.data import parse_python
from llmfun.setup.files import ProjectFiles

NOXFILE = "noxfile.py"
_SESSIONS = ("tests", "test", "unit", "pytest")
_PREFIXES = {"install": ["pip", "install"], "run": [], "run_install": [], "run_always": []}


def nox_commands(files: ProjectFiles) -> tuple[tuple[str, ...], ...]:
    """Returns the words of each command. An argument that is not a literal becomes `$_`."""
    return tuple(tuple(words.texts) for words in files.parse(NOXFILE, "Python", _commands))


def _commands(text: str) -> list[list[str]]:
    functions = {node.name: node for node in parse_python(text).body if isinstance(node, ast.FunctionDef)}
    session = next((functions[name] for name in _SESSIONS if name in functions), None)
    calls = [node for node in ast.walk(session) if isinstance(node, ast.Call)] if session else []
    return [
        [
            *_PREFIXES[call.func.attr],
            *(_word(item) for item in call.args if not isinstance(item, ast.Starred)),
        ]
        for call in sorted(calls, key=lambda call: call.lineno)
        if isinstance(call.func, ast.Attribute) and call.func.attr in _PREFIXES
    ]


def _word(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else "$_"
