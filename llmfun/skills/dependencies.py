"""Works out which packages a skill's script needs: those that it declares, or else those that it imports."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from llmfun.config.schema import Config
from llmfun.config.sections.knowledge import SkillDependencies
from llmfun.errors import ToolError, UsageError
from llmfun.project.data import Data, load_toml
from llmfun.setup.cache import digest_of
from llmfun.setup.ecosystems.python.requirements import ARCHIVES, parse
from llmfun.setup.plan import Sourced
from llmfun.skills.files import SkillFile
from llmfun.skills.imports import NODE_SUFFIXES
from llmfun.skills.known_packages import is_known_to_npm, python_package
from llmfun.skills.skill import Skill, slug
from llmfun.text import decode_document, paste_advice, shorten

NPM = "npm:"
FROM_IMPORTS = "its imports"
_INLINE_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?:[ \t].*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_SEARCHED_BYTES = 32 << 10
_NODE_SPEC = re.compile(r"(?:@\w[\w.-]*/)?\w[\w.-]*(?:@[\w .*^~<>=|+-]+)?", re.ASCII)
_PIP_INSTALL = re.compile(r"\b(?:pip3? install|uv add)( [^\n`#;&|]{1,500})")
_NPM_INSTALL = re.compile(r"\b(?:npm (?:install|i)|(?:yarn|pnpm|bun) add)( [^\n`#;&|]{1,500})")
# The public package of that name is not the one that is meant.
_FROM_ELSEWHERE = re.compile(r" (?:-[ife]\b|--(?:extra-|default-)?index|--find-links|--registry)|://")
# A path or an option may lead to any of the skill's files.
_LOCAL_PYTHON = re.compile(r"(?m)^[ \t]*+(?:-(?!-hash)|\.|[\w-]++/)|\bfile:")
_LOCAL_NODE = re.compile(r'"(?:file:|link:|\.\.?/|workspaces"|(?:pre|post)?(?:install|prepare)")')
_NODE_FILES = ("package.json", "package-lock.json", "npm-shrinkwrap.json", ".npmrc", ".tgz")


@dataclass(frozen=True)
class Dependencies:
    """What one package manager is to install."""

    packages: tuple[Sourced[str], ...] = ()  # Each with the reason for it.
    manifest: str = ""  # The path of a requirements.txt or a package.json in the skill.
    # The skill's files that the install may refer to. It sees no others.
    inputs: Mapping[str, SkillFile] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.packages or self.manifest)

    def __str__(self) -> str:
        by_source: dict[str, list[str]] = {}
        for package in self.packages:
            by_source.setdefault(package.source, []).append(package.value)
        parts = [f"{', '.join(names)} (from {source})" for source, names in by_source.items()]
        return "; ".join([*([f"what {self.manifest} lists"] if self.manifest else []), *parts])

    @property
    def names(self) -> list[str]:
        return sorted({package.value for package in self.packages})

    @property
    def digest(self) -> str:
        """Covers all that decides what is installed."""
        inputs = [(name, hashlib.sha256(file.data).digest()) for name, file in sorted(self.inputs.items())]
        return digest_of(self.names, self.manifest, inputs)

    def plus(self, packages: Iterable[Sourced[str]]) -> "Dependencies":
        return Dependencies(tuple(dict.fromkeys((*self.packages, *packages))), self.manifest, self.inputs)


def declared_for_python(script: str, files: Mapping[str, SkillFile]) -> Dependencies | None:
    """Reads the script's inline block (PEP 723), else finds the nearest requirements.txt at or above it.

    Returns None if there is neither. A block with an empty list says that the script needs nothing.
    """
    if (block := _inline_block(script, files)) is not None and "dependencies" in block:
        names = block["dependencies"].value
        if not isinstance(names, list) or not all(
            isinstance(name, str) and name.isprintable() for name in names
        ):
            raise ToolError(f'In {script}, write dependencies as a list of strings, such as ["rich>=13"].')
        packages = tuple(Sourced(name, "its `# /// script` block") for name in names)
        return Dependencies(packages, "", files if _LOCAL_PYTHON.search("\n".join(names)) else {})
    if manifest := _nearest("requirements.txt", script, files):
        is_local = _LOCAL_PYTHON.search(decode_document(files[manifest].data))
        return Dependencies((), manifest, files if is_local else _inputs(files, (manifest, *ARCHIVES)))
    return None


def required_python(script: str, files: Mapping[str, SkillFile]) -> str:
    """Returns the `requires-python` of the script's inline block, or an empty string."""
    return (_inline_block(script, files) or Data())["requires-python"].text[:200]


def declared_for_node(script: str, files: Mapping[str, SkillFile]) -> Dependencies | None:
    """Finds the nearest package.json at or above the script. Returns None if it lists no dependencies."""
    if not (manifest := _nearest("package.json", script, files)):
        return None
    text = decode_document(files[manifest].data)
    try:
        tables = Data(json.loads(text))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The skill's {manifest} is not JSON: {error}.{paste_advice(text)}") from None
    if not any(tables[name] for name in ("dependencies", "devDependencies", "optionalDependencies")):
        return None
    return Dependencies((), manifest, files if _LOCAL_NODE.search(text) else _inputs(files, _NODE_FILES))


def packages_for(modules: Iterable[str], files: Mapping[str, SkillFile]) -> list[Sourced[str]]:
    """Returns the Python packages that provide these imports, as far as that is certain.

    Anyone can publish a package under an import's name. So an import counts only if it is a well-known
    one, or if the skill's own text says to install a package of that name.
    """
    packages, named = [], cache(lambda: {*map(canonicalize_name, _told(_PIP_INSTALL, files))})
    for module in modules:
        own_name = canonicalize_name(module.partition(".")[0])
        if package := python_package(module) or (own_name if own_name in named() else None):
            packages.append(Sourced(package, FROM_IMPORTS))
    return packages


def node_packages_for(names: Iterable[str], files: Mapping[str, SkillFile]) -> list[Sourced[str]]:
    """Returns the imported packages that are certain to be the public ones, by the rule for Python's."""
    named = cache(lambda: _told(_NPM_INSTALL, files))
    return [Sourced(name, FROM_IMPORTS) for name in names if is_known_to_npm(name) or name in named()]


def _told(command: re.Pattern[str], files: Mapping[str, SkillFile]) -> set[str]:
    """Returns the names that the skill's own text says to install from the public registry."""
    sources = (file for name, file in files.items() if name.endswith((".md", ".py", *NODE_SUFFIXES)))
    lines = islice(
        (found[1] for file in sources for found in command.finditer(decode_document(file.data))), 1000
    )
    public = (line for line in lines if not _FROM_ELSEWHERE.search(line))
    return {name for line in public for name in re.findall(r" [\"']?((?:@[\w.-]+/)?\w(?:[\w.-]*\w)?)", line)}


def settings_for(skill: Skill, config: Config) -> SkillDependencies:
    entries = (entry for name, entry in config.skill_dependencies.items() if slug(name) == skill.name)
    return next(entries, SkillDependencies())


def requested(
    skill: Skill, config: Config, flags: Sequence[str], is_node: bool
) -> tuple[list[Sourced[str]], list[Sourced[str]]]:
    """Returns the Python and the Node packages that the user asked for, by `--with` and in the settings."""
    asked = [
        Sourced(name, f"skillDependencies.{skill.name}.with") for name in settings_for(skill, config).with_
    ]
    asked += [Sourced(NPM + name.removeprefix(NPM) if is_node else name, "--with") for name in flags]
    python, node = [], []
    for each in asked:
        name = each.value.removeprefix(NPM).strip()
        if each.value.startswith(NPM) and _NODE_SPEC.fullmatch(name):
            node.append(Sourced(name, each.source))
        elif not each.value.startswith(NPM) and (requirement := parse(name)):
            python.append(Sourced(str(requirement), each.source))
        else:
            raise UsageError(
                f"{each.source}: {shorten(name, 80)!r} is not a package. Name one at a time, "
                "as in pypdf, 'pypdf>=5' or npm:docx@9."
            )
    return python, node


def _inline_block(script: str, files: Mapping[str, SkillFile]) -> Data | None:
    if not (block := _INLINE_BLOCK.search(decode_document(files[script].data[:_SEARCHED_BYTES]))):
        return None
    text = re.sub(r"(?m)^# ?", "", block[1])
    try:
        return Data(load_toml(text))
    except (ValueError, RecursionError) as error:
        advice = paste_advice(text) or " Correct it."
        raise ToolError(f"The `# /// script` block of {script} is not TOML: {error}.{advice}") from None


def _nearest(name: str, script: str, files: Mapping[str, SkillFile]) -> str:
    paths = (str(folder / name) for folder in PurePosixPath(script).parents)
    return next((path for path in paths if path in files), "")


def _inputs(files: Mapping[str, SkillFile], endings: tuple[str, ...]) -> dict[str, SkillFile]:
    return {name: file for name, file in files.items() if name.endswith(endings)}
