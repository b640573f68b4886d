"""The available environments: shipped, system, then the user's. A later one replaces one of its tag."""

import copy
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from llmfun import logs
from llmfun.config.resources import RESOURCES, user_config_dir
from llmfun.config.schema import Config
from llmfun.config.sections.sandbox import SandboxConfig
from llmfun.config.yamlfile import Document, read_yaml
from llmfun.config.yamltree import KeyPath
from llmfun.environments.environment import Environment
from llmfun.environments.languages import Toolchain, missing_program, toolchain_of, toolchain_of_paths
from llmfun.environments.options import translate
from llmfun.environments.schema import BackendEntry, EnvironmentEntry, EnvironmentsFile, environment_of
from llmfun.environments.service_catalog import ServiceCatalog
from llmfun.environments.toolchains import TOOLCHAIN_NAMES
from llmfun.errors import ConfigError, UsageError

FILE_NAME = "execution_environments.yaml"
_FALLBACK = "base"
_IMAGE_TAG = "image"  # The environment that `--image` makes.

# An unusable entry is stored as its error, which is raised only if that environment is selected.
_Offer = Environment | UsageError


class Catalog:
    def __init__(self, offers: dict[str, _Offer], chosen: str | None, toolchain: Toolchain | None) -> None:
        self._offers = offers
        self.language = toolchain.language if toolchain else None
        self.chosen_by = chosen and ("--image" if chosen == _IMAGE_TAG else "--env")
        self.default = self._named(chosen) if chosen else self._by_language(toolchain)

    @classmethod
    def load(cls, config: Config, project_root: Path, paths: Collection[str] | None = None) -> "Catalog":
        """The language is that of the files on disk, or of `paths` if they are given."""
        settings = config.sandbox_config
        _check_defaults(settings)
        offers = {tag: offer for path in _files(settings) for tag, offer in _read(path, settings).items()}
        if settings.image:
            entry = EnvironmentEntry(
                tag=_IMAGE_TAG, description=settings.image, config=BackendEntry(image=settings.image)
            )
            offers[_IMAGE_TAG] = environment_of(entry, project_root, settings)
        chosen = _IMAGE_TAG if settings.image else settings.default_environment
        services = ServiceCatalog(settings).chosen()
        for tag, offer in offers.items():
            # A host environment cannot have them, which is an error only if it is the user's own choice.
            if services and isinstance(offer, Environment) and (offer.is_confined or tag == chosen):
                offers[tag] = replace(offer, services=services)
        toolchain = toolchain_of(project_root) if paths is None else toolchain_of_paths(paths)
        catalog = cls(offers, chosen, toolchain)
        for offer in offers.values():
            if isinstance(offer, ConfigError):
                logs.warning(str(offer))
        return catalog

    def with_default(self, environment: Environment) -> "Catalog":
        """Returns a catalog in which this environment is the default, and replaces the one of its tag."""
        changed = copy.copy(self)
        changed._offers, changed.default = {**self._offers, environment.tag: environment}, environment
        return changed

    def including(self, environment: Environment) -> "Catalog":
        changed = copy.copy(self)
        changed._offers = {**self._offers, environment.tag: environment}
        return changed

    def only_default(self) -> "Catalog":
        changed = copy.copy(self)
        changed._offers = {self.default.tag: self.default}
        return changed

    def get(self, tag: str | None) -> Environment:
        return self._named(tag) if tag else self.default

    def get_for_project(self, tag: str | None) -> Environment:
        """Returns the environment that a project names. Raises `UsageError` if it has more privileges."""
        environment = self.get(tag)
        if gained := environment.privileges - self.default.privileges:
            raise UsageError(_needs_consent(environment, gained))
        return environment

    def all(self) -> tuple[Environment, ...]:
        return tuple(offer for offer in self._offers.values() if isinstance(offer, Environment))

    def toolchain_hint(self, stderr: str) -> str | None:
        """Returns advice on where to get a program that a failed command's output says is missing."""
        if not (missing := missing_program(stderr)):
            return None
        program, toolchain = missing
        if isinstance(self._offers.get(toolchain.environment), Environment):
            return (
                f"{program} is not in this image. The environment {toolchain.environment} has it: pass that "
                f"as environmentTag, or start llmfun with --env {toolchain.environment} "
                f"or --image {toolchain.image}."
            )
        by_setup = toolchain.environment in TOOLCHAIN_NAMES and not self.default.toolchains
        flags = f"{'--setup or ' * by_setup}--image {toolchain.image}"
        return f"{program} is not in this image. To get it, start llmfun with {flags}."

    def _named(self, tag: str) -> Environment:
        offer = self._offers.get(tag)
        if offer is None:
            tags = ", ".join(environment.tag for environment in self.all())
            raise UsageError(f"There is no environment {tag!r}. Choose one of: {tags}.")
        if isinstance(offer, UsageError):
            raise offer
        return offer

    def _by_language(self, toolchain: Toolchain | None) -> Environment:
        if not toolchain or toolchain.environment not in self._offers:
            return self._named(_FALLBACK)
        environment, fallback = self._named(toolchain.environment), self._named(_FALLBACK)
        if gained := environment.privileges - fallback.privileges:
            logs.warning(f"{_needs_consent(environment, gained)} Using {_FALLBACK}.")
            return fallback
        return environment


def _needs_consent(environment: Environment, gained: frozenset[str]) -> str:
    return (
        f"A project cannot select the environment {environment.tag}, which has {', '.join(sorted(gained))}. "
        f"Select it yourself with --env {environment.tag}."
    )


def _check_defaults(settings: SandboxConfig) -> None:
    """Checks the default options alone, so that an error names the setting and not an environment."""
    try:
        translate(settings.default_options, allow_unsafe=settings.allow_unsafe_options)
    except ConfigError as error:
        raise ConfigError(f"sandboxConfig.defaultOptions: {error}") from None


def _files(settings: SandboxConfig) -> Iterator[Path]:
    yield RESOURCES / "config" / FILE_NAME
    for named in (settings.system_execution_environments_file, settings.user_execution_environments_file):
        if named:
            yield named
    if not settings.user_execution_environments_file and (user_config_dir() / FILE_NAME).exists():
        yield user_config_dir() / FILE_NAME


def _read(path: Path, settings: SandboxConfig) -> dict[str, _Offer]:
    document = read_yaml(path)
    offers: dict[str, _Offer] = {}
    for index, entry in enumerate(document.validate(EnvironmentsFile).environments):
        at = ("environments", index)
        if entry.tag in offers:
            raise ConfigError(f"{document.where(at)}: the tag {entry.tag} is used twice. Rename one entry.")
        try:
            offers[entry.tag] = _environment(document, at, path.parent, settings)
        except UsageError as error:
            offers[entry.tag] = error
    return offers


def _environment(document: Document, at: KeyPath, folder: Path, settings: SandboxConfig) -> Environment:
    entry = document.validate(EnvironmentEntry, at)
    try:
        return environment_of(entry, folder, settings)
    except ConfigError as error:
        raise ConfigError(
            f"{document.where(at)}: the environment {entry.tag} cannot be used. {error}"
        ) from None
