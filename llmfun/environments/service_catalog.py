"""The services on offer, shipped and the user's own, and how a request for one becomes a `Service`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from urllib.parse import quote

from pydantic import TypeAdapter

from llmfun.config.resources import RESOURCES
from llmfun.config.sections.sandbox import SandboxConfig
from llmfun.config.sections.services import ServiceDefinition
from llmfun.config.yamlfile import read_yaml
from llmfun.environments.conda import PackageSet, version_choices
from llmfun.environments.environment import BASE_IMAGE, Environment
from llmfun.environments.options import translate
from llmfun.environments.services import MAX_SERVICES, ServiceSpec, merged
from llmfun.errors import ConfigError, UsageError

_PACKAGE = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,127}")


@dataclass(frozen=True)
class Service:
    """A service, with all that is needed to run it and to reach it."""

    spec: ServiceSpec  # With every alias, and with only the version and variables that have an effect.
    definition: ServiceDefinition
    environment: Environment  # That of its own container.
    client_variables: Mapping[str, str]

    @property
    def host_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.lower() for name in (self.spec.name, *self.spec.aliases)))

    @property
    def ports(self) -> tuple[int, ...]:
        """The ports that it takes in the workarea."""
        return (*self.definition.ports, *self.spec.ports)

    def describe(self) -> str:
        """Says how to reach it. It shows no variable's value, as a project may have chosen that."""
        ports = " and ".join(f"localhost:{port}" for port in self.ports)
        names = ", ".join(self.client_variables)
        variables = f"; these variables are set for it: {names}" if names else ""
        return f"{self.spec} is running at {ports} (host name {' or '.join(self.host_names)}){variables}."


class ServiceCatalog:
    def __init__(self, settings: SandboxConfig) -> None:
        self._settings = settings

    @property
    def names(self) -> list[str]:
        return sorted({*_shipped(), *self._settings.service_definitions})

    def chosen(self) -> tuple[ServiceSpec, ...]:
        """Returns the services that the user asked for. Raises `UsageError` if one cannot be run."""
        try:
            specs = [ServiceSpec.parse(text) for text in self._settings.services]
        except ValueError as error:
            raise UsageError(f"--service takes NAME[:VERSION], but {error}.") from None
        versions = {
            spec.name: spec.version for spec in specs if spec.version
        }  # A flag comes after a setting.
        specs = [replace(spec, version=versions.get(spec.name, "")) for spec in merged(specs)]
        for asked, service in zip(specs, self._resolve_all(specs), strict=True):
            if asked.version != service.spec.version:
                raise UsageError(
                    f"The service {asked.name} has no packages, so it takes no version. Leave out "
                    f":{asked.version}, and give the version as the tag of its image."
                )
        return tuple(specs)

    def of(self, environment: Environment) -> list[Service]:
        """Returns an environment's services. Raises `UsageError` if they cannot be run."""
        if environment.services and not environment.is_confined:
            raise UsageError(
                f"The environment {environment.tag} runs commands on this machine, and services need a "
                "container to answer in. Choose another environment, or leave out the services."
            )
        runtime = environment.options.runtime
        return self._resolve_all(merged(environment.services), runtime)

    def describe(self, environment: Environment) -> str:
        """Tells the model of an environment's services, or returns an empty string."""
        services = self.of(environment) if environment.is_confined else []
        sentences = " ".join(service.describe() for service in services)
        return sentences and f"Services were started for you, empty, so do not start your own: {sentences}"

    def _resolve_all(self, specs: Iterable[ServiceSpec], runtime: str | None = None) -> list[Service]:
        services = [self._resolve(spec, runtime) for spec in specs]
        if len(services) > MAX_SERVICES:
            raise UsageError(f"At most {MAX_SERVICES} services can run beside a workarea. Name fewer.")
        users: dict[int, Service] = {}
        for service in services:
            for port in service.ports:
                if (other := users.setdefault(port, service)) is not service:
                    raise UsageError(
                        f"The services {other.spec.name} and {service.spec.name} both use port {port}. "
                        "Leave one out, or define it with another port in sandboxConfig.serviceDefinitions."
                    )
        return services

    def _resolve(self, spec: ServiceSpec, runtime: str | None) -> Service:
        definition = self._settings.service_definitions.get(spec.name) or _shipped().get(spec.name)
        if definition is None:
            raise UsageError(
                f"There is no service {spec.name}. Choose one of: {', '.join(self.names)}; or define it in "
                "sandboxConfig.serviceDefinitions."
            )
        try:
            return _service(spec, definition, runtime)
        except (ValueError, ConfigError) as error:
            problem = str(error).rstrip(".")
            raise ConfigError(f"sandboxConfig.serviceDefinitions.{spec.name}: {problem}.") from None


def usual_variables(name: str) -> tuple[str, ...]:
    """Returns the names of the variables that a shipped service sets for commands."""
    return tuple(_shipped()[name].client_variables)


@cache
def _shipped() -> dict[str, ServiceDefinition]:
    entries = read_yaml(RESOURCES / "config" / "services.yaml").data
    return TypeAdapter(dict[str, ServiceDefinition]).validate_python(entries)


def _service(asked: ServiceSpec, definition: ServiceDefinition, runtime: str | None) -> Service:
    if not (definition.image or definition.command):
        raise ValueError("give a command, or an image that has one")
    given = {name: value for name, value in asked.variables if name in definition.parameters and value}
    ports = tuple(port for port in asked.ports if port not in definition.ports)
    (spec,) = merged(
        [
            ServiceSpec(asked.name, asked.version if definition.packages else "", definition.aliases),
            ServiceSpec(
                asked.name, aliases=asked.aliases, variables=tuple(sorted(given.items())), ports=ports
            ),
        ]
    )
    variables: dict[str, str] = {}
    for name, template in definition.variables.items():
        variables[name] = given.get(name) or _filled(template, variables)
    options = translate({"10_options": definition.options}, allow_unsafe=False)
    environment = Environment(
        tag=spec.name,
        image=definition.image or BASE_IMAGE,
        shell=(),
        join_mode="append",
        options=replace(options, runtime=options.runtime or runtime),
        variables={**options.variables, **variables},
        conda_packages=_package_sets(spec, definition),
    )
    offered = definition.client_variables.items()
    for_clients = {name: _filled(text, variables) for name, text in offered if name not in asked.withheld}
    return Service(spec, definition, environment, for_clients)


def _package_sets(spec: ServiceSpec, definition: ServiceDefinition) -> tuple[PackageSet, ...]:
    names = definition.packages
    for name in names:
        if not _PACKAGE.fullmatch(name):
            raise ValueError(f"{name!r} is not a package's name; give a version as --service {spec.name}:16")
    if not names:
        return ()
    versions = version_choices(spec.version, (), series_parts=1)
    return (PackageSet(names[0], names[0], versions, names[1:]),)


def _filled(template: str, variables: Mapping[str, str]) -> str:
    """Replaces each `${NAME}` that is one of the variables. Inside a URL, the values are percent-encoded."""
    if "://" in template:
        variables = {name: quote(value, safe="") for name, value in variables.items()}
    return re.sub(r"\$\{(\w+)\}", lambda match: variables.get(match[1], match[0]), template)
