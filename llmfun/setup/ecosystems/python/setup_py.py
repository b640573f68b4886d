"""Reads the literal arguments of the `setup()` call in a setup.py, without running it."""

import ast
from typing import Any

from llmfun.project.data import parse_python

_MAX_STEPS = 50_000


def setup_arguments(text: str) -> dict[str, Any]:
    """Returns the arguments by name. Whatever only running the file would tell is None."""
    return _Literals(parse_python(text)).arguments()


class _Literals:
    def __init__(self, tree: ast.Module) -> None:
        self._nodes = list(ast.walk(tree))
        self._names: dict[str, Any] = {}
        self._steps = _MAX_STEPS

    def arguments(self) -> dict[str, Any]:
        assignments = [node for node in self._nodes if isinstance(node, ast.Assign)]
        for node in sorted(assignments, key=lambda node: node.lineno):
            self._assign(node.targets[0], self._value(node.value))
        calls = (node for node in self._nodes if isinstance(node, ast.Call) and _name(node.func) == "setup")
        return {name: value for call in calls for name, value in self._keywords(call).items()}

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Subscript):
            table, key = self._value(target.value), self._value(target.slice)
            if isinstance(table, dict) and isinstance(key, str):
                table[key] = value

    def _keywords(self, call: ast.Call) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self._value(keyword.value)
            found |= {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {}
        return found

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name):
                return self._names.get(name)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return self._joined(items)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                is_list = any(isinstance(side, ast.List | ast.Name | ast.BinOp) for side in (left, right))
                return self._joined([left, right]) if is_list else None
            case ast.Starred(value=inner):
                return self._value(inner)
            case ast.Dict(keys=keys, values=values):
                pairs = zip(map(self._value, keys), map(self._value, values), strict=True)
                return {key: value for key, value in pairs if isinstance(key, str)}
            case ast.Call() if _name(node.func) == "dict":
                return self._keywords(node)
        return None

    def _joined(self, nodes: list[ast.expr]) -> list[str]:
        """Flattens as it goes, and counts, since each line of `a = a + a` doubles a list."""
        found: list[str] = []
        for value in map(self._value, nodes):
            items = value if isinstance(value, list) else [value] if isinstance(value, str) else []
            self._steps -= len(items)
            if self._steps < 0:
                raise ValueError(f"its lists hold more than {_MAX_STEPS:,} values")
            found += items
        return found


def _name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""
