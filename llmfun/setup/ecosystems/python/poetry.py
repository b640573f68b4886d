"""Translates the dependency tables of Poetry and Pipenv into standard requirements."""

import re

from llmfun.project.data import Data

_CLAUSE = re.compile(r"(\^|~=|~|[<>]=?|!=|===?|=)?\s*v?([0-9][\w.*+!-]{0,40})")
_LOCATIONS = ("git", "url", "file", "path")


def requirements(table: Data, *, optional: bool = False) -> list[str]:
    """Returns the table's required entries, or its optional ones, as lines that pip would accept."""
    return [
        _line(name, entry)
        for name, value in table.items()
        for entry in (list(value) or [value])
        if name.lower() != "python" and bool(entry["optional"]) == optional
    ]


def specifier(constraint: str) -> str:
    """Translates a constraint such as `^1.2`. Of alternatives, which pip lacks, it takes the last."""
    clauses = _CLAUSE.findall(constraint[:200].rpartition("|")[2])
    return ",".join(_clause(operator, version) for operator, version in clauses)


def _line(name: str, entry: Data) -> str:
    if entry["path"].text:
        return f"./{entry['path'].text}"
    if location := next(filter(None, (entry[key].text for key in _LOCATIONS)), ""):
        return f"{name} @ {location}"
    extras = f"[{','.join(entry['extras'].texts)}]" if entry["extras"].texts else ""
    markers = [f"({entry['markers'].text})"] if entry["markers"].text else []
    for operator, version in re.findall(r"([<>=!~]+)([^,]+)", specifier(entry["python"].text)):
        markers.append(f"python_{'full_' if version.count('.') > 1 else ''}version {operator} '{version}'")
    if platform := entry["platform"].text:
        markers.append(f"sys_platform == '{platform}'")
    line = f"{name}{extras}{specifier(entry.text or entry['version'].text)}"
    return f"{line}; {' and '.join(markers)}" if markers else line


def _clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    numbers = [int(part) for part in re.split(r"[^0-9.]", version)[0].split(".") if part]
    if operator == "~":
        raised = min(1, len(numbers) - 1)
    else:
        raised = next((index for index, number in enumerate(numbers) if number), len(numbers) - 1)
    limit = ".".join(map(str, [*numbers[:raised], numbers[raised] + 1]))
    return f">={version.removesuffix('.*')},<{limit}"
