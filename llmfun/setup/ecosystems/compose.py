"""Takes from a Compose file its databases, as llmfun's services, and the project's own variables."""

from llmfun.project.data import Data
from llmfun.setup.ecosystems.allowlist import (
    literal,
    name_own_image,
    name_skipped,
    other_keys,
    plain_variables,
    with_variables,
)
from llmfun.setup.ecosystems.devcontainer import definition_path, read_definition
from llmfun.setup.ecosystems.service_images import PARAMETERS, published_port, service_for
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced
from llmfun.text import shorten

MAX_CONTAINERS = 30
_NAMES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")


def detect(files: ProjectFiles, found: SetupPlan) -> SetupPlan:
    """Finds the files by their usual names, since no file is followed to another."""
    plan = SetupPlan()
    for folder in (".devcontainer/", ""):
        if path := files.first(*(folder + name for name in _NAMES)):
            plan += _plan(files, path, found + plan)
    return plan


def _plan(files: ProjectFiles, path: str, found: SetupPlan) -> SetupPlan:
    skipped = other_keys(files.yaml(path), ("services",))
    containers = files.yaml(path)["services"].items()
    if len(containers) > MAX_CONTAINERS:
        files.warn(path, f"Only the first {MAX_CONTAINERS} services of {path} were read.")
    own = read_definition(files, definition_path(files))["service"].text
    own = own or next((name for name, container in containers if "build" in container), "")
    plan = SetupPlan()
    for name, container in containers[:MAX_CONTAINERS]:
        inside = f"services.{shorten(name, 40)}."
        if name == own:
            skipped += other_keys(container, ("environment",), inside)
            name_own_image(files, path, container["image"].text, "build" in container)
            plan += with_variables(plain_variables(files, path, container["environment"]), path, found)
        else:
            service, unused = _service(files, path, name, container)
            plan += service
            skipped += [inside + key for key in unused]
    name_skipped(files, path, skipped)
    return plan


def _service(files: ProjectFiles, path: str, name: str, container: Data) -> tuple[SetupPlan, list[str]]:
    """Returns the plan for a container that is not the project's own, and the keys that it skips."""
    written = container["image"].text
    image = literal(written) or written.partition("$")[0]  # A tag from the host leaves the newest version.
    if not service_for(image, name):
        advice = "If the tests need it, define it in sandboxConfig.serviceDefinitions, and pass --service."
        what = f"services.{shorten(name, 40)} of {path}"
        files.warn(path, f"{what} was skipped, as llmfun ships no such service. {advice}")
        return SetupPlan(), []
    variables = plain_variables(files, path, container["environment"])
    service = service_for(image, name, variables, container["ports"])
    assert service
    has_all_ports = all(published_port(entry, service.name) for entry in container["ports"])
    unused = other_keys(container, ("image", "environment", *(["ports"] if has_all_ports else [])))
    unused += other_keys(Data(dict(variables)), PARAMETERS, "environment.")
    return SetupPlan(services=(Sourced(service, path),)), unused
