"""Finds a repository's Python project, and joins its interpreter, dependencies and tests into one plan."""

import re
from dataclasses import replace

from llmfun.environments.conda import TOOLCHAINS_FOLDER
from llmfun.environments.service_catalog import usual_variables
from llmfun.environments.toolchains import ToolchainSpec
from llmfun.setup.ecosystems import workflows
from llmfun.setup.ecosystems.folders import SIDE_FOLDERS, moved
from llmfun.setup.ecosystems.python import install, runner
from llmfun.setup.ecosystems.python.build import package_build
from llmfun.setup.ecosystems.python.install import UV, VENV
from llmfun.setup.ecosystems.python.interpreter import python_version
from llmfun.setup.ecosystems.python.manifest import Manifest, read_manifest
from llmfun.setup.ecosystems.python.needs import Needs, needs_of_tests
from llmfun.setup.ecosystems.python.requirements import PACKAGE_FILES, requirement_files, within
from llmfun.setup.ecosystems.python.suite import find_suite, variables
from llmfun.setup.ecosystems.python.tox import Tox
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced

MAX_PACKAGES = 30
_PYTHON = f"{TOOLCHAINS_FOLDER}/python/bin/python"
_MANIFESTS = (*PACKAGE_FILES, "Pipfile", "requirements.txt")
_COMPILED_PROJECTS = (
    *("Cargo.toml", "go.mod", "pom.xml", "build.gradle", "build.gradle.kts"),
    *("CMakeLists.txt", "meson.build", "configure.ac"),
)
# These have no wheels for Linux. The values are the Debian packages that their builds also need.
_BUILT_FROM_SOURCE = {
    "psycopg2": "libpq-dev",
    "psycopg-c": "libpq-dev",
    "mysqlclient": "libmariadb-dev",
    "python-ldap": "libldap-dev",
    "pycairo": "libcairo2-dev",
    "uwsgi": "",
}
_ASSIGNED_VARIABLE = re.compile(r"""environ\[["'](\w+)["']\] *=(?!=)|\.setenv\(\s*["'](\w+)""")
_VARIABLES = {
    "VIRTUAL_ENV": VENV,
    # With these, `uv run` uses the environment as it is.
    "UV_PROJECT_ENVIRONMENT": VENV,
    "UV_NO_SYNC": "1",
    "UV_PYTHON_DOWNLOADS": "never",
    # Cached bytecode hides an edit that keeps a file's size and falls within the same second.
    "PYTHONDONTWRITEBYTECODE": "1",
}


def detect(files: ProjectFiles, found: SetupPlan) -> SetupPlan:
    folder = project_folder(files)
    return moved(_plan(files.within(folder), folder), folder) if folder else _plan(files, "")


def project_folder(files: ProjectFiles) -> str:
    """Returns the folder of the Python project if it is not the top one, as with a `backend/`."""
    if files.first("setup.py", "Pipfile", *_COMPILED_PROJECTS) or requirement_files(files):
        return ""
    folders = {path.partition("/")[0] for path in files.glob(*(f"[!.]*/{name}" for name in _MANIFESTS))}
    folders = folders.difference(SIDE_FOLDERS)
    folder = folders.pop() if len(folders) == 1 else ""
    return "" if folder and files.first(*_MANIFESTS) and _is_project_at_top(files, folder) else folder


def _is_project_at_top(files: ProjectFiles, folder: str) -> bool:
    """Returns False if the top's pyproject.toml or setup.cfg only holds settings, such as a linter's."""
    manifest = read_manifest(files)
    if manifest.source or "uv" in manifest.pyproject["tool"] or "build-system" in manifest.pyproject:
        return True
    has_own_tests = any(not path.startswith(f"{folder}/") for path in runner.test_files(files))
    return bool(has_own_tests or runner.pytest_settings(files) or Tox(files).source)


def _plan(files: ProjectFiles, root: str) -> SetupPlan:
    manifest = read_manifest(files)
    if not (source := _evidence(files, manifest)):
        return SetupPlan()
    manifest.source = manifest.source or source
    tox, lock = Tox(files), install.lock_file(files, manifest)
    python = python_version(files, manifest, tox.pythons, lock)
    series = ".".join(python.value.split(".")[:2])
    suite = find_suite(files, tox, series)
    needs = needs_of_tests(files, manifest, suite)
    command = suite.command or runner.default_command(files, uses_pytest="pytest" in needs.names)
    if command:
        missing = [
            name for name in runner.runner_requirements(files, command.value) if name not in needs.names
        ]
        needs.add_lines(missing, command.source)
        words = runner.offline(files, command.value)
        line = runner.shell_line(words, suite.folder, runner.examined_variables(files))
    folders = install.local_packages(files, manifest, needs, lock)
    if len(folders) > MAX_PACKAGES:
        files.warn(source, f"Only {MAX_PACKAGES} of the project's {len(folders):,} packages are installed.")
    others = [read_manifest(files, folder) for folder in folders[:MAX_PACKAGES]]

    plan = _environment(python, source) + install.dependencies(files, manifest, needs, lock, others)
    for package in (*others, manifest):
        plan += package_build(files, package) if package.is_package else SetupPlan()
    plan += _system_needs(needs) + (_services(files, suite.job) if suite.job else SetupPlan())
    manifests = [within(item.folder, name) for item in (manifest, *others) for name in _MANIFESTS]
    return plan + SetupPlan(
        environments=() if plan.environments else (Sourced("python", source),),
        variables=variables(suite, has_services=bool(plan.services), root=root),
        install=(Sourced('rm -rf "$HOME"/.cache/uv "$HOME"/.cache/pypoetry "$HOME"/.cache/pdm', source),),
        tests=(Sourced(line, command.source),) if command else (),
        # A setup.py may read any of the requirements files.
        inputs=tuple(
            path for path in (*manifests, *needs.inputs, *requirement_files(files)) if path in files
        ),
    )


def _evidence(files: ProjectFiles, manifest: Manifest) -> str:
    """Returns the file that makes this a Python project. Another kind's scripts and docs do not."""
    tests = runner.test_files(files)
    has_c = "Makefile" in files and bool(files.glob("*.c", "*.cpp", "src/*.c", "src/*.cpp"))
    if has_c or files.first(*_COMPILED_PROJECTS, "package.json"):
        if not tests and not (manifest.is_package and not files.first(*_COMPILED_PROJECTS)):
            return ""
        return manifest.source or "".join(requirement_files(files)[:1])
    return (
        manifest.source or files.first("requirements.txt") or "".join([*requirement_files(files), *tests][:1])
    )


def _environment(python: Sourced[str], source: str) -> SetupPlan:
    return SetupPlan(
        toolchains=(
            Sourced(ToolchainSpec("python", python.value), python.source),
            Sourced(ToolchainSpec("uv"), source),
        ),
        variables=tuple(Sourced(variable, source) for variable in _VARIABLES.items()),
        programs=(Sourced(f"{VENV}/bin", source),),
        # By its path, as another version may stand in: the user's own, or the nearest that conda-forge has.
        install=(Sourced(f"{UV} venv --no-project --clear --python {_PYTHON} {VENV}", python.source),),
    )


def _services(files: ProjectFiles, job: workflows.Job) -> SetupPlan:
    """Returns the job's services. Tests that set one of a service's variables get only those that CI names.

    Such a test checks how the project reads its settings, and REDIS_URL would outrank its REDIS_HOST.
    """
    plan = workflows.services(job)
    tests = "\n".join(map(files.text, runner.scanned_tests(files))) if plan.services else ""
    assigned = {"".join(names) for names in _ASSIGNED_VARIABLE.findall(tests)}
    services = []
    for each in plan.services:
        usual = usual_variables(each.value.name)
        unnamed = tuple(name for name in usual if name not in files.text(job.source))
        withheld = unnamed if assigned.intersection(usual) else ()
        services.append(replace(each, value=replace(each.value, withheld=withheld)))
    return replace(plan, services=tuple(services))


def _system_needs(needs: Needs) -> SetupPlan:
    names = sorted(needs.names.intersection(_BUILT_FROM_SOURCE))
    advice = [
        f"{name} is built from source, which needs --package {_BUILT_FROM_SOURCE[name]}."
        for name in names
        if _BUILT_FROM_SOURCE[name]
    ]
    return SetupPlan(
        environments=(Sourced("c", needs.source),) if names else (),
        warnings=tuple(Sourced(text, needs.source) for text in advice),
    )
