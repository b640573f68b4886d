"""Gives the container's user a name, a group and a home in any image.

The root is read-only and the image is not ours to change, so a read-only volume with a copy of the image's
`/etc` goes over that folder. It is filled once for each image and user, and holds nothing of a project.
Podman would mount its own entries over that, but it lets a new container's root be written to instead.
"""

import io
import tarfile
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from docker.errors import NotFound
from docker.models.containers import Container
from docker.types import Mount

from llmfun.environments.environment import HOME, ContainerOptions
from llmfun.safefs import locked
from llmfun.sandbox.commands import USER_NAME
from llmfun.sandbox.docker.engine import Engine
from llmfun.sandbox.docker.hardening import SEARCH_DOMAIN
from llmfun.sandbox.docker.helper_containers import helper_container
from llmfun.sandbox.docker.volumes import Volume, create_volume
from llmfun.sandbox.owner import ResourceOwner

_ETC = PurePosixPath("/etc")
_ENGINE_FILES = ("hosts", "hostname", "resolv.conf")  # The engine mounts its own over these.
_NAME = USER_NAME.encode()


class Accounts:
    """The passwd and group entries of one image's containers. Every call blocks."""

    def __init__(self, engine: Engine, owner: ResourceOwner, image: str, options: ContainerOptions) -> None:
        self._engine, self._owner, self._image, self._options = engine, owner, image, options
        self._targets = {
            PurePosixPath(target).relative_to(_ETC): target
            for target in sorted({*options.mounts, *options.tmpfs})
            if PurePosixPath(target).is_relative_to(_ETC)
        }
        name = owner.name("accounts", image, options.user, *self._targets.values())
        self._volume = Volume(f"{name}-etc", owner.labels("accounts", owned=False))

    def mounts(self) -> list[Mount]:
        """Returns the mount for `/etc`, filled if need be. There is none if the options see to `/etc`."""
        if self._writes_to_root or str(_ETC) in self._targets.values():
            return []
        name = self._volume.name
        with self._engine.doing("add the sandbox's user"), locked(self._owner.folder / "accounts.lock"):
            # The record of its use is written last, so it also says that the volume is complete.
            if create_volume(self._engine, self._volume):
                self._owner.forget(name)
            if self._owner.idle_days(name) is None:
                mounts = [self._mount(read_only=False)]
                with helper_container(self._engine, self._owner, self._image, ["true"], mounts) as helper:
                    self._write(helper, self._mount_points())
                    self._owner.note_use(name)
            self._owner.note_use(name)
        return [self._mount(read_only=True)]

    def add_to(self, container_id: str) -> None:
        """Writes the entries into a new container, if its root can take them."""
        if self._writes_to_root and {"/etc", "/etc/passwd", "/etc/group"}.isdisjoint(self._targets.values()):
            with self._engine.doing("add the sandbox's user"):
                self._write(self._engine.client.containers.get(container_id), {})

    @property
    def _writes_to_root(self) -> bool:
        return self._engine.facts.is_podman or not self._options.read_only

    def _mount(self, *, read_only: bool) -> Mount:
        # Without `no_copy`, the engine fills an empty volume from the image's folder.
        return Mount(str(_ETC), self._volume.name, read_only=read_only, labels=dict(self._volume.labels))

    def _mount_points(self) -> dict[str, bytes | None]:
        """Returns the files, and as None the folders, that other mounts need to find in the volume."""
        points: dict[str, bytes | None] = dict.fromkeys(_ENGINE_FILES, b"")
        for name, target in self._targets.items():
            mount = self._options.mounts.get(target)
            is_file = mount and mount.source.startswith("/") and Path(mount.source).is_file()
            points[str(name)] = b"" if is_file else None
        return points

    def _write(self, container: Container, others: dict[str, bytes | None]) -> None:
        uid, _, gid = self._options.user.encode().partition(b":")
        files = {
            "passwd": with_user(_read(container, "/etc/passwd"), uid, gid or uid),
            "group": with_group(_read(container, "/etc/group"), gid or uid),
        }
        container.put_archive(str(_ETC), _archive(others | files))


def with_user(passwd: bytes, uid: bytes, gid: bytes) -> bytes:
    """Returns a passwd file in which `uid` has the sandbox's name and home. Root keeps its own name."""
    names = [b"root", _NAME] if uid == b"0" else [_NAME]
    ours = [b":".join([name, b"x", uid, gid, name, HOME.encode(), b"/bin/sh"]) for name in names]
    theirs = _lines(passwd, lambda fields: fields[0] not in names)
    root = [] if uid == b"0" or theirs else [b"root:x:0:0:root:/root:/bin/sh"]
    return b"\n".join([*ours, *root, *theirs, b""])  # A look-up by number takes the first entry that has it.


def with_group(group: bytes, gid: bytes) -> bytes:
    """Returns a group file in which `gid` has a name."""
    theirs = _lines(group, lambda fields: fields[0] != _NAME) or [b"root:x:0:"]
    return b"\n".join([*theirs, b":".join([_NAME, b"x", gid, b""]), b""])


def _lines(table: bytes, keep: Callable[[list[bytes]], bool]) -> list[bytes]:
    return [line for line in table.splitlines() if line.strip() and keep(line.split(b":"))]


def _read(container: Container, path: str) -> bytes:
    """Returns a file of the image, or no bytes if it has none."""
    try:
        chunks, status = container.get_archive(path)
        data = b"".join(chunks)
        if target := (status or {}).get("linkTarget"):  # The engine has followed every link on the way.
            data = b"".join(container.get_archive(target)[0])
    except NotFound:
        return b""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        member = archive.next()
        file = archive.extractfile(member) if member and member.isfile() else None
        return file.read() if file else b""


def _archive(files: dict[str, bytes | None]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.mtime, entry.size = int(time.time()), len(data or b"")
            if data is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
            archive.addfile(entry, io.BytesIO(data or b""))
    return buffer.getvalue()


def name_resolver(engine: Engine, container_id: str, addresses: list[str]) -> None:
    """Writes a new container's resolv.conf, which Podman leaves as it is if there is no network."""
    text = "".join(f"nameserver {address}\n" for address in addresses) + f"search {SEARCH_DOMAIN}\n"
    with engine.doing("set the container's resolver"):
        engine.client.api.put_archive(container_id, "/", _archive({"etc/resolv.conf": text.encode()}))
