"""Maps the containers that a project's files name, such as `postgres:16-alpine`, to llmfun's services."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from llmfun.environments.service_catalog import usual_variables
from llmfun.environments.services import HOST_NAME, MAX_PORTS, ServiceSpec, merged
from llmfun.project.data import Data
from llmfun.project.paths import listed
from llmfun.setup.ecosystems.allowlist import literal
from llmfun.setup.plan import SetupPlan, Sourced

SERVICES = {"postgres": "postgres", "postgresql": "postgres", "redis": "redis", "valkey": "redis"}
PARAMETERS = ("POSTGRES_USER", "POSTGRES_PASSWORD", "POSTGRES_DB")
PORTS = {"postgres": 5432, "redis": 6379}
_MAPPING = re.compile(r"(?:(?:.*:)?([0-9]{0,5}):)?([0-9]{1,5})(?:/tcp)?")
_OLDEST = {"postgres": 12, "redis": 6}  # An older version becomes this one.


def service_for(
    image: str, host_name: str, variables: Iterable[tuple[str, str]] = (), ports: Iterable[Data] = ()
) -> ServiceSpec | None:
    """Returns the service that stands in for an image, or None if llmfun ships none. Nothing is pulled."""
    repository, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    if not (name := SERVICES.get(repository)):
        return None
    major = re.match(r"[0-9]{1,2}(?![0-9])", tag) if repository != "valkey" else None
    aliases = (host_name,) if host_name != name and HOST_NAME.fullmatch(host_name) else ()
    given = {key: text[:200] for key, text in variables if key in PARAMETERS and text.isprintable()}
    published = {port for entry in ports if (port := published_port(entry, name))} - {PORTS[name]}
    return ServiceSpec(
        name, major[0] if major else "", aliases, tuple(given.items()), tuple(sorted(published)[:MAX_PORTS])
    )


def published_port(entry: Data, name: str) -> int | None:
    """Returns the port at which an entry of `ports` offers a service, or None if it is for anything else."""
    written = entry.text or f"{entry['published'].text}:{entry['target'].text}"
    found = _MAPPING.fullmatch(literal(written[:200]) or "")
    if not found or int(found[2]) != PORTS[name]:
        return None
    port = int(found[1] or 0) or PORTS[name]  # Where any port will do, that is the usual one.
    return port if port < 65536 and port not in {*PORTS.values()} - {PORTS[name]} else None


def with_one_of_each(plan: SetupPlan) -> SetupPlan:
    """Leaves one request for each service, and warns of the servers that it cannot stand for.

    Those keep neither their names nor their ports, so that no test reaches another server than it means to.
    """
    result = replace(plan, services=())
    for name in dict.fromkeys(each.value.name for each in plan.services):
        result += _one_of([each for each in plan.services if each.value.name == name], plan)
    return result


def _one_of(requests: Sequence[Sourced[ServiceSpec]], plan: SetupPlan) -> SetupPlan:
    source = requests[0].source
    # A file with a server for development and one for tests says so in their names.
    first = min(requests, key=lambda each: (each.source != source, "test" not in _label(each.value).lower()))
    spec, sources, skipped = first.value, {source}, dict[str, list[str]]()
    for each in requests:
        if each.source not in sources and _is_same_server(spec, each.value):
            (spec,) = merged([spec, each.value])
            sources.add(each.source)
        elif each is not first:
            skipped.setdefault(each.source, []).append(_label(each.value))
    warnings = [
        Sourced(
            f"A workarea has one {spec.name}, which is {_label(spec)} of {source}. These services of {path} "
            f"were skipped, with their names and ports: {listed(labels)}. If the tests need one, define it "
            "in sandboxConfig.serviceDefinitions, and pass --service.",
            path,
        )
        for path, labels in skipped.items()
    ]
    if spec.version and int(spec.version) < (oldest := _OLDEST[spec.name]):
        warnings.append(Sourced(f"{spec} is older than setup offers, so {oldest} is used.", source))
        spec = replace(spec, version=str(oldest))
    # The project's own values win, as a URL may name its driver, unless they are for a skipped server.
    own = {each.value[0] for each in plan.variables if each.source not in skipped.keys() - sources}
    withheld = tuple(name for name in usual_variables(spec.name) if name in {*own, *spec.withheld})
    return SetupPlan(services=(Sourced(replace(spec, withheld=withheld), source),), warnings=tuple(warnings))


def _label(spec: ServiceSpec) -> str:
    return spec.aliases[0] if spec.aliases else spec.name


def _is_same_server(first: ServiceSpec, other: ServiceSpec) -> bool:
    """Returns True if two files can mean one server. Any password works, so theirs may differ."""
    if len({first.version, other.version} - {""}) > 1:
        return False
    return not first.variables or _account(first) == _account(other)


def _account(spec: ServiceSpec) -> tuple[str, str]:
    variables = dict(spec.variables)
    user = variables.get("POSTGRES_USER") or "postgres"
    return user, variables.get("POSTGRES_DB") or user
