"""Which well-known package provides an import or a program, by `config/skill-packages.yaml`."""

from functools import cache
from typing import Any

from llmfun.config.resources import RESOURCES
from llmfun.config.yamlfile import read_yaml


def python_package(module: str) -> str | None:
    """Returns the requirement that provides a dotted module name, or None if that is not known."""
    lists, parts = _lists(), module.split(".")
    for length in range(len(parts), 0, -1):
        if package := lists["otherName"].get(".".join(parts[:length])):
            return str(package)
    name = parts[0].lower().replace("_", "-")
    return name if name in lists["sameName"].split() else None


def is_known_to_npm(name: str) -> bool:
    """Returns True if a Node.js package, or its whole scope, is a well-known one."""
    return not {name, name.partition("/")[0] + "/*"}.isdisjoint(_lists()["npm"].split())


def system_package(program: str) -> str | None:
    """Returns Debian's package for a program or a shared library, or None if that is not known."""
    return next((name for name, programs in _lists()["system"].items() if program in programs.split()), None)


@cache
def _lists() -> Any:
    return read_yaml(RESOURCES / "config" / "skill-packages.yaml").data
