"""Holds a task's line to what the user's flags and settings allow. A line can narrow that, never widen it."""

from llmfun.batch.tasks import BatchTask
from llmfun.config.schema import Config
from llmfun.config.sections.models import ModelConfig
from llmfun.egress.expose import PortMapping
from llmfun.environments.catalog import Catalog
from llmfun.environments.environment import Environment
from llmfun.errors import UsageError
from llmfun.invocation import Invocation
from llmfun.models.select import EMBEDDED, choose_model, listed_index


def require_network_consent(task: BatchTask, users: Config) -> None:
    """Raises `UsageError` if the line would open a network. `users` lacks the line's own values."""
    sandbox = users.sandbox_config
    asked = {"setup": task.setup, "setupCommands": task.setup_commands, "packages": task.packages}
    if not sandbox.setup and (key := next((key for key, value in asked.items() if value), None)):
        raise UsageError(
            f"{key} opens the network to the package registries, which only you can allow. "
            'Add --setup, and write "setup": false on the lines that need none.'
        )
    allowed = set(map(PortMapping.parse, sandbox.expose))
    if port := next((text for text in task.expose or () if PortMapping.parse(text) not in allowed), None):
        raise UsageError(
            f"expose opens a port on this machine, which only you can allow. Add --expose {port}."
        )


def with_choices(task: BatchTask, invocation: Invocation) -> Invocation:
    """Puts the line's model and environment in force, or raises `UsageError` if it may not have them.

    Call it on the machine that runs the task, whose settings say what those names stand for.
    """
    return with_environment(task, with_model(task, invocation))


def with_model(task: BatchTask, invocation: Invocation) -> Invocation:
    if not task.model:
        return invocation
    users = invocation.config
    config = users.model_copy(update={"model": task.model})
    if listed_index(users, task.model) is None and task.model != users.model:
        wanted = choose_model(config)
        known = (choose_model(users, name) for name in (None, *map(str, range(len(users.code_models)))))
        if not (_endpoint(wanted) in map(_endpoint, known) if wanted.server else task.model == EMBEDDED):
            why = "is not at a server that you chose" if wanted.server else "would be loaded on this machine"
            raise UsageError(
                f"the model {task.model} {why}. List it in codeModels in your settings, "
                "or name another model at the server of --model."
            )
    return invocation.with_config(config)


def with_environment(task: BatchTask, invocation: Invocation) -> Invocation:
    if not (task.environment or task.image):
        return invocation
    users, root = invocation.config, invocation.project.root
    config = users.with_section("sandbox_config", default_environment=task.environment, image=task.image)
    usual, wanted = (Catalog.load(each, root).default for each in (users, config))
    if gained := _gains(wanted, usual):
        what = f"--env {task.environment}" if task.environment else f"--image {task.image}"
        raise UsageError(
            f"a line cannot choose {task.environment or task.image}, which has {', '.join(gained)}. "
            f"Put such tasks in a batch of their own, and run it with {what}."
        )
    return invocation.with_config(config)


def _gains(wanted: Environment, usual: Environment) -> list[str]:
    """Returns what commands get in `wanted`, and not in the environment that the user's settings give."""
    if not wanted.is_confined:
        return [] if wanted.tag == usual.tag else ["no container"]
    names = (name for name, value in wanted.variables.items() if usual.variables.get(name) != value)
    gained = [*sorted(wanted.privileges - usual.privileges), *(f"the variable {name}" for name in names)]
    if usual.options.runtime not in (None, wanted.options.runtime):
        gained.append(f"another runtime than {usual.options.runtime}")
    return gained


def _endpoint(model: ModelConfig) -> tuple[object, ...] | None:
    if not (server := model.server):
        return None
    return (server.url, server.api_key, server.api_key_env, server.api_key_command, server.headers)
