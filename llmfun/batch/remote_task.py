"""What is sent to a Ray node for a task: the task and its settings. `archive` packs its project.

Settings that shape the work are sent. Keys, paths, Docker's settings and secret files are not.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel
from pydantic.alias_generators import to_camel

from llmfun.batch.archive import ProjectArchive, pack
from llmfun.batch.tasks import RECEIPT, BatchTask
from llmfun.config.loader import load_config
from llmfun.config.problems import is_secret
from llmfun.config.schema import Config
from llmfun.config.sections.agent import AgentConfig
from llmfun.config.sections.models import ModelSettings, ServerConfig
from llmfun.config.sections.sandbox import ContainerLimits
from llmfun.config.shapes import dotted
from llmfun.config.yamltree import leaves
from llmfun.errors import UsageError
from llmfun.invocation import Invocation
from llmfun.models.select import BASE_URL_KEY
from llmfun.project.root import Project

_SENT_WHOLE = {
    *ModelSettings.model_fields,
    *("no_memory", "disable_skills", "workarea_config", "tool_limits", "tool_filter", "tool_broker"),
    "subagents",
}
_SENT_BY_KEY = {
    "agent": set(AgentConfig.model_fields),
    "sandbox_config": {
        *ContainerLimits.model_fields,
        *("default_environment", "image", "max_output_bytes", "allow_host_environment"),
        *("allow_net", "package_registries", "pass_env"),
        *("setup", "setup_commands", "packages", "services", "service_definitions"),
    },
}
_IRRELEVANT = {"data_dir", "work_area", "tui", "memory_agents", "consolidation_interval", "instructions_from"}


@dataclass(frozen=True)
class RemoteTask:
    task: BatchTask
    settings: Mapping[str, Any]
    sections: Mapping[str, Mapping[str, Any]]
    project_trusted: bool
    use_project_files: bool
    instructions_label: str = ""  # Names the commit of `--instructions-from`.
    instructions: ProjectArchive | None = None

    @classmethod
    def of(cls, task: BatchTask, invocation: Invocation) -> "RemoteTask":
        """Collects the settings that the user set, and the project's trust, which only this machine knows."""
        config, loaded = invocation.config, invocation.loaded
        settings = {key: _without_keys(value) for key, value in _given(config, _SENT_WHOLE).items()}
        if config.code_models:  # Otherwise a model named in the node's settings would override this list.
            settings |= {"model": config.model, "active_code_model_index": config.active_code_model_index}
        sections = {name: _given(getattr(config, name), keys) for name, keys in _SENT_BY_KEY.items()}
        sections["agent"]["receipt"] = config.agent.receipt and Path(RECEIPT)  # It comes back in the record.
        sections["agent"]["output_schema"] = None  # The task has the schema itself.
        if config.agent.check:  # Otherwise the node's settings could relax the check.
            sections["agent"]["allow_test_changes"] = config.agent.allow_test_changes
        label = loaded.source.label
        instructions = pack(invocation.instructions_root, config) if label else None
        return cls(
            task, settings, sections, loaded.project_trusted, loaded.use_project_files, label, instructions
        )

    def load(self, root: Path) -> Invocation:
        """Loads the node's own settings, overridden by the ones sent. It reads no file of the project."""
        loaded = load_config(project=root, no_cwd_config=True, flags={"sandboxConfig.inPlace": False})
        own = loaded.config
        sections = {name: getattr(own, name).model_copy(update=keys) for name, keys in self.sections.items()}
        loaded = replace(
            loaded,
            config=own.model_copy(update={**self.settings, **sections}),
            project_trusted=self.project_trusted,
            use_project_files=self.use_project_files,
        )
        return Invocation(Project(root, own.data_dir), loaded)


def check_travel(config: Config) -> None:
    if config.sandbox_config.in_place:
        raise UsageError("--in-place cannot work with --ray, as a node has only a copy. Leave one out.")
    for path, value in leaves(config.model_dump(mode="json", by_alias=True, include=_SENT_WHOLE)):
        address = (
            urlsplit(value) if str(path[-1]).lower().endswith("url") and isinstance(value, str) else None
        )
        in_address = address and ("@" in address.netloc or address.query)
        gives_key = value and ("headers" in path[:-1] or path[-1] == "apiKeyCommand")
        if in_address or gives_key or ("jsonFields" in path and is_secret(path[-1])):
            raise UsageError(
                f"{dotted(path)} may hold a key, and no key is sent to a Ray cluster. "
                "Move this model's settings to the nodes' own configuration."
            )


def left_behind(config: Config) -> Iterator[str]:
    """Yields the names of the settings that the user has set, but that each node decides for itself."""
    for name in sorted(config.model_fields_set - _SENT_WHOLE - _IRRELEVANT):
        if name in _SENT_BY_KEY:
            staying = sorted(getattr(config, name).model_fields_set - _SENT_BY_KEY[name])
            yield from (f"{to_camel(name)}.{to_camel(key)}" for key in staying)
        else:
            yield to_camel(name)


def _given(section: BaseModel, keys: set[str]) -> dict[str, Any]:
    return {key: getattr(section, key) for key in section.model_fields_set & keys}


def _without_keys(value: Any) -> Any:
    """Removes API keys from a setting, and names the variable in which the node finds its own."""
    if isinstance(value, tuple):
        return tuple(map(_without_keys, value))
    server = getattr(value, "server", None)
    if not isinstance(server, ServerConfig) or server.api_key is None:
        return value
    keyless = server.model_copy(update={"api_key": None, "api_key_env": server.api_key_env or BASE_URL_KEY})
    return value.model_copy(update={"server": keyless})
