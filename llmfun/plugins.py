"""Loads the tools and slash commands that other packages add through entry points."""

from collections.abc import Iterator
from importlib.metadata import entry_points
from types import ModuleType
from typing import TypeVar

from llmfun import logs

T = TypeVar("T")

imported: set[str] = set()  # The plugins whose code has run in this process.


def declared_in(kind: type[T], *modules: ModuleType) -> list[T]:
    return [value for module in modules for value in vars(module).values() if isinstance(value, kind)]


def load_plugins(group: str, kind: type[T], noun: str) -> Iterator[tuple[str, list[T]]]:
    """Yields each entry point's name and the `kind` objects it provides. Logs and skips a broken one."""
    for point in sorted(entry_points(group=group), key=lambda point: point.name):
        logs.load_structlog()
        imported.add(point.name)
        try:
            loaded = point.load()
            found = [loaded] if isinstance(loaded, kind) else declared_in(kind, loaded)
        except Exception:
            logs.exception(f"The {noun} plugin {point.name} did not load.")
        else:
            yield point.name, found
