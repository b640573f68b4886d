"""The values in a project's parsed files, which may have any shape."""

import ast
import re
import tomllib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_MAX_PYTHON_SIZE = 256 << 10  # A syntax tree is several hundred times as large.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}""")


@dataclass(frozen=True)
class Data:
    """A value from a parsed file. Asking for something absent, or of another type, gives an empty answer."""

    value: Any = None

    def __getitem__(self, key: str) -> "Data":
        return Data(self.value.get(key) if isinstance(self.value, dict) else None)

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and key in self.value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __iter__(self) -> Iterator["Data"]:
        """Yields the elements of a list."""
        return map(Data, self.value if isinstance(self.value, list) else ())

    def items(self) -> list[tuple[str, "Data"]]:
        entries = self.value.items() if isinstance(self.value, dict) else ()
        return [(key, Data(value)) for key, value in entries if isinstance(key, str)]

    @property
    def names(self) -> list[str]:
        """The keys of a table."""
        return [key for key, _ in self.items()]

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else ""

    @property
    def texts(self) -> list[str]:
        """The strings of a list, or a lone string as a list of one."""
        return [item.text for item in (self, *self) if item.text]


def load_toml(text: str) -> dict[str, Any]:
    """Raises `ValueError` for a key of very many parts, whose square is tomllib's time and memory."""
    if _DEEP_KEY.search(text):
        raise ValueError("a key has more than 32 parts")
    return tomllib.loads(text)


def parse_python(source: str | bytes) -> ast.Module:
    """Parses a script. Raises `ValueError` if it is malformed or too large."""
    if len(source) > _MAX_PYTHON_SIZE:
        raise ValueError(f"it is larger than {_MAX_PYTHON_SIZE >> 10} KB")
    try:
        with warnings.catch_warnings(action="ignore"):  # Its invalid escapes are not ours to report.
            return ast.parse(source)
    except (SyntaxError, MemoryError) as error:
        raise ValueError(str(error) or "it is nested too deeply") from None
