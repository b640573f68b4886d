"""What a backend offers: workers and workareas for the environments of one `config.type`."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from llmfun.config.schema import Config
from llmfun.environments.environment import Environment
from llmfun.errors import UsageError
from llmfun.events import Emit
from llmfun.sandbox.base import WorkareaId
from llmfun.sandbox.client.worker import Link
from llmfun.sandbox.owner import ResourceOwner
from llmfun_worker.protocol import WorkerSettings

Report = Callable[[str, str, bool], None]  # Called with (subject, detail, ok); ok=False is a warning.


@dataclass(frozen=True)
class WorkerFactory:
    """Starts one sandbox's workers, one after another, on the same workarea."""

    root: str  # The workarea's path, as commands see it.
    home: str
    start: Callable[[WorkerSettings], Awaitable[Link]]
    release: Callable[[], Awaitable[None]]  # Called once, at the end. It removes a throwaway workarea.
    image_id: str = ""
    warning: str = ""  # Tells the user which protections this sandbox lacks.
    image_recipe: str = ""


@dataclass(frozen=True)
class ImageDefaults:
    """How an image says that it should be run."""

    command: tuple[str, ...] = ()
    folder: str = ""
    volumes: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] = ()  # The start of `command`, which stays when arguments are given.


class PristineStore(ABC):
    """A project's pristine copy on a backend, as one new workarea sees it. Every call may block."""

    slot: str  # It is equal for workareas that can share a copy.
    filler: Environment  # The only one that may write to a copy.

    @abstractmethod
    def is_new(self) -> bool:
        """Returns True if nothing of the workarea exists yet."""

    @abstractmethod
    def may_make(self) -> bool:
        """Returns False if the engine cannot use a copy or might keep it for ever, or during a `pause`."""

    @abstractmethod
    def pause(self) -> None:
        """Records that a copy could not be made or mounted, so that the next runs lose no time on it."""

    @abstractmethod
    def current(self) -> str | None:
        """Returns the name of the copy that new workareas should lie over."""

    @abstractmethod
    def lay_over(self, name: str) -> bool:
        """Creates the workarea over a copy, until `keep` or `discard`. Returns False if the copy is gone."""

    @abstractmethod
    def keep(self) -> None: ...

    @abstractmethod
    def discard(self) -> None:
        """Removes the workarea, whose sandbox must be closed."""

    @abstractmethod
    def begin(self) -> WorkareaId | None:
        """Returns a new copy to fill, and then `publish` or `retire`. None if one is being filled already."""

    @abstractmethod
    def reserve(self, name: str, size: int) -> bool:
        """Retires the current copy for a new one. Returns False if the disk limit leaves that no room."""

    @abstractmethod
    def publish(self, name: str) -> None: ...

    @abstractmethod
    def retire(self, name: str) -> None:
        """Takes a copy out of use. It is removed once no workarea lies over it."""


class Backend(ABC):
    """Makes and removes workers and workareas. Creating one is cheap; its methods may block."""

    def __init__(self, config: Config, emit: Emit) -> None:
        self.config = config
        self.emit = emit

    @abstractmethod
    def prepare(self, owner: ResourceOwner, environment: Environment, workarea: WorkareaId) -> WorkerFactory:
        """Prepares to start workers. The call may be abandoned, so it acquires nothing to `release`."""

    @abstractmethod
    def sweep(self, owner: ResourceOwner, expiry_days: float) -> dict[str, int]:
        """Removes expired workareas and the leftovers of dead runs. Returns the counts, by kind."""

    def pristine_store(
        self, owner: ResourceOwner, environment: Environment, workarea: WorkareaId
    ) -> PristineStore | None:
        """Returns None if this workarea cannot start from a pristine copy."""
        return None

    def examine(self, environment: Environment, report: Report) -> bool:
        """Reports findings for `doctor`. Returns False if a sandbox would first need a build or a pull."""
        return True

    def find_image(self, environment: Environment) -> str | None:
        """Returns the id of the environment's image, or None if it is not ready."""
        return None

    def ensure_image(self, environment: Environment) -> str:
        """Returns the id of the environment's image, which is built or pulled if need be."""
        raise UsageError(f"The environment {environment.tag} has no image. Name another.")

    def defaults_of(self, environment: Environment) -> ImageDefaults:
        """Returns what the environment's image would run. The image is built or pulled if need be."""
        return ImageDefaults()

    def close(self) -> None:  # noqa: B027 - not every backend has any
        """Closes its connections."""
