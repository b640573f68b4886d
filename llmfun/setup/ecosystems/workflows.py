"""What a project's GitHub workflows say about its tests: the commands, the variables and the services."""

import re
from dataclasses import dataclass

from llmfun.environments.services import ServiceSpec
from llmfun.project.data import Data
from llmfun.setup.ecosystems.allowlist import with_variables
from llmfun.setup.ecosystems.service_images import PORTS, SERVICES, service_for
from llmfun.setup.files import ProjectFiles
from llmfun.setup.plan import SetupPlan, Sourced
from llmfun.setup.shell import simple_commands
from llmfun.text import shorten

MAX_WORKFLOWS = 40
_EXPRESSION = re.compile(r"\$\{\{[^{}]*\}\}")
_SERVICE_ACTION = re.compile(r"[\w.-]+/(?:[\w.]+-)*(redis|postgres|postgresql)(?:-[\w.]+)*@")
_INPUTS = {
    **dict.fromkeys(("user", "username"), "POSTGRES_USER"),
    **dict.fromkeys(("db", "database"), "POSTGRES_DB"),
    "password": "POSTGRES_PASSWORD",
}
_MATRIX_VALUE = re.compile(r"\$\{\{ *matrix\.([\w-]+) *\}\}")
_TEST_COMMAND = re.compile(
    r"(?:\w+=\S* )*(?:npm|pnpm|yarn|go|cargo|make|(?:\./)?(?:mvn|gradle)w?) "
    r"(?:.* )?(?:test|nextest|verify|check)\b"
)
_FOR_SERVICES = re.compile(r"^PG|POSTGRES|REDIS|DATABASE|DATASOURCE|(?:^|_)(?:DB|DSN)(?:_|$)")


@dataclass(frozen=True)
class Job:
    source: str
    name: str
    data: Data
    commands: tuple[tuple[str, ...], ...]  # The words of each simple command. An expression becomes `$_`.
    # Those of the workflow, the job and its steps that are plain text.
    variables: tuple[tuple[str, str], ...]


def jobs(files: ProjectFiles) -> list[Job]:
    """Returns the jobs that can run on Linux."""
    paths = files.glob(".github/workflows/*.yml", ".github/workflows/*.yaml")[:MAX_WORKFLOWS]
    return [
        _job(path, name, job, files.yaml(path))
        for path in paths
        for name, job in files.yaml(path)["jobs"].items()
        if not job["runs-on"].text.lower().startswith(("windows", "macos"))
    ]


def detect(files: ProjectFiles, found: SetupPlan) -> SetupPlan:
    """Finds the services of the job that runs the tests, unless an ecosystem has chosen that job itself."""
    if found.services or all(each.value.name in ("python", "uv", "poetry") for each in found.toolchains):
        return SetupPlan()
    for job in jobs(files) if found.tests else ():
        if (
            any(_TEST_COMMAND.match(" ".join(words)) for words in job.commands)
            and (plan := services(job)).services
        ):
            variables = [pair for pair in job.variables if _FOR_SERVICES.search(pair[0])]
            return plan + with_variables(variables, job.source, found)
    return SetupPlan()


def services(job: Job) -> SetupPlan:
    """Maps the job's service containers, and the actions that start a database, to llmfun's services."""
    found, warnings = [], []
    for alias, service in job.data["services"].items():
        image = _newest(job, service["image"].text or service.text)
        if spec := service_for(image, alias, _plain(service["env"]), service["ports"]):
            found.append(spec)
        else:
            text = f"Its tests use the service {shorten(alias, 40)}, which llmfun does not ship."
            warnings.append(f"{text} Define it in your settings, and pass --service.")
    found += filter(None, (_started_by(job, step) for step in job.data["steps"]))
    return SetupPlan(
        services=tuple(Sourced(spec, job.source) for spec in sorted(found, key=lambda spec: spec.name)),
        warnings=tuple(Sourced(text, job.source) for text in warnings),
    )


def _started_by(job: Job, step: Data) -> ServiceSpec | None:
    """Reads an action's inputs by their last word, as in `redis-version` and `postgresql user`."""
    if not (action := _SERVICE_ACTION.match(step["uses"].text.lower()[:200])):
        return None
    name = SERVICES[action[1]]
    inputs = {re.split(r"[ _-]", key)[-1]: _newest(job, value.text) for key, value in step["with"].items()}
    inputs = {key: value for key, value in inputs.items() if "$" not in value}
    variables = [(_INPUTS[key], value) for key, value in inputs.items() if key in _INPUTS]
    ports = [Data(f"{inputs.get('port', '')}:{PORTS[name]}")]
    return service_for(f"{name}:{inputs.get('version', '')}", name, variables * (name == "postgres"), ports)


def _newest(job: Job, text: str) -> str:
    """Fills in a matrix value with the highest version among those that the job is run with."""
    if not (found := _MATRIX_VALUE.search(text[:200])):
        return text
    matrix = job.data["strategy"]["matrix"]
    values = [value for table in (matrix, *matrix["include"]) for value in table[found[1]].texts]
    newest = max(values, key=lambda value: [*map(int, re.findall("[0-9]+", value[:200]))], default=found[0])
    return text.replace(found[0], newest, 1)


def _job(path: str, name: str, job: Data, workflow: Data) -> Job:
    steps = [step for step in job["steps"] if step["run"].text]
    scripts = (_EXPRESSION.sub("$_", step["run"].text) for step in steps)
    tables = (workflow["env"], job["env"], *(step["env"] for step in steps))
    return Job(
        path,
        name,
        job,
        commands=tuple(command for script in scripts for command in simple_commands(script)),
        variables=tuple(dict(pair for table in tables for pair in _plain(table)).items()),
    )


def _plain(table: Data) -> list[tuple[str, str]]:
    return [(name, value.text) for name, value in table.items() if value.text and "$" not in value.text]
