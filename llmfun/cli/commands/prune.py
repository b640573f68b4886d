"""`llmfun prune`: frees what earlier runs left on the engine and in the data folder."""

from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from typer import Option

from llmfun.cli import common
from llmfun.cli.options import Json, ProjectOptions, grouped

if TYPE_CHECKING:
    from llmfun.config.schema import Config

Everything = Annotated[bool, Option("--all", help="Remove every workarea that is not in use, however new.")]


@grouped
def prune(project: ProjectOptions, everything: Everything = False, as_json: Json = False) -> None:
    """Remove stopped containers, old workareas and unreferenced contents. No unapplied change is lost."""
    from llmfun.changes.collect import collect_garbage
    from llmfun.sandbox.docker.cleanup import DAY, sweep_containers, sweep_host_workareas, sweep_volumes
    from llmfun.sandbox.docker.engine import Engine
    from llmfun.sandbox.owner import ResourceOwner

    config = _settings(project)
    expiry = 0 if everything else config.sandbox_config.volume_expiry_days * DAY
    with closing(ResourceOwner(config.data_dir)) as scope, closing(Engine()) as engine:
        # What needs no engine comes first, so that it is freed even if the engine is down.
        freed, folders = collect_garbage(config.data_dir), sweep_host_workareas(scope, expiry)
        containers, volumes = sweep_containers(engine, scope), sweep_volumes(engine, scope, expiry)
    if as_json:
        counts = {"containers": containers, "volumes": volumes, "hostWorkareas": folders}
        common.print_json({**counts, "freedBytes": freed})
    else:
        print(f"Removed containers: {containers}, volumes: {volumes}, host workareas: {folders}.")
        print(f"Freed {freed / 1e6:,.1f} MB of stored contents.")


def _settings(project: ProjectOptions) -> "Config":
    """Pruning covers every project in the data folder, so it also works where there is no project."""
    from llmfun.config.loader import user_config

    if project.workarea or project.trusted_config:
        return common.load(project).config
    return user_config(project.config)
