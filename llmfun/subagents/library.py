"""Finds pipelines and roles by name: in a trusted project, then the user's config, then the built-ins."""

from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Literal

from llmfun import logs
from llmfun.config.resources import RESOURCES, user_config_dir
from llmfun.config.shapes import nearest
from llmfun.config.trust import PROJECT_AGENT_FOLDERS
from llmfun.config.yamlfile import Document, parse_yaml, read_text, read_yaml
from llmfun.errors import ConfigError, UnsafeFile, UsageError
from llmfun.invocation import Invocation
from llmfun.models.select import choose_model
from llmfun.safefs import lies_in, read_inside, typed_path
from llmfun.subagents.roles import DEFAULT_ROLE, Role
from llmfun.text import decode_document
from llmfun.tools.registry import MCP_PREFIX

Shelf = Literal["pipelines", "roles"]
_SUFFIXES = (".yaml", ".yml")
_OWN_TOOLS = ("taskDone", "pipelineOutput", "delegate", "listToolTags", "toolSearch", "requestCompression")


class Library:
    """Holds the project's pipelines and roles as they were when their trust was checked."""

    def __init__(self, invocation: Invocation, tool_names: Callable[[], Collection[str]]) -> None:
        self._invocation = invocation
        self._root, self._source = invocation.instructions_root, invocation.loaded.source
        self._tool_names = tool_names
        self._warn_once = cache(lambda text: logs.warning(text))
        shelves: tuple[Shelf, ...] = ("pipelines", "roles") if invocation.loaded.project_trusted else ()
        self._trusted = {shelf: self._read_shelf(shelf) for shelf in shelves}

    def names(self, shelf: Shelf) -> list[str]:
        return sorted({*self._trusted.get(shelf, ()), *_installed(shelf)})

    def pipeline_file(self, reference: str) -> tuple[str, Document]:
        """Returns a pipeline's name and contents. `reference` is a name, or the path of a file."""
        if "/" in reference or reference.lower().endswith(_SUFFIXES):
            path = typed_path(reference)
            return path.stem, self._read_named(self._invocation.instruction_file(path))
        if not (document := self._find("pipelines", reference)):
            names = ", ".join(self.names("pipelines"))
            raise UsageError(f"There is no pipeline {reference!r}. Name a .yaml file, or one of: {names}.")
        return reference, document

    def role(self, name: str) -> Role:
        if not (document := self._find("roles", name)):
            names = ", ".join(self.names("roles"))
            self._warn_once(
                f"There is no role {name!r}, so the default role is used. The roles are: {names}."
            )
            return self.role(DEFAULT_ROLE)
        role = document.validate(Role)
        self._check(role, document)
        return role.as_reviewer() if role.review else role

    def _check(self, role: Role, document: Document) -> None:
        known = [*self._tool_names(), *_OWN_TOOLS]
        for name in (
            name for name in role.tools or () if name not in known and not name.startswith(MCP_PREFIX)
        ):
            advice = (
                f"Did you mean {close}?" if (close := nearest(name, known)) else "Correct it or remove it."
            )
            self._warn_once(f"{document.where(['tools'])}: there is no tool {name} in this run. {advice}")
        try:
            if role.model:
                choose_model(self._invocation.config, role.model)
        except UsageError as error:
            raise ConfigError(f"{document.where(['model'])}: {error}") from None

    def _find(self, shelf: Shelf, name: str) -> Document | None:
        key = name.lower()
        if found := self._trusted.get(shelf, {}).get(key):
            if isinstance(found, ConfigError):
                raise found
            return found
        if self._invocation.loaded.use_project_files and (path := _files(self._folder(shelf)).get(key)):
            advice = self._source.how_to_trust
            self._warn_once(
                f"{self._source.original(path)} was skipped, as the project is not trusted, or has changed "
                f"since you trusted it. {advice}"
            )
        return read_yaml(path) if (path := _installed(shelf).get(key)) else None

    def _folder(self, shelf: Shelf) -> Path:
        return self._root / PROJECT_AGENT_FOLDERS[shelf]

    def _read_shelf(self, shelf: Shelf) -> dict[str, Document | ConfigError]:
        """Reads the project's files. A broken file's error is stored, and raised only if a run uses it."""
        found: dict[str, Document | ConfigError] = {}
        for name, path in _files(self._folder(shelf)).items():
            try:
                found[name] = self._read_named(path)
            except ConfigError as error:
                found[name] = error
        return found

    def _read_named(self, path: Path) -> Document:
        name = self._source.original(path)  # A pipeline is resumed by this name, when a copy is long gone.
        if not lies_in(self._root, path):
            return read_yaml(path) if name == path else parse_yaml(read_text(path), str(name))
        try:
            return parse_yaml(decode_document(read_inside(self._root, path)), str(name))
        except OSError as error:
            raise ConfigError(f"{name} cannot be read: {error.strerror}. Check the path.") from None
        except UnsafeFile as error:
            raise ConfigError(str(error)) from None


def _installed(shelf: Shelf) -> dict[str, Path]:
    return _files(RESOURCES / "config" / shelf) | _files(user_config_dir() / shelf)


def _files(folder: Path) -> dict[str, Path]:
    """Returns a folder's YAML files by name. Where both suffixes exist, `.yaml` wins."""
    paths = sorted(folder.glob("[!.]*"), reverse=True)
    return {path.stem.lower(): path for path in paths if path.suffix.lower() in _SUFFIXES}
