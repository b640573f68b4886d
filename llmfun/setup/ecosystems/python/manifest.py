"""What a Python package declares, gathered from pyproject.toml, setup.cfg, setup.py and Pipfile."""

import re
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from llmfun.project.data import Data
from llmfun.setup.ecosystems.python import poetry
from llmfun.setup.ecosystems.python.requirements import parse, within
from llmfun.setup.ecosystems.python.setup_py import setup_arguments
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import Sourced

MAX_SETS = 500  # Of extras, and of groups.
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
RequirementSets = dict[str, Sourced[list[str]]]


@dataclass
class Manifest:
    """One folder's declarations. Requirements are lines as the project wrote them, and not yet validated."""

    folder: str
    pyproject: Data
    source: str = ""  # The file that names the dependencies.
    name: str = ""
    is_package: bool = False  # It can be installed, and is meant to be.
    is_standard: bool = False  # An installer can get its dependencies and extras from `source`.
    python: Sourced[str] | None = None
    classifiers: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    extras: RequirementSets = field(default_factory=dict)
    groups: RequirementSets = field(default_factory=dict)  # Those that a lock file covers.
    tool_sets: RequirementSets = field(default_factory=dict)  # Hatch's environments, and `tests_require`.
    setup_requires: list[str] = field(default_factory=list)

    @property
    def build_requires(self) -> list[str]:
        system = self.pyproject["build-system"]
        return system["requires"].texts if "requires" in system else ["setuptools", "wheel"]


def read_manifest(files: ProjectFiles, folder: str = ".") -> Manifest:
    path = within(folder, "pyproject.toml")
    manifest = Manifest(folder, files.toml(path))
    _add_pipfile(manifest, files)
    _add_setuptools(manifest, files)
    _add_poetry(manifest, path)
    _add_project(manifest, files, path)
    _add_groups(manifest, path)
    tool = manifest.pyproject["tool"]
    switches = (tool["uv"]["package"], tool["poetry"]["package-mode"], tool["pdm"]["distribution"])
    manifest.is_package &= not any(switch.value is False for switch in switches)
    manifest.is_standard &= manifest.is_package
    manifest.name = canonicalize_name(manifest.name)
    return manifest


def _add_pipfile(manifest: Manifest, files: ProjectFiles) -> None:
    path = within(manifest.folder, "Pipfile")
    if pipfile := files.toml(path):
        manifest.source = path
        manifest.dependencies += poetry.requirements(pipfile["packages"])
        _put(manifest.groups, "dev", poetry.requirements(pipfile["dev-packages"]), path)


def _add_setuptools(manifest: Manifest, files: ProjectFiles) -> None:
    config_path, script_path = (within(manifest.folder, name) for name in ("setup.cfg", "setup.py"))
    config = files.ini(config_path)
    extras = config["options.extras_require"] or config["extras"]
    options = dict(config["metadata"].items() + config["options"].items())
    declared = {key.replace("-", "_"): value.value for key, value in options.items()}
    declared["extras_require"] = extras.value
    script = files.parse(script_path, "Python", setup_arguments)
    has_script = bool(re.search(r"\b(?:setuptools|distutils|skbuild)\b", files.text(script_path)))
    for path, values, is_used in (
        (config_path, Data(declared), "name" in options),
        (script_path, script, has_script),
    ):
        if not is_used:
            continue
        manifest.source, manifest.is_package, manifest.is_standard = path, True, True
        manifest.name = values["name"].text or manifest.name
        if values["python_requires"].text:
            manifest.python = Sourced(values["python_requires"].text, path)
        manifest.classifiers += _lines(values["classifiers"]) + _lines(values["classifier"])
        manifest.dependencies += _lines(values["install_requires"])
        manifest.setup_requires += _lines(values["setup_requires"])
        for name, lines in values["extras_require"].items():
            _put(manifest.extras, name, _lines(lines), path)
        if values["tests_require"]:
            _put(manifest.tool_sets, "tests", _lines(values["tests_require"]), path)


def _add_poetry(manifest: Manifest, path: str) -> None:
    if not (table := manifest.pyproject["tool"]["poetry"]):
        return
    manifest.source, manifest.is_package, manifest.is_standard = path, True, False
    manifest.name = table["name"].text or manifest.name
    if python := table["dependencies"]["python"].text:
        manifest.python = Sourced(poetry.specifier(python), path)
    manifest.classifiers += table["classifiers"].texts
    manifest.dependencies += poetry.requirements(table["dependencies"])
    optional: dict[str, list[str]] = {}
    for line in poetry.requirements(table["dependencies"], optional=True):
        optional.setdefault(name_of(line), []).append(line)
    for name, members in table["extras"].items():
        wanted = dict.fromkeys(map(name_of, members.texts))
        _put(manifest.extras, name, [line for member in wanted for line in optional.get(member, ())], path)
    if table["dev-dependencies"]:
        _put(manifest.groups, "dev", poetry.requirements(table["dev-dependencies"]), path)
    for name, group in table["group"].items():
        _put(manifest.groups, name, poetry.requirements(group["dependencies"]), path)


def _add_project(manifest: Manifest, files: ProjectFiles, path: str) -> None:
    pyproject, project = manifest.pyproject, manifest.pyproject["project"]
    if flit := pyproject["tool"]["flit"]["metadata"]:
        manifest.source, manifest.is_package, manifest.is_standard = path, True, True
        for name, lines in flit["requires-extra"].items():
            _put(manifest.extras, name, lines.texts, path)
    if not project["name"].text:
        return
    manifest.source, manifest.name = path, project["name"].text
    manifest.is_standard = not pyproject["tool"]["poetry"]["dependencies"]
    manifest.is_package |= "build-system" in pyproject or _looks_installable(manifest, files)
    if project["requires-python"].text:
        manifest.python = Sourced(project["requires-python"].text, path)
    manifest.classifiers += project["classifiers"].texts
    manifest.dependencies += project["dependencies"].texts
    from_files = pyproject["tool"]["setuptools"]["dynamic"]["optional-dependencies"]
    for name, lines in project["optional-dependencies"].items():
        _put(manifest.extras, name, lines.texts, path)
    for name, entry in from_files.items():
        _put(manifest.extras, name, [f"-r {file}" for file in entry["file"].texts], path)


def _looks_installable(manifest: Manifest, files: ProjectFiles) -> bool:
    """Tells a library from an application, where no build system is named and setuptools would be used."""
    tool = manifest.pyproject["tool"]
    if tool["uv"]["package"].value is True or "setuptools" in tool:
        return True
    module = re.sub(r"[-.]", "_", manifest.name.lower())
    return any(within(manifest.folder, f"src/{module}{end}") in files for end in ("/__init__.py", ".py"))


def _add_groups(manifest: Manifest, path: str) -> None:
    tool, table = manifest.pyproject["tool"], manifest.pyproject["dependency-groups"]
    groups = {str(canonicalize_name(name)): group for name, group in table.items()[:MAX_SETS]}
    for name in groups:
        _put(manifest.groups, name, _group_lines(groups, name), path)
    if tool["uv"]["dev-dependencies"]:
        _put(manifest.groups, "dev", tool["uv"]["dev-dependencies"].texts, path)
    if tool["rye"]["dev-dependencies"]:
        _put(manifest.tool_sets, "dev", tool["rye"]["dev-dependencies"].texts, path)
    for name, lines in tool["pdm"]["dev-dependencies"].items():
        _put(manifest.groups, name, lines.texts, path)
    for name, table in tool["hatch"]["envs"].items():
        lines_of_env = table["dependencies"].texts + table["extra-dependencies"].texts
        lines_of_env += [f".[{feature}]" for feature in table["features"].texts]
        if lines_of_env:
            _put(manifest.tool_sets, "dev" if name == "default" else name, lines_of_env, path)
    if groups and not manifest.source:
        manifest.source = path


def _group_lines(groups: dict[str, Data], name: str) -> list[str]:
    names, lines = [name], []
    for current in names:  # It grows by each included group once, so a cycle ends.
        lines += groups[current].texts
        included = {str(canonicalize_name(entry["include-group"].text)) for entry in groups[current]}
        names += sorted(included.intersection(groups).difference(names))
    return lines


def _put(sets: RequirementSets, name: str, lines: list[str], source: str) -> None:
    if _NAME.fullmatch(name) and len(sets) < MAX_SETS:
        name = canonicalize_name(name)
        sets[name] = Sourced([*(sets[name].value if name in sets else ()), *lines], source)


def _lines(value: Data) -> list[str]:
    """Splits the values of setuptools, which may be a list, several lines, or `file: NAME`."""
    lines = [line.strip() for text in value.texts for line in text.splitlines() if line.strip()]
    return [re.sub(r"^file:\s+", "-r ", line) for line in lines]


def name_of(line: str) -> str:
    requirement = parse(line)
    return requirement.name if requirement else ""
