"""Finds the image for an environment. Built images are tagged by their inputs, so each is built once."""

import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from docker.utils.build import exclude_paths

from llmfun.config.resources import RESOURCES
from llmfun.config.schema import Config
from llmfun.config.sections.sandbox import platform_of
from llmfun.environments.environment import BASE_IMAGE, SHIPPED_PREFIX, Environment
from llmfun.errors import ConfigError, SandboxError
from llmfun.events import Emit
from llmfun.sandbox.docker.debian_root import ensure_debian_root
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.image_store import ImageStore

_FOLDER = RESOURCES / "images"
_SHIPPED_PARENT = re.compile(r"^\s*FROM\s+(?:--\S+\s+)*(llmfun/[\w-]+)(?::latest)?(?=\s|$)", re.I | re.M)
_NO_SUCH_PLATFORM = re.compile(
    r"no match(ing manifest)? for|no image found in|does not match the specified", re.I
)
_ALSO_RUNS = {"amd64": "386"}


class Images:
    def __init__(self, engine: Engine, config: Config, emit: Emit) -> None:
        self._engine = engine
        self._store = ImageStore(engine, emit)
        self._settings = config.sandbox_config

    def ensure(self, environment: Environment) -> str:
        platform = self._platform(environment)
        if dockerfile := environment.dockerfile:
            tag = self._custom_tag(dockerfile, platform)
            image = self._store.obtain(tag, lambda: self._build_custom(dockerfile, tag, platform))
        else:
            image = self.ensure_reference(environment.image, platform)
        return self._ensure_packages(image, environment.packages) if environment.packages else image

    def find(self, environment: Environment) -> str | None:
        """Returns the id that `ensure` would, or None if that would have to build or pull."""
        platform = self._platform(environment)
        if dockerfile := environment.dockerfile:
            image = self._store.find(self._custom_tag(dockerfile, platform))
        else:
            image = self._store.find(self._tag(environment.image), platform)
        if image and environment.packages:
            return self._store.find(_packages_tag(image, environment.packages))
        return image

    def ensure_reference(self, reference: str, platform: str | None = None) -> str:
        tag = self._tag(reference)
        if self._is_built_here(reference):
            return self._store.obtain(tag, lambda: self._build_shipped(reference, tag))
        return self._store.obtain(tag, lambda: self._pull(tag, platform), platform)

    def recipe(self, environment: Environment, image: str) -> str:
        """Returns a name for `image`, the environment's, that stays the same when a new engine builds it.

        The shipped Dockerfiles keep to one Debian release, so their builds can stand in for each other.
        The user's own may start from a tag that moves, so its image is known only by its id.
        """
        if environment.dockerfile:
            return image
        parts = [self._architecture, *sorted(environment.packages)]
        if not self._is_built_here(environment.image):
            parts.append(self.ensure_reference(environment.image, self._platform(environment)))
        else:
            parts.append(self._tag(environment.image))
            if self._settings.base_image:
                parts.append(self.ensure_reference(BASE_IMAGE))
        return _digest(map(str.encode, parts))

    def has_our_user(self, environment: Environment) -> bool:
        """Returns True for a shipped image, which has the default user's name and home already."""
        return self._is_built_here(environment.image) and not self._settings.base_image

    def emulation_warning(self, environment: Environment, image: str) -> str:
        """Returns a warning if the image is for another processor than the engine's."""
        if self.has_our_user(environment):
            return ""
        theirs, ours = self._store.architecture_of(image), self._architecture
        if theirs in ("", ours, _ALSO_RUNS.get(ours)):
            return ""
        return (
            f"The image {environment.image} is for linux/{theirs}, and the engine runs linux/{ours}. "
            "Its programs need an emulator, such as QEMU's binfmt handlers or Rosetta. Without one, each "
            'fails with "Exec format error".'
        )

    @property
    def _architecture(self) -> str:
        return platform_of(self._engine.facts.architecture).split("/")[1]

    def _platform(self, environment: Environment) -> str | None:
        """Returns the platform to pull or build for. A shipped image is always for the engine's own."""
        asked = environment.options.platform
        if (
            self._is_built_here(environment.image)
            or environment.image == BASE_IMAGE
            or _extends_ours(environment)
        ):
            if asked and asked.split("/")[1] != self._architecture:
                raise ConfigError(
                    f"The environment {environment.tag} asks for {asked}, but the shipped images are built "
                    f"only for the engine's linux/{self._architecture}. Name an image of your own."
                )
            return None
        if platform := asked or self._settings.platform:
            return platform
        default = os.environ.get("DOCKER_DEFAULT_PLATFORM")
        try:
            return platform_of(default) if default else None
        except ValueError as error:
            raise ConfigError(f"DOCKER_DEFAULT_PLATFORM is {default!r}: {error}.") from None

    def _is_built_here(self, reference: str) -> bool:
        if reference == BASE_IMAGE and self._settings.base_image:
            return False
        return re.fullmatch(r"llmfun/[\w-]+", reference) is not None and _dockerfile(reference).is_file()

    def _tag(self, reference: str) -> str:
        if reference == BASE_IMAGE and self._settings.base_image:
            return self._settings.base_image
        if not self._is_built_here(reference):
            return reference
        parent = [] if reference == BASE_IMAGE else [self._tag(BASE_IMAGE).encode()]
        return f"{reference}:{_digest([*parent, _dockerfile(reference).read_bytes()])}"

    def _pull(self, reference: str, platform: str | None) -> None:
        # Never pull under our prefix: anyone could publish there, and pass for a shipped image.
        if reference.startswith(SHIPPED_PREFIX):
            shipped = ", ".join(f"llmfun/{path.parent.name}" for path in sorted(_FOLDER.glob("*/Dockerfile")))
            raise SandboxError(f"There is no image {reference}. The shipped ones are {shipped}.")
        try:
            self._store.pull(reference, platform)
        except SandboxError as error:
            advice = "Check its name, and run `docker login` if it is private."
            if _NO_SUCH_PLATFORM.search(str(error)):
                advice = (
                    f"It is not published for {platform or f'linux/{self._architecture}'}. Name one that "
                    "it has in sandboxConfig.platform, or in the environment's --platform option."
                )
            raise SandboxError(f"{error}\n{advice}") from error

    def _build_shipped(self, reference: str, tag: str) -> None:
        if reference == BASE_IMAGE:
            parent = ensure_debian_root(self._store, self._settings.debian_mirror)
        else:
            parent = self.ensure_reference(BASE_IMAGE)
        self._store.build(tag, _dockerfile(reference), {"PARENT": parent})

    def _ensure_packages(self, parent: str, packages: tuple[str, ...]) -> str:
        tag = _packages_tag(parent, packages)
        arguments = {"PARENT": parent, "PACKAGES": " ".join(packages)}
        return self._store.obtain(
            tag, lambda: self._store.build(tag, _FOLDER / "packages.Dockerfile", arguments)
        )

    def _custom_tag(self, dockerfile: Path, platform: str | None) -> str:
        try:
            parents = [self._tag(parent).encode() for parent in _shipped_parents(dockerfile)]
            parents += [platform.encode()] if platform else []
            return f"llmfun/custom:{_digest([dockerfile.name.encode(), *parents, *_context(dockerfile)])}"
        except OSError as error:
            raise ConfigError(f"{dockerfile} cannot be built: {error}. Correct `dockerfile`.") from error

    def _build_custom(self, dockerfile: Path, tag: str, platform: str | None) -> None:
        for parent in _shipped_parents(dockerfile):
            self._store.api.tag(self.ensure_reference(parent), parent, "latest")
        self._store.build(tag, dockerfile, {}, platform)


def _dockerfile(reference: str) -> Path:
    return _FOLDER / reference.removeprefix(SHIPPED_PREFIX) / "Dockerfile"


def _shipped_parents(dockerfile: Path) -> list[str]:
    return _SHIPPED_PARENT.findall(dockerfile.read_text(errors="replace"))


def _extends_ours(environment: Environment) -> bool:
    """Returns True if its Dockerfile starts from a shipped image, which must never be pulled."""
    with suppress(OSError):  # The build reports that.
        return bool(environment.dockerfile and _shipped_parents(environment.dockerfile))
    return False


def _packages_tag(parent: str, packages: tuple[str, ...]) -> str:
    recipe = (_FOLDER / "packages.Dockerfile").read_bytes()
    return f"llmfun/packages:{_digest([parent.encode(), recipe, *map(str.encode, sorted(packages))])}"


def _context(dockerfile: Path) -> Iterable[bytes]:
    """Yields the name and digest of each file in the build context."""
    folder = dockerfile.parent
    ignore = folder / ".dockerignore"
    lines = [line.strip() for line in ignore.read_text().splitlines()] if ignore.is_file() else []
    patterns = [line for line in lines if line and not line.startswith("#")]
    for name in sorted(exclude_paths(str(folder), patterns, dockerfile.name)):
        path = folder / name
        yield os.fsencode(name)
        if path.is_symlink():
            yield os.fsencode(path.readlink())
        elif path.is_file():
            with path.open("rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _digest(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:12]
