"""Finds what a script imports, by reading it and the skill's modules that it leads to. Nothing is run."""

import ast
import posixpath
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from llmfun.skills.files import SkillFile
from llmfun.skills.known_packages import python_package
from llmfun.text import decode_document

NODE_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
MAX_SOURCE_BYTES = 1 << 20  # Of all the modules that one script leads to.
MAX_IMPORTS = 2000
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
_IMPORT_LINE = re.compile(r"^[ \t]*((?:from [\w.]+ )?import [\w., ]+)", re.MULTILINE)
_GIVING_UP = {"exit", "quit", "_exit", "check_call", "run", "system"}  # The last three try to install it.
# Comments and template literals come first, so that an import inside one is passed over.
_NODE_IMPORT = re.compile(
    r"""//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)|`(?:[^`\\]|\\(?s:.))*+`?"""
    r"""|(?:(?<![\w.$])(?:require|import)\s*+\(|^[ \t]*+(?:import|export)(?!\s++type\s)"""
    r"""(?:[\w ,*$]{0,200}?(?:\{[^{}]*+\}\s*+)?\bfrom)?)\s*+["']([^"'\n]{1,300})["']"""
    r"""|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?""",
    re.MULTILINE,
)
_NODE_PACKAGE = re.compile(r"((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)(?:/.*)?", re.ASCII)


@dataclass(frozen=True)
class PythonImports:
    outside: tuple[str, ...] = ()  # Dotted names that are neither the skill's nor the standard library's.
    roots: tuple[str, ...] = ()  # The skill's folders that must be on the module search path.
    # Set if the script has relative imports: the folder, from the skill's, that holds its top package.
    package_root: str = ""


def python_imports(scripts: Sequence[str], files: Mapping[str, SkillFile]) -> PythonImports:
    """Follows the imports of scripts. An import that the code can do without is left out."""
    outside: dict[str, None] = {}
    roots: dict[str, None] = {}
    package_root = ""
    for script in scripts:
        walk = _PythonWalk(script, files)
        outside |= walk.outside
        roots |= walk.roots
        package_root = walk.package_root if walk.is_module else ""
    return PythonImports(tuple(outside), tuple(roots), package_root)


def node_imports(scripts: Sequence[str], files: Mapping[str, SkillFile]) -> tuple[str, ...]:
    """Returns the packages that scripts import. Node's own modules are among them, unless named `node:`."""
    queue = list(scripts)
    packages: dict[str, None] = {}
    for path, text in _sources(queue, files):
        for name in filter(None, _NODE_IMPORT.findall(text)):
            if name.startswith("."):
                stem = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
                endings = (f"{index}{suffix}" for index in ("", "/index") for suffix in ("", *NODE_SUFFIXES))
                queue += [stem + ending for ending in endings if stem + ending in files][:1]
            elif found := _NODE_PACKAGE.fullmatch(name):
                packages[found[1]] = None
    return tuple(packages)


def _sources(queue: list[str], files: Mapping[str, SkillFile]) -> Iterator[tuple[str, str]]:
    """Yields the path and text of each file once, while the caller adds to the queue."""
    seen, room = set(), MAX_SOURCE_BYTES
    for path in queue:
        if path not in seen and len(files[path].data) <= room:
            seen.add(path)
            room -= len(files[path].data)
            yield path, decode_document(files[path].data)


class _PythonWalk:
    def __init__(self, script: str, files: Mapping[str, SkillFile]) -> None:
        self.outside: dict[str, None] = {}
        self.roots: dict[str, None] = {}
        self.is_module, self.package_root = False, "."
        self._script, self._files, self._queue = PurePosixPath(script), files, [script]
        modules = [PurePosixPath(name) for name in files if name.endswith(".py")]
        self._folders_by_name: dict[str, PurePosixPath] = {}
        for path in modules:
            for part in (path.with_suffix(""), *path.parents[:-1]):
                self._folders_by_name.setdefault(part.name, part.parent)
        left = MAX_IMPORTS
        for name, text in _sources(self._queue, files):
            imports = list(dict.fromkeys(_imports_in(text)))[:left]
            left -= len(imports)
            for level, module, member in imports:
                if level:
                    self._relative(PurePosixPath(name), level, module, member)
                else:
                    self._absolute(module, member)

    def _relative(self, importer: PurePosixPath, level: int, module: str, member: str) -> None:
        if level > len(importer.parents):
            return
        self._follow(importer.parents[level - 1], module, member)
        self.is_module |= importer == self._script
        if level == len(importer.parents):  # The skill's folder is itself the package.
            self.package_root = ".."

    def _absolute(self, module: str, member: str) -> None:
        top, (beside, *above) = module.partition(".")[0], self._script.parents
        if top in sys.builtin_module_names or self._follow(beside, module, member):
            return
        if top in sys.stdlib_module_names:
            return
        if root := next((folder for folder in above if self._follow(folder, module, member)), None):
            self.roots[str(root)] = None
            return
        name = ".".join(filter(None, (module, member)))
        elsewhere = None if python_package(name) else self._folders_by_name.get(top)
        if elsewhere and self._follow(elsewhere, module, member):
            self.roots[str(elsewhere)] = None
        else:
            self.outside[module if python_package(module) or not python_package(name) else name] = None

    def _follow(self, folder: PurePosixPath, module: str, member: str) -> bool:
        """Queues the files in a folder that an import would load. Returns False if there is none."""
        parts = [part for part in (*module.split("."), member) if part]
        stems = [folder.joinpath(*parts[:length]) for length in range(bool(module), len(parts) + 1)]
        names = (name for stem in stems for name in (f"{stem}.py", str(stem / "__init__.py")))
        found = [name for name in names if name in self._files]
        self._queue += found
        return bool(found)


def _imports_in(text: str) -> Iterator[tuple[int, str, str]]:
    """Yields the level, the module and the member of each import."""
    nodes: list[ast.AST] = (
        _parse(text)
        or [  # Its syntax may be newer than this Python's.
            node for line in _IMPORT_LINE.findall(text)[:MAX_IMPORTS] for node in _parse(line.rstrip(", "))
        ]
    )
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from ((0, alias.name, "") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, node.module or "", alias.name.strip("*")) for alias in node.names)
        elif isinstance(node, ast.If) and _last_name(node.test) == "TYPE_CHECKING":
            nodes += node.orelse
        elif isinstance(node, ast.Try) and any(map(_does_without, node.handlers)):
            # The skill's own modules are followed all the same, and so is a fallback.
            nodes += [each for each in node.body if isinstance(each, ast.ImportFrom) and each.level]
            nodes += [*node.handlers, *node.orelse, *node.finalbody]
        elif not isinstance(node, ast.expr):
            nodes += ast.iter_child_nodes(node)


def _parse(text: str) -> list[ast.AST]:
    with suppress(*_PARSE_ERRORS), warnings.catch_warnings(action="ignore"):
        return [ast.parse(text)]
    return []


def _does_without(handler: ast.ExceptHandler) -> bool:
    """Returns True if the handler catches a failed import, and goes on."""
    caught = {_last_name(node) for node in ast.walk(handler.type)} if handler.type else set()
    gives_up = (
        isinstance(node, ast.Raise | ast.Return)
        or (isinstance(node, ast.Call) and _last_name(node.func) in _GIVING_UP)
        for node in ast.walk(handler)
    )
    return bool(caught & {"ImportError", "ModuleNotFoundError"}) and not any(gives_up)


def _last_name(node: ast.AST) -> str:
    return str(getattr(node, "id", "") or getattr(node, "attr", ""))
