"""Keeps the bytecode of the methods that `dataclasses` generates, as Python keeps that of modules.

Compiling them anew is a quarter of a launch. The cache lies beside this module's own bytecode, so only
someone who can change llmfun can change it.
"""

import atexit
import dataclasses
import marshal
import os
import sys
from contextlib import suppress
from types import CodeType
from typing import Any


def cache_dataclass_methods() -> None:
    if __spec__.cached:
        cache = MethodCache(f"{__spec__.cached.removesuffix('.pyc')}.methods.pyc")
        vars(dataclasses)["exec"] = cache.execute  # It hides the built-in, for that module alone.
        if not sys.dont_write_bytecode:
            atexit.register(cache.save)


class MethodCache:
    """Bytecode by its source text. A file that cannot be read or written only costs time."""

    def __init__(self, path: str) -> None:
        self._path, self._has_grown = path, False
        self._code: dict[str, CodeType] = {}
        with suppress(OSError, EOFError, ValueError, TypeError), open(path, "rb") as file:
            self._code.update(marshal.loads(file.read()))

    def execute(self, source: str, *namespaces: Any) -> None:
        if source not in self._code:
            self._code[source], self._has_grown = compile(source, "<string>", "exec"), True
        exec(self._code[source], *namespaces)

    def save(self) -> None:
        if self._has_grown:
            with suppress(OSError):
                with open(draft := f"{self._path}.{os.getpid()}", "wb") as file:
                    file.write(marshal.dumps(self._code))
                os.replace(draft, self._path)
