"""`llmfun prune`: frees what earlier runs left on the engine and in the data folder."""

from contextlib import closing
from typing import Annotated

from typer import Option

from llmfun.cli import common
from llmfun.cli.options import AsJson, ProjectOptions

Everything = Annotated[bool, Option("--all", help="Remove every workarea that is not in use, however new.")]


@common.command
def prune(project: ProjectOptions, everything: Everything = False, as_json: AsJson = False) -> None:
    """Remove stopped containers, old workareas and unreferenced contents. No unapplied change is lost."""
    from pydantic.alias_generators import to_camel

    from llmfun.changes.collect import collect_garbage
    from llmfun.config.loader import user_config
    from llmfun.sandbox.launcher import BACKENDS, Backends
    from llmfun.sandbox.owner import ResourceOwner

    # Pruning covers the whole data folder, so it must work where there is no project.
    names_project = project.workarea or project.trusted_config
    config = common.load(project).config if names_project else user_config(project.config)
    expiry_days = 0 if everything else config.sandbox_config.volume_expiry_days
    counts: dict[str, int] = {}
    with (
        closing(ResourceOwner(config.data_dir)) as owner,
        closing(Backends(config, lambda _: None)) as backends,
    ):
        freed = collect_garbage(config.data_dir, config)
        for name in BACKENDS:
            counts = backends[name].sweep(owner, expiry_days) | counts
    if as_json:
        named = {to_camel(kind.replace(" ", "_")): count for kind, count in counts.items()}
        common.print_json({**named, "freedBytes": freed})
    else:
        print(f"Removed {', '.join(f'{kind}: {count}' for kind, count in counts.items())}.")
        print(f"Freed {freed / 1e6:,.1f} MB of stored contents.")
