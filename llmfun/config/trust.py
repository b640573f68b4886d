"""Records which projects the user trusts, with digests of what they held at the time."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from llmfun.config.layers import Layer
from llmfun.config.resources import RESOURCE_FOLDERS, RESOURCES, user_data_dir
from llmfun.config.shapes import dotted, fold
from llmfun.config.source import ON_DISK, InstructionSource
from llmfun.config.yamlfile import read_yaml
from llmfun.config.yamltree import KeyPath, leaves
from llmfun.errors import ConfigError, StoreError, UnsafeFile
from llmfun.safefs import lies_in, locked, read_inside, set_aside, write_atomically
from llmfun.text import decode_document

PROJECT_FILE = ".llmfun.yaml"
PROJECT_MCP_FILE = ".mcp.json"
PROJECT_SKILL_FOLDERS = (".agents/skills", ".claude/skills")
PROJECT_AGENT_FOLDERS = {"pipelines": ".llmfun/pipelines", "roles": ".llmfun/roles"}

_VERSION = 1
MCP_ROLE = "MCP servers"
_STORE_KEYS = {"dataDir", "workArea", "memoryArea", "chatDir", "dialogueDir", "ragPrimary", "ragSecondary"}
_MAX_PINNED_ENTRIES = 10_000
_MAX_HASHED_BYTES = 16 << 20


@dataclass(frozen=True)
class Pin:
    path: str
    role: str  # The setting that names the path, or "skills", "pipelines", "roles" or `MCP_ROLE`.
    covers: Literal["content", "place"]
    digest: str

    @classmethod
    def take(cls, path: Path, role: str, covers: Literal["content", "place"]) -> "Pin":
        """Hashes a path's content or, for "place", only its resolved path, for stores that llmfun writes."""
        digest = _digest_content(path) if covers == "content" else _digest_text(os.path.realpath(path))
        return cls(str(path), role, covers, digest)

    @classmethod
    def of_mcp_file(cls, project: Path, data: bytes) -> "Pin":
        """Hashes the very bytes that were read, so that the file cannot change between check and use."""
        path = os.path.join(os.path.realpath(project), PROJECT_MCP_FILE)
        return cls(path, MCP_ROLE, "content", hashlib.sha256(data).hexdigest())

    def holds(self, source: InstructionSource = ON_DISK) -> bool:
        """Returns True if what `source` has at the path is what was trusted."""
        path = Path(self.path)
        try:
            if self.covers == "content":
                return self.digest == _digest_content(path, source)
            return self == Pin.take(path, self.role, self.covers)
        except ConfigError:  # It now has too many files to hash, so it has changed.
            return False


@dataclass(frozen=True)
class TrustRecord:
    """A project's digests when it was trusted. Editing a skill leaves its settings trusted."""

    file_digest: str | None
    named: tuple[Pin, ...]
    skills: tuple[Pin, ...]  # Also the pin of `.mcp.json`, as an earlier llmfun refuses any new field.

    @classmethod
    def take(
        cls, project: Path, text: str | None, layer: Layer | None, mcp_file: bytes | None
    ) -> "TrustRecord":
        named = [
            Pin.take(path, dotted(key), "content" if is_read(key, path) else "place")
            for key, path in (layer.paths if layer else {}).items()
        ]
        named += [
            Pin.take(path, "dockerfile", "content")
            for pin in named
            if pin.role.endswith("ExecutionEnvironmentsFile") and os.path.isfile(pin.path)
            for path in _build_inputs(Path(pin.path), project)
        ]
        skills = [Pin.take(project / folder, "skills", "content") for folder in PROJECT_SKILL_FOLDERS]
        skills += [Pin.take(project / path, role, "content") for role, path in PROJECT_AGENT_FOLDERS.items()]
        skills += [] if mcp_file is None else [Pin.of_mcp_file(project, mcp_file)]
        return cls(None if text is None else _digest_text(text), tuple(named), tuple(skills))

    @property
    def mcp_pin(self) -> Pin | None:
        return next((pin for pin in self.skills if pin.role == MCP_ROLE), None)

    def first_change(self, text: str | None, source: InstructionSource = ON_DISK) -> str | None:
        """Returns the first file that changed after it was trusted, or None. `text` is the project file."""
        if self.file_digest != (None if text is None else _digest_text(text)):
            return PROJECT_FILE
        return next((pin.path for pin in self.named if not pin.holds(source)), None)


def _build_inputs(environments_file: Path, project: Path) -> Iterator[Path]:
    """Yields each Dockerfile's folder, or only the Dockerfile if that folder holds the whole project."""
    for path in dockerfiles_in(environments_file):
        dockerfile = path / "Dockerfile" if path.is_dir() else path
        yield dockerfile if project.is_relative_to(dockerfile.parent) else dockerfile.parent


def dockerfiles_in(environments_file: Path) -> Iterator[Path]:
    """Yields each `dockerfile` of a file of environments, which is a file or the folder that holds one."""
    for key, value in leaves(read_yaml(environments_file).data):
        if fold(key[-1]) == "dockerfile" and value and "@{llmfun}" not in str(value):
            yield Path(os.path.abspath(environments_file.parent / os.path.expanduser(str(value))))


def is_read(key: KeyPath, path: Path) -> bool:
    """Returns True if a setting's path is an input: not a store that llmfun writes, nor a shipped file."""
    return not (_is_written(key) or _is_ours(path))


def _is_written(key: KeyPath) -> bool:
    return key[0] in _STORE_KEYS or key == ("agent", "receipt")


def _is_ours(path: Path) -> bool:
    return any(path.is_relative_to(RESOURCES / folder) for folder in RESOURCE_FOLDERS)


def read_project_file(project: Path, source: InstructionSource = ON_DISK) -> str | None:
    data = read_from_project(project, PROJECT_FILE, source)
    return None if data is None else decode_document(data)


def read_from_project(project: Path, name: str, source: InstructionSource = ON_DISK) -> bytes | None:
    if not os.path.lexists(source.locate(project / name)):
        return None
    try:
        return read_inside(source.place(project), name)
    except (OSError, UnsafeFile) as error:
        raise ConfigError(f"{project / name} cannot be used: {error}") from None


class TrustStore:
    def __init__(self, data_dir: Path, project: Path) -> None:
        # A store inside the project would let the project vouch for itself.
        folder = next((path for path in (data_dir, user_data_dir()) if not lies_in(project, path)), None)
        self._path = folder / "trust.json" if folder else None
        self._key = os.path.realpath(project)

    def get(self) -> TrustRecord | None:
        return self._read(self._path).get(self._key) if self._path else None

    def put(self, record: TrustRecord | None) -> None:
        """Stores the project's record. None withdraws the trust."""
        if self._path is None:
            raise ConfigError(
                f"Trust cannot be recorded, as llmfun's data lies inside {self._key}. "
                "Set LLMFUN_DATA_DIR to a folder outside it, or pass --trusted-config."
            )
        try:
            with locked(self._path.with_suffix(".lock")):
                records = self._read(self._path) | {self._key: record}
                projects = {key: asdict(value) for key, value in records.items() if value}
                write_atomically(self._path, json.dumps({"version": _VERSION, "projects": projects}).encode())
        except OSError as error:
            raise StoreError(f"{self._path} cannot be written: {error.strerror}. Check dataDir.") from None

    def _read(self, path: Path) -> dict[str, TrustRecord]:
        try:
            stored = json.loads(path.read_bytes())
            if stored["version"] > _VERSION:
                raise StoreError(f"{path} was written by a newer llmfun. Upgrade this one.")
            return {key: _record(**fields) for key, fields in stored["projects"].items()}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            raise StoreError(f"{path} cannot be read: {error.strerror}. Check dataDir.") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            set_aside(path, error)
            return {}


def _record(file_digest: str | None, named: list[Any], skills: list[Any]) -> TrustRecord:
    return TrustRecord(file_digest, tuple(Pin(**pin) for pin in named), tuple(Pin(**pin) for pin in skills))


def _digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def _digest_content(path: Path, source: InstructionSource = ON_DISK) -> str:
    """Hashes names, contents and link targets. A missing path is hashed too, so its creation is noticed."""
    facts = list(islice(_facts(source.locate(path), source), _MAX_PINNED_ENTRIES + 1))
    if len(facts) > _MAX_PINNED_ENTRIES:
        raise ConfigError(
            f"{path} holds more than {_MAX_PINNED_ENTRIES:,} files, too many to pin. "
            "Name a smaller folder, or pass --trusted-config."
        )
    return _digest_text("\0".join(facts))


def _facts(top: Path, source: InstructionSource) -> Iterator[str]:
    pending, seen = [top], set[str]()
    while pending:
        path = pending.pop()
        real = os.path.realpath(path)
        try:
            state = "seen" if real in seen else _state(real)
            if state == "folder":
                pending += [path / name for name in sorted(os.listdir(real)) if name != ".git"]
        except OSError as error:
            state = f"error {error.errno}"
        seen.add(real)
        yield f"{source.original(path)}\0{source.original(Path(real))}\0{state}"


def _state(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        return "folder" if stat.S_ISDIR(status.st_mode) else "special"
    if status.st_size > _MAX_HASHED_BYTES:
        # Hashing model weights would slow each start. Any write or checkout updates the ctime.
        return f"large {status.st_size} {status.st_ino} {status.st_ctime_ns}"
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
