"""Requirements as pip reads them: one line, a file with its includes, or the arguments of `pip install`."""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from llmfun.setup.files import ProjectFiles

MAX_REQUIREMENT = 500
MAX_LINES = 20_000
MAX_FILES = 100
PACKAGE_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_OPTION = re.compile(r"(--[a-z-]+|-[a-zA-Z])[\s=]*(.*)")
_LOCAL = re.compile(r"(?:file:)?([^\[\]:;]*?)/?(?:\[([\w\s,.-]*)\])?")
ARCHIVES = (".whl", ".tar.gz", ".zip")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "-f", "--find-links")


def parse(text: str) -> Requirement | None:
    """Parses a requirement, or returns None. The name is normalised, so no installer takes it for a file."""
    if len(text) > MAX_REQUIREMENT or not text.isprintable():
        return None
    try:
        requirement = Requirement(text)
    except (InvalidRequirement, RecursionError):
        return None
    if requirement.name.endswith(ARCHIVES):
        return None
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def requirement_files(files: ProjectFiles) -> list[str]:
    """Returns the files that go by one of the usual names for a list of requirements."""
    names = ("*requirements*.txt", "requirements/*.txt", "*-requirements/*.txt", "requirements.d/*.txt")
    found = files.glob(*names, *(f"{folder}/*requirements*.txt" for folder in ("test", "tests", "ci")))
    return [path for path in found if is_plain_path(path)][:MAX_FILES]


def is_plain_path(path: str) -> bool:
    """Returns True if a program would not take the path for an option."""
    return not path.startswith("-") and path.isprintable()


@dataclass
class RequirementList:
    """The requirements of some lines, and of the files that they include."""

    files: ProjectFiles
    named: list[Requirement] = field(default_factory=list)
    local: dict[str, list[str]] = field(default_factory=dict)  # Packages in the project, with their extras.
    constraints: list[str] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)  # The lines that give a URL, an archive or an index.
    paths: list[str] = field(default_factory=list)  # Every file that was read.

    def read(self, path: str) -> "RequirementList":
        if path not in self.paths and len(self.paths) < MAX_FILES:
            self.paths.append(path)
            lines = self.files.text(path).replace("\\\n", " ").splitlines()
            if len(lines) > MAX_LINES:
                self.files.warn(path, f"Only the first {MAX_LINES:,} lines of {path} were examined.")
            self.add(lines[:MAX_LINES], posixpath.dirname(path))
        return self

    def add(self, lines: Iterable[str], folder: str = "") -> "RequirementList":
        for line in lines:
            line = re.split(r"(?:^|\s)#|\s--hash\b", line, maxsplit=1)[0].strip()
            if option := _OPTION.fullmatch(line):
                self._add_option(option[1], option[2], folder)
            elif line:
                self._add_target(line)
        return self

    def _add_option(self, name: str, value: str, folder: str) -> None:
        path = posixpath.normpath(posixpath.join(folder, value))
        is_file = path in self.files and is_plain_path(path)
        if name in ("-e", "--editable"):
            self._add_target(value)
        elif name in ("-r", "--requirement", "--requirements") and is_file:
            self.read(path)
        elif name in ("-c", "--constraint", "--constraints") and is_file:
            self.constraints.append(path)
        elif name in _INDEX_OPTIONS or "://" in value:
            self.unnamed.append(f"{name} {value}")

    def _add_target(self, text: str) -> None:
        requirement = parse(text)
        if requirement and not requirement.url:
            self.named.append(requirement)
            return
        local = _LOCAL.fullmatch(text[:MAX_REQUIREMENT])
        folder = posixpath.normpath(local[1].strip()) if local else ""
        if local and is_package_folder(self.files, folder):
            self.local.setdefault(folder, []).extend(re.findall(r"[\w.-]+", local[2] or ""))
        else:
            self.unnamed.append(text)


def is_package_folder(files: ProjectFiles, folder: str) -> bool:
    return is_plain_path(folder) and any(within(folder, name) in files for name in PACKAGE_FILES)


def within(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
