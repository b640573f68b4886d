"""The commands that fill the virtual environment with dependencies, from a lock file where there is one."""

import shlex
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from llmfun.environments.environment import HOME
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.project.data import Data
from llmfun.setup.ecosystems.python.manifest import Manifest
from llmfun.setup.ecosystems.python.needs import Needs
from llmfun.setup.ecosystems.python.requirements import RequirementList, is_package_folder, within
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced

VENV = f"{HOME}/.venv"
# A project's own settings for uv may demand another version of it, or another index.
UV = "uv --no-config"
INSTALL = f"{UV} pip install --compile-bytecode"
_LOCKED = "/tmp/locked.txt"


def lock_file(files: ProjectFiles, manifest: Manifest) -> str:
    """Returns the lock file that belongs to the manifest, if there is one that can be read."""
    pyproject = manifest.pyproject
    usable = {
        "uv.lock": "project" in pyproject or "workspace" in pyproject["tool"]["uv"],
        "poetry.lock": "project" in pyproject or "poetry" in pyproject["tool"],
        "pdm.lock": "project" in pyproject,
        "pylock.toml": True,
    }
    path = next((path for path, fits in usable.items() if fits and files.toml(path)), "")
    return path or ("Pipfile.lock" if "Pipfile" in files and files.json("Pipfile.lock") else "")


def local_packages(files: ProjectFiles, manifest: Manifest, needs: Needs, lock: str) -> list[str]:
    """Returns the folders of the project's other packages, such as the members of a workspace."""
    uv = manifest.pyproject["tool"]["uv"]
    sources = [package["source"] for package in _packages(files, lock)]
    folders = [*needs.folders, *(source[key].text for source in sources for key in ("editable", "directory"))]
    if lock != "uv.lock":
        members = [f"{within('.', pattern)}/pyproject.toml" for pattern in uv["workspace"]["members"].texts]
        folders += [path.rpartition("/")[0] for path in files.glob(*members[:20])]
        folders += [source["path"].text for _, source in uv["sources"].items()]
    found = dict.fromkeys(within(".", folder) for folder in folders)
    return [folder for folder in found if folder != "." and is_package_folder(files, folder)]


def dependencies(
    files: ProjectFiles, manifest: Manifest, needs: Needs, lock: str, others: list[Manifest]
) -> SetupPlan:
    words = ["pip"]
    if lock:
        # Whatever the lock file covers is installed by now, and must keep its version.
        locked = _locked_names(files, lock)
        is_export = lock in ("uv.lock", "poetry.lock", "pdm.lock")
        loose = [*needs.requirements, *(() if is_export else (*needs.declared, *needs.grouped))]
        words += [item.name if item.name in locked and not item.marker else str(item) for item in loose]
    else:
        declared = RequirementList(files, [] if manifest.is_standard else [*needs.declared])
        for other in others:
            declared.add(() if other.is_standard else other.dependencies)
        inline = (*declared.named, *needs.grouped, *needs.requirements)
        own = {other.name for other in others}
        words += [str(requirement) for requirement in inline if requirement.name not in own]
    words = list(dict.fromkeys(words))
    if not lock:
        words += _repeated("-r", [item.source for item in (manifest, *others) if item.is_standard])
        words += _repeated("--extra", needs.extras if manifest.is_standard else ())
    words += _repeated("-r", needs.lists) + _repeated("-c", needs.constraints)
    rest = SetupPlan(install=(Sourced(f"{INSTALL} {shlex.join(words)}", needs.source),))
    return _from_lock(files, manifest, needs, lock) + rest


def _from_lock(files: ProjectFiles, manifest: Manifest, needs: Needs, lock: str) -> SetupPlan:
    install = f"{INSTALL} --no-deps -r {_LOCKED}"
    tools: tuple[Sourced[ToolchainSpec], ...] = ()
    match lock:
        case "uv.lock":
            chosen = _repeated("--extra", needs.extras) + _repeated("--group", needs.groups)
            export = f"{UV} export --quiet --frozen --all-packages --no-emit-local --no-default-groups"
            line = f"{' '.join([export, *chosen])} -o {_LOCKED} && {install}"
        case "poetry.lock":
            tools = (Sourced(ToolchainSpec("poetry"), lock),)
            # Poetry has no `main` group until something is declared in it.
            groups = [*(["main"] if manifest.dependencies or manifest.extras else []), *needs.groups]
            chosen = _repeated("--only", groups) + _repeated("--extras", needs.extras)
            # Poetry refuses a lock file that is behind pyproject.toml. Locking again keeps its versions.
            line = "{ poetry check --lock --quiet || poetry lock --no-interaction; } && poetry install"
            line += f" --no-interaction --no-root --no-directory --compile {shlex.join(chosen)}"
        case "pdm.lock":
            in_lock = set(map(canonicalize_name, files.toml(lock)["metadata"]["groups"].texts))
            chosen = _repeated("-G", [name for name in (*needs.extras, *needs.groups) if name in in_lock])
            export = " ".join([f"{UV} tool run pdm export --no-extras", *(chosen or ["--prod"])])
            line = f"{export} -o {_LOCKED} && {install}"
        case "Pipfile.lock":
            export = f"{UV} tool run pipenv requirements --dev"
            # The index and the project itself are left out.
            line = f"{export} > {_LOCKED} && sed -i -e '/^-[ie] /d' -e '/^[.]/d' {_LOCKED} && {install}"
        case "pylock.toml":
            line = f"{INSTALL} -r pylock.toml"
        case _:
            return SetupPlan()
    return SetupPlan(toolchains=tools, install=(Sourced(line, lock),), inputs=(lock,))


def _packages(files: ProjectFiles, lock: str) -> list[Data]:
    return [] if lock == "Pipfile.lock" else [*files.toml(lock)["package"], *files.toml(lock)["packages"]]


def _locked_names(files: ProjectFiles, lock: str) -> set[str]:
    names = [package["name"].text for package in _packages(files, lock)]
    if lock == "Pipfile.lock":
        names = files.json(lock)["default"].names + files.json(lock)["develop"].names
    return set(map(canonicalize_name, names))


def _repeated(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in dict.fromkeys(values) for word in (option, value)]
