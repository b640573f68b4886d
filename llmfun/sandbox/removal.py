"""Removes the workareas of a chat session that was deleted."""

from contextlib import closing

from llmfun import logs
from llmfun.config.schema import Config
from llmfun.errors import SandboxError
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.launcher import BACKENDS, Backends
from llmfun.sandbox.owner import ResourceOwner


def remove_workareas(config: Config, workarea: WorkareaId) -> None:
    """Removes the copy and HOME for every image. What an absent engine holds goes in the next sweep."""
    with (
        closing(ResourceOwner(config.data_dir)) as owner,
        closing(Backends(config, lambda _: None)) as backends,
    ):
        if not (names := owner.disown(workarea)):
            return
        for backend in BACKENDS if names - {owner.name_of(workarea)} else ("host",):
            try:
                backends[backend].sweep(owner, config.sandbox_config.volume_expiry_days)
            except SandboxError as error:
                logs.warning(f"The chat session's volumes stay until the next run or `llmfun prune`. {error}")
