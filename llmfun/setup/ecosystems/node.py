"""Node projects, under npm, pnpm or Yarn: `node_modules` is cached, and its own scripts run offline."""

import json
import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from llmfun.environments.environment import HOME, WORKAREA
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.project.data import Data
from llmfun.setup.ecosystems.downloads import MAX_MANIFESTS, Declared, new_dependencies, through_cache
from llmfun.setup.ecosystems.folders import entering, in_each, project_folders
from llmfun.setup.ecosystems.versions import number_in, pinned
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import DependencyFetch, SetupPlan, Sourced

_MANIFEST = "package.json"
_TABLES = ("dependencies", "devDependencies", "optionalDependencies")
_NAME = re.compile(r"(?:@[a-z0-9][\w.-]{0,99}/)?[A-Za-z0-9][\w.-]{0,199}", re.ASCII)
_RANGE = re.compile(r"(?!\.)(?!.*\.(?:tgz|tar|gz)$)[\w .*^~<>=|+-]{0,100}", re.ASCII | re.IGNORECASE)
_LOCAL = ("workspace:", "file:", "link:", "portal:", ".")
_TEST_FILE = re.compile(r"(?:[._-](?:test|spec)|(?:^|/)(?:tests?|__tests__)/.*)\.[cm]?[jt]sx?$")
_PNPM_STORE = ".pnpm-store"
_LTS_NAMES = {
    "boron": "6",
    "carbon": "8",
    "dubnium": "10",
    "erbium": "12",
    "fermium": "14",
    "gallium": "16",
    "hydrogen": "18",
    "iron": "20",
    "jod": "22",
    "krypton": "24",
}
_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}


@dataclass(frozen=True)
class PackageManager:
    program: str
    locked: str  # Installs exactly what the lock file says.
    unlocked: str
    download: str  # Fills `cache`, and runs no script.
    cache: str  # Folders in HOME.
    offline: str  # Installs from `cache`, and updates the lock file if there is one.
    no_lock: str = ""  # The flag that keeps `offline` from starting a lock file.


_NPM = PackageManager(
    "npm",
    "npm ci --no-audit",
    "npm install --no-audit",
    'npm install --no-audit --ignore-scripts --legacy-peer-deps --cache "$HOME"/.npm-added',
    ".npm-added",
    'npm install --no-audit --offline --cache "$HOME"/.npm-added',
    "--no-package-lock",
)
_PNPM = PackageManager(
    "pnpm",
    "pnpm install --frozen-lockfile",
    "pnpm install --no-frozen-lockfile",
    "pnpm install --ignore-scripts",
    f"{_PNPM_STORE} .cache/pnpm",
    "pnpm install --offline --no-frozen-lockfile",
    "--no-lockfile",
)
_YARN = PackageManager(
    "yarn",
    "yarn install --frozen-lockfile",
    "yarn install",
    "yarn install --ignore-scripts",
    ".cache/yarn",
    "yarn install --offline",
    "--no-lockfile",
)
_YARN_BERRY = PackageManager(
    "yarn",
    "yarn install --immutable",
    "yarn install --no-immutable",
    "touch yarn.lock && yarn install --no-immutable --mode=skip-build",
    ".yarn/berry",
    # Its offline mode finds versions only while the cache in HOME is the mirror of another.
    "export YARN_ENABLE_NETWORK=0 && YARN_ENABLE_OFFLINE_MODE=1 YARN_ENABLE_GLOBAL_CACHE=0"
    " YARN_CACHE_FOLDER=/tmp/yarn-cache yarn install --mode=update-lockfile && yarn install --no-immutable",
)


class NodePackage(NamedTuple):
    name: str
    range: str

    def __str__(self) -> str:
        return f"{self.name}@{self.range or '*'}"


def detect(files: ProjectFiles, found: SetupPlan) -> SetupPlan:
    # Beside another ecosystem, a package.json with no tests only serves its docs or its linters.
    # Gradle, Meson and Autotools do not count, since their builds may call npm.
    has_other = found.toolchains or files.first("Cargo.toml", "go.mod", "pom.xml", "CMakeLists.txt")
    if has_other and not any(map(_TEST_FILE.search, files.paths)):
        return SetupPlan()
    plan = in_each(files, (_MANIFEST,), _plan)
    return plan if plan.tests or not has_other else SetupPlan()


def _plan(files: ProjectFiles) -> SetupPlan:
    manifest = files.json(_MANIFEST)
    manager, version, lock = _manager(files)
    folders = [posixpath.dirname(path) for path in _manifests(files)]
    own_tool = (
        () if manager is _NPM else (Sourced(ToolchainSpec(manager.program, version), lock or _MANIFEST),)
    )
    variables = {"HUSKY": "0"}  # Else `prepare` installs git hooks, which then judge the agent's commits.
    if manager is _PNPM:  # It would put its store in the workarea, since HOME is another file system.
        variables |= dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), f"{HOME}/{_PNPM_STORE}")
    is_native = bool(files.glob("**/binding.gyp")) or bool(
        re.search("node-gyp|node-addon-api", files.text(lock))
    )
    test = _test(files, manifest, manager)
    return SetupPlan(
        environments=(Sourced("c" if is_native else "base", _MANIFEST),),
        toolchains=(_node(files, manifest), *own_tool),
        variables=tuple(Sourced(variable, _MANIFEST) for variable in variables.items()),
        programs=(Sourced(f"{WORKAREA}/node_modules/.bin", _MANIFEST),),
        install=(Sourced(manager.locked if lock else manager.unlocked, lock or _MANIFEST),),
        build=tuple(Sourced(line, _MANIFEST) for line in _build(files, manifest, manager)),
        tests=(Sourced(test, _MANIFEST),) if test else (),
        inputs=(
            *_manifests(files),
            *files.glob(*_LOCKS, ".npmrc", ".yarnrc*", "pnpm-workspace.yaml", "patches/*"),
        ),
        cached=(".yarn/cache", *(posixpath.join(folder, "node_modules") for folder in folders)),
    )


def _manager(files: ProjectFiles) -> tuple[PackageManager, str, str]:
    """Returns the package manager, its major version if the project asks for one, and its lock file."""
    named, _, version = files.json(_MANIFEST)["packageManager"].text.partition("@")
    major = number_in(version).partition(".")[0]
    if named not in _LOCKS.values():
        by_lock = _LOCKS.get(files.first(*_LOCKS), "pnpm" if "pnpm-workspace.yaml" in files else "npm")
        named, major = by_lock, ""
    lock = files.first(*(path for path, owner in _LOCKS.items() if owner == named))
    if named == "yarn" and (major not in ("", "1") or "__metadata:" in files.text(lock)[:500]):
        # With a `yarnPath`, any Yarn hands over to the project's own copy.
        return _YARN_BERRY, "" if files.yaml(".yarnrc.yml")["yarnPath"] else major or "4", lock
    if named == "pnpm" and not major and (old := re.match(r"lockfileVersion: '?([56])\b", files.text(lock))):
        major = {"5": "7", "6": "8"}[old[1]]
    return {"pnpm": _PNPM, "yarn": _YARN}.get(named, _NPM), major, lock


def _node(files: ProjectFiles, manifest: Data) -> Sourced[ToolchainSpec]:
    if pin := pinned(files, (".nvmrc", ".node-version"), "node", "nodejs"):
        return Sourced(ToolchainSpec("node", pin.value), pin.source)
    alias = files.text(".nvmrc")[:200].partition("#")[0].strip().lower().removeprefix("lts/")
    if alias in _LTS_NAMES:
        return Sourced(ToolchainSpec("node", _LTS_NAMES[alias]), ".nvmrc")
    version = number_in(manifest["volta"]["node"].text) or _bounds(manifest["engines"]["node"].text[:200])
    return Sourced(ToolchainSpec("node", version), _MANIFEST)


def _bounds(engines: str) -> str:
    """Turns the last and newest alternative of an npm range, such as `^18 || >=20 <23`, into bounds."""
    last = engines.rpartition("||")[2]
    if bounds := re.findall(r"([<>]=?) *v?([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})", last):
        return ",".join(map("".join, bounds[:2]))
    return number_in(last.rpartition(" - ")[2]).partition(".")[0]


def _manifests(files: ProjectFiles) -> list[str]:
    """Returns the top package.json and, in a workspace, all the others."""
    if not (files.json(_MANIFEST)["workspaces"] or "pnpm-workspace.yaml" in files):
        return [_MANIFEST]
    return [path for path in files.glob("**/package.json") if "node_modules/" not in path][:MAX_MANIFESTS]


def _build(files: ProjectFiles, manifest: Data, manager: PackageManager) -> list[str]:
    """Returns what an install does to the project itself, which the cache must not hold."""
    if manager is _YARN_BERRY:  # Its map of the packages lies outside `node_modules`.
        return [manager.offline]
    scripts = [name for name in ("install", "postinstall", "prepare") if manifest["scripts"][name].text]
    native = (
        ["npm exec --offline -c 'node-gyp rebuild'"]
        if "binding.gyp" in files and "install" not in scripts
        else []
    )
    return [*native, *(f"npm run --ignore-scripts {name}" for name in scripts)]


def _members(files: ProjectFiles, manifest: Data) -> list[str]:
    """Returns the package.json of each package that the workspace lists, and so would test."""
    listed = (manifest["workspaces"], manifest["workspaces"]["packages"])
    patterns = [
        text for each in (*listed, files.yaml("pnpm-workspace.yaml")["packages"]) for text in each.texts
    ]

    def matches(path: str, pattern: str) -> bool:
        # fnmatch knows no `{a,b}`, and its `*` also crosses folders.
        whole = posixpath.normpath(re.sub(r"\{[^{}]*\}", "*", pattern[:200]) + f"/{_MANIFEST}")
        is_as_deep = "**" in whole or whole.count("/") == path.count("/")
        return is_as_deep and fnmatchcase(path, whole.replace("**/", "*"))

    def is_member(path: str) -> bool:
        found = [text for text in patterns[:MAX_MANIFESTS] if matches(path, text.removeprefix("!"))]
        return bool(found) and not any(text.startswith("!") for text in found)

    return [path for path in _manifests(files) if path != _MANIFEST and is_member(path)]


def _test_script(manifest: Data) -> str:
    """Returns the `test` script, unless it is the placeholder that `npm init` writes."""
    script = manifest["scripts"]["test"].text
    return "" if "no test specified" in script else script


def _test(files: ProjectFiles, manifest: Data, manager: PackageManager) -> str:
    scripts, program = manifest["scripts"], manager.program
    if test := _test_script(manifest):
        command = f"{program} test"
    elif any(_test_script(files.json(path)) for path in _members(files, manifest)):
        command = "pnpm -r test" if manager is _PNPM else "npm test --workspaces --if-present"
    else:
        return ""
    # The build is part of the test, so that an edit is never tested against an older `dist/`.
    entry = posixpath.normpath(manifest["main"].text or manifest["exports"].text or ".")
    is_generated = entry != "." and not files.first(entry, f"{entry}.js", f"{entry}/index.js")
    builds_first = is_generated and scripts["build"] and "build" not in test + scripts["pretest"].text
    # Without CI, test runners wait for edits.
    return f"{program} run build && CI=true {command}" if builds_first else f"CI=true {command}"


def fetch(base: ProjectFiles, head: ProjectFiles) -> DependencyFetch | None:
    folders = project_folders(head, _MANIFEST)
    if not folders or not (packages := new_dependencies(base, head, _declared)):
        return None
    chosen = {folder: _manager(base.within(folder) if folder else base) for folder in folders}
    manager = chosen[folders[0]][0]
    install = [
        entering(folder, manager.offline if lock else f"{manager.offline} {manager.no_lock}")
        for folder, (own, _, lock) in chosen.items()
        if own is manager
    ]
    files = {_MANIFEST: json.dumps({"name": "wants", "private": True, "dependencies": dict(packages)})}
    return through_cache(packages, files, manager.download, manager.cache, install)


def _declared(files: ProjectFiles) -> Declared[NodePackage]:
    declared: Declared[NodePackage] = Declared()
    paths = [path for path in files.glob("**/package.json") if "node_modules/" not in path][:MAX_MANIFESTS]
    own = {files.json(path)["name"].text for path in paths}
    for path in paths:
        for name, wanted in (item for table in _TABLES for item in files.json(path)[table].items()):
            if name in own or wanted.text.startswith(_LOCAL):
                continue
            if _NAME.fullmatch(name) and _RANGE.fullmatch(wanted.text):
                declared.named[NodePackage(name, wanted.text)] = path
            else:
                declared.unnamed[f"{name}: {wanted.text}"] = path
    return declared
