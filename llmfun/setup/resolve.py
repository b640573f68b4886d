"""Joins what a project's files ask for with the user's settings, and makes the run's environment of it."""

import stat
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from llmfun.config.schema import Config
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import Environment
from llmfun.environments.schema import package_names
from llmfun.environments.services import merged
from llmfun.environments.toolchains import completed
from llmfun.errors import UsageError
from llmfun.project.listing import list_files
from llmfun.project.paths import listed
from llmfun.safefs import read_inside
from llmfun.setup.detect import detect
from llmfun.setup.files import MAX_FILE_BYTES, ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced
from llmfun.setup.vetting import vetted

COMMAND_FLAG, PACKAGE_FLAG = "--setup-command", "--package"
_WITH_COMPILER = "c"


class RunSetup(NamedTuple):
    plan: SetupPlan  # With exactly one environment.
    environment: Environment  # That environment, with the plan's toolchains, packages and services.


def files_on_disk(root: Path, config: Config) -> ProjectFiles:
    """Returns the project's regular files. It has only those that a workarea would get."""
    paths = [path for path, status in list_files(root, config).files.items() if stat.S_ISREG(status.mode)]
    return ProjectFiles(paths, lambda path: read_inside(root, path, MAX_FILE_BYTES))


def detected_plan(files: ProjectFiles) -> SetupPlan:
    """Returns what the project asks for and may have."""
    return vetted(detect(files))


def with_own_parts(plan: SetupPlan, environment: Environment) -> SetupPlan:
    """Adds what the user's environment and flags bring. Their versions replace the project's."""
    source = f"the environment {environment.tag}"
    packages = [each.value for each in plan.packages]
    own = SetupPlan(
        packages=tuple(Sourced(name, source) for name in environment.packages if name not in packages),
        install=tuple(Sourced(line, source) for line in environment.setup.commands),
    )
    asked = {str(each.value): each.source for each in plan.toolchains}
    asked |= {str(each.value): each.source for each in plan.services}
    named = {each.name for each in environment.toolchains if str(each) not in asked}
    toolchains = [
        Sourced(each, asked.get(str(each), source if each.name in named else "the default"))
        for each in completed(environment.toolchains)
    ]
    services = [Sourced(each, asked.get(str(each), "--service")) for each in merged(environment.services)]
    return replace(own + plan, toolchains=tuple(toolchains), services=tuple(services))


def needed_by(plan: SetupPlan) -> str:
    """Names the files that ask for something to be installed. It is empty if the project needs no setup."""
    sources = dict.fromkeys([each.source for each in plan.install] + [each.source for each in plan.services])
    return listed(list(sources), 3) if plan.inputs or plan.services else ""


def requested_plan(config: Config) -> SetupPlan:
    """Returns the user's own additions."""
    settings = config.sandbox_config
    try:
        packages = package_names(settings.packages)
    except ValueError as error:
        raise UsageError(f"{PACKAGE_FLAG}: {error}.") from None
    if any(not line.strip() or "\0" in line for line in settings.setup_commands):
        raise UsageError(f"{COMMAND_FLAG} is blank, or has a NUL character. Give it a line of shell.")
    return SetupPlan(
        packages=tuple(Sourced(name, PACKAGE_FLAG) for name in packages),
        install=tuple(Sourced(line, COMMAND_FLAG) for line in settings.setup_commands),
        handwritten=settings.setup_commands,
    )


def settle(plan: SetupPlan, catalog: Catalog) -> RunSetup:
    """Chooses the environment, unless the user has, and adds the plan to it."""
    plan = _with_one_environment(plan, catalog)
    chosen = catalog.get(plan.environments[0].value)
    if not chosen.is_confined:
        text = f"Setup needs a container, and the environment {chosen.tag} has none. Nothing is installed."
        return RunSetup(
            SetupPlan(plan.environments, tests=plan.tests, warnings=(Sourced(text, "--env"),)), chosen
        )

    environment = replace(
        chosen,
        packages=tuple(dict.fromkeys((*chosen.packages, *(each.value for each in plan.packages)))),
        toolchains=(*chosen.toolchains, *(each.value for each in plan.toolchains)),
        programs=(*chosen.programs, *(each.value for each in plan.programs)),
        services=(*chosen.services, *(each.value for each in plan.services)),
        project_variables=dict(each.value for each in plan.variables),
    )
    return RunSetup(plan, environment)


def _with_one_environment(plan: SetupPlan, catalog: Catalog) -> SetupPlan:
    if catalog.chosen_by:
        return replace(plan, environments=(Sourced(catalog.default.tag, catalog.chosen_by),))
    for wish in sorted(plan.environments, key=lambda wish: wish.value != _WITH_COMPILER):
        try:
            catalog.get_for_project(wish.value)
        except UsageError as error:
            plan += SetupPlan(warnings=(Sourced(str(error), wish.source),))
        else:
            return replace(plan, environments=(wish,))
    return replace(plan, environments=(Sourced(catalog.default.tag, "the default"),))
